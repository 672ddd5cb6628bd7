"""Runs the server and the agents as child processes, and starts them again when they die."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from clusterd.access.credentials import without_credentials
from clusterd.reaper import die_with_parent

_STOP_WAIT = 5
_LONGEST_PAUSE = 5
_LOG_TAIL = 4096
_POLL_PERIOD = 1
_MOST_ERRORS = 20
_ERROR = re.compile(rb"^\S+(?: \S+)? (?:error|ERROR) (.*)", re.MULTILINE)


class RunError(Exception):
    """The run cannot go on. The message is for the user."""

    def __init__(self, message: str, wrong_use: bool = False) -> None:
        super().__init__(message)
        self.wrong_use = wrong_use


class Daemon:
    """A supervised child process. Its owner calls `came_up` whenever it sees the child working."""

    def __init__(self, name: str, log: Path, say: Callable[[str], None]) -> None:
        self.name = name
        self.failed_starts = 0  # in a row
        self._log = log
        self._say = say
        self.has_worked = False
        self._code = 0

    def came_up(self) -> None:
        self.has_worked = True
        self.failed_starts = 0

    async def keep_alive(self, life: Callable[[], Awaitable[None]]) -> None:
        """Restarts the child. Raises `RunError` if it exits with an error before it ever worked."""
        while True:
            logged = self._log.stat().st_size if self._log.exists() else 0
            await life()
            if self._code < 0:
                cause = f"was killed by signal {-self._code}"
            else:
                message = self._exit_message(logged) if self._code else ""
                if self._code and not self.has_worked:
                    raise RunError(f"{self.name} cannot start: {message}", self._code == 2)
                cause = f"exited with code {self._code}{message and ': '}{message}"
            self._say(f"{self.name} {cause}; starting it again")
            await asyncio.sleep(min(0.1 * 2 ** min(self.failed_starts, 10), _LONGEST_PAUSE))
            self.failed_starts += 1

    @contextlib.asynccontextmanager
    async def running(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        descriptors: Sequence[int] = (),
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        with self._log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "clusterd", *arguments),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**without_credentials(os.environ), **variables},
                pass_fds=descriptors,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
                preexec_fn=die_with_parent,
            )
            reporting = asyncio.create_task(self._report_errors(log.tell()))
        try:
            yield process
        finally:
            reporting.cancel()
            _signal(process, signal.SIGTERM)
            deadline = asyncio.get_running_loop().call_later(
                _STOP_WAIT, _signal, process, signal.SIGKILL
            )
            self._code = await process.wait()
            deadline.cancel()

    async def _report_errors(self, position: int) -> None:
        """Polls the log for errors. With a pipe, a suspended `run` would block the child."""
        reported = 0
        while reported < _MOST_ERRORS:
            await asyncio.sleep(_POLL_PERIOD)
            with contextlib.suppress(OSError), self._log.open("rb") as log:
                log.seek(position)
                lines = log.read(1 << 20).rpartition(b"\n")[0]
                position += len(lines)
                for error in _ERROR.findall(lines)[: _MOST_ERRORS - reported]:
                    self._say(f"{self.name} has an error: {error.decode(errors='replace')}")
                    reported += 1

    def _exit_message(self, since: int) -> str:
        with self._log.open("rb") as log:
            log.seek(max(since, self._log.stat().st_size - _LOG_TAIL))
            text = log.read().decode(errors="replace").strip()
        _, found, message = f"\n{text}".rpartition("\nclusterd: ")
        return message if found else text.rpartition("\n")[2] or "it gave no reason"


def _signal(process: asyncio.subprocess.Process, number: int) -> None:
    # Not `send_signal`: it may reap the process behind the back of asyncio's watcher.
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, number)
