"""One run of a container: a command under the shim, which cleans up after it."""

import asyncio
import contextlib
import marshal
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from clusterd import reaper
from clusterd.platforms.local import shim


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    variables: dict[str, str]
    folder: str
    label: str  # begins each line of its output
    stdout: int  # the descriptor that gets its standard output


class ContainerRun:
    """Calls `ended` with the exit code, once none of the container's processes is left."""

    def __init__(self, launch: Launch, ended: Callable[[int], None]) -> None:
        self.group: int | None = None  # its process group, once known
        self._ended = ended
        self._received = bytearray()  # from the shim: the group on a line, then `tail`
        self._control, theirs = socket.socketpair()
        with theirs:
            self._shim = subprocess.Popen(
                [sys.executable, "-IS", shim.__file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=launch.stdout,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        prefix = f"[{launch.label}] ".encode()
        order = marshal.dumps((launch.argv, launch.variables, launch.folder, prefix))
        self._send(len(order).to_bytes(shim.SIZE_BYTES) + order)
        asyncio.get_running_loop().add_reader(self._control, self._read)

    @property
    def tail(self) -> bytes:
        """The end of its output, once it has failed."""
        return bytes(self._received.partition(b"\n")[2])

    def terminate(self) -> None:
        self._send(shim.TERMINATE)

    def kill(self) -> None:
        self._send(shim.KILL)

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # it has ended, and `_read` is about to say so
            self._control.sendall(data)

    def _read(self) -> None:
        with contextlib.suppress(ConnectionError):
            if data := self._control.recv(1 << 20):
                self._received += data
                self.group = self.group or int(data.partition(b"\n")[0])
                return
        asyncio.get_running_loop().remove_reader(self._control)
        self._control.close()
        code = self._shim.wait()
        if code < 0 and self.group:  # somebody killed the shim, so it could not clean up
            reaper.signal_group(self.group, signal.SIGKILL)
        self._ended(code if code >= 0 else 128 - code)
