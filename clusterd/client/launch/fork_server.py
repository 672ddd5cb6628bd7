"""The launcher's handle on a fork server, which starts, signals and reaps its processes."""

import contextlib
import itertools
import json
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

from clusterd.client.launch import fork_server_main

# Runs a function on the launcher's main thread, the only one that changes state.
Post = Callable[[Callable[[], None]], None]
How = Literal["script", "module", "program"]

# The descriptors that a process may be given beside the standard ones.
PASSED = (200, 201, 202, 203)
_COMMAND = (sys.executable, "-uP", fork_server_main.__file__)


class ForkServer:
    def __init__(
        self,
        post: Post,
        variables: Mapping[str, str],
        folder: str = "",
        preload: Sequence[str] = (),
        stdout: int = 1,
    ) -> None:
        self._post, self._variables, self._stdout = post, variables, stdout
        self._arguments = [json.dumps(PASSED), folder, *preload]
        self._keys = itertools.count()
        self._running: dict[int, Callable[[int], None]] = {}
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [*_COMMAND, str(theirs.fileno()), *self._arguments],
                env=self._variables,
                stdout=self._stdout,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        threading.Thread(target=self._listen, args=[self._control], daemon=True).start()

    def _listen(self, control: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while message := control.recv(256):
                self._post(partial(self._ended, *json.loads(message)))
        self._post(self._died)

    def _ended(self, key: int, code: int) -> None:
        self._running.pop(key)(code)

    def _died(self) -> None:
        self._control.close()
        self._process.wait()
        for key in list(self._running):
            self._ended(key, -signal.SIGKILL)

    def spawn(
        self,
        how: How,
        argv: Sequence[str],
        variables: Mapping[str, str],
        descriptors: Mapping[int, int],
        ended: Callable[[int], None],
    ) -> int:
        """`descriptors` maps the child's to ours. Returns the key for `signal`."""
        if self._process.returncode is not None:
            self._start()
        key = next(self._keys)
        self._running[key] = ended
        order = {"key": key, "how": how, "argv": argv, "variables": variables}
        message = json.dumps(order | {"targets": list(descriptors)}).encode()
        with contextlib.suppress(ConnectionError):  # `_died` is on its way
            socket.send_fds(self._control, [message], list(descriptors.values()))
        return key

    def signal(self, key: int, number: int) -> None:
        """Has the fork server send it, since only a parent knows that a pid is still valid."""
        with contextlib.suppress(OSError):
            self._control.send(json.dumps({"key": key, "signal": number}).encode())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        self._process.kill()
        self._process.wait()
