"""Runs the commands of a repair. Unlike a probe's tools, they may be long, loud and cancelled."""

import asyncio
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from clusterd import reaper
from clusterd.probing.machine import MAX_OUTPUT, Machine, child_environment, decode
from clusterd.probing.readings import tidy

STOP_WAIT = 3  # between SIGTERM and SIGKILL
OUTPUT_WAIT = 0.2  # a daemon that the command has started may keep the pipe open


class RepairError(Exception):
    pass


class Finished(NamedTuple):
    name: str
    status: int  # negative for a signal
    output: str

    def error(self, how: str = "") -> RepairError:
        status = self.status
        how = how or (f"exited with {status}" if status >= 0 else f"got signal {-status}")
        lines = [tidy(line, 200) for line in self.output.splitlines() if line.strip()][-3:]
        return RepairError(": ".join(filter(None, (f"{self.name} {how}", " | ".join(lines)))))

    def require_success(self) -> str:
        if self.status:
            raise self.error()
        return self.output


class _Watcher(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = bytearray()
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.closed: asyncio.Future[None] = asyncio.Future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output += data
        del self.output[:-MAX_OUTPUT]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)


class Commands:
    """Each command gets `timeout` seconds, and no shell."""

    def __init__(self, machine: Machine, timeout: float) -> None:
        self.machine, self._timeout = machine, timeout

    async def on_host(self, *command: str, root: str = "") -> Finished:
        """Runs one of the host's programs, from a container too. `root` is a folder to run in."""
        prefix = ["chroot", root] if root else []
        if self.machine.root != Path("/"):
            # Through the host's /proc, so that a made-up root leads to no real machine.
            prefix = ["nsenter", f"--mount={self.machine.path('/proc/1/ns/mnt')}", "--", *prefix]
        return await self.run([*prefix, *command], command[0])

    async def run(self, command: Sequence[str], name: str = "") -> Finished:
        name = Path(name or command[0]).name
        if (program := self.machine.tool(command[0])) is None:
            raise RepairError(f"{command[0]} is not installed, or not executable")
        try:
            process, watcher = await asyncio.get_running_loop().subprocess_exec(
                _Watcher,
                program,
                *command[1:],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
                env=child_environment() | {"LC_ALL": "C"},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise RepairError(f"{name} cannot start: {error}") from None
        try:
            in_time, _ = await asyncio.wait([watcher.exited], timeout=self._timeout)
            await asyncio.wait([watcher.closed], timeout=OUTPUT_WAIT)
        finally:
            await _stop(process, watcher)
        finished = Finished(name, process.get_returncode() or 0, decode(bytes(watcher.output)))
        if not in_time:
            raise finished.error(f"did not finish within {self._timeout:g} s")
        return finished


async def _stop(process: asyncio.SubprocessTransport, watcher: _Watcher) -> None:
    """SIGTERM comes first, on which a client such as `dcgmi` stops the test that it started."""
    try:
        if not watcher.exited.done():
            reaper.signal_group(process.get_pid(), signal.SIGTERM)
            await asyncio.wait([watcher.exited, watcher.closed], timeout=STOP_WAIT)
            if not (watcher.exited.done() and watcher.closed.done()):
                reaper.signal_group(process.get_pid(), signal.SIGKILL)
                await asyncio.wait([watcher.exited], timeout=STOP_WAIT)
    finally:
        process.close()
