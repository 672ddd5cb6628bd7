"""The server and the agents: child processes that are started again when they die."""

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
_LOOK_PERIOD = 1
_ERRORS_TOLD = 20
_ERROR = re.compile(rb"^\S+(?: \S+)? (?:error|ERROR) (.*)", re.MULTILINE)


class RunError(Exception):
    """The run cannot go on. The message is for the user."""

    def __init__(self, message: str, wrong_use: bool = False) -> None:
        super().__init__(message)
        self.wrong_use = wrong_use


class Daemon:
    """Its owner calls `came_up` whenever it sees the daemon at work."""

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
        """Raises `RunError` if it gives up by itself before it has ever worked."""
        while True:
            logged = self._log.stat().st_size if self._log.exists() else 0
            await life()
            if self._code < 0:
                cause = f"was killed by signal {-self._code}"
            else:
                words = self._last_words(logged) if self._code else ""
                if self._code and not self.has_worked:
                    raise RunError(f"{self.name} cannot start: {words}", self._code == 2)
                cause = f"exited with code {self._code}{words and ': '}{words}"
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
            telling = asyncio.create_task(self._tell_errors(log.tell()))
        try:
            yield process
        finally:
            telling.cancel()
            _signal(process, signal.SIGTERM)
            deadline = asyncio.get_running_loop().call_later(
                _STOP_WAIT, _signal, process, signal.SIGKILL
            )
            self._code = await process.wait()
            deadline.cancel()

    async def _tell_errors(self, position: int) -> None:
        """The log is a file and no pipe, so that a suspended `run` never holds the daemon up."""
        told = 0
        while told < _ERRORS_TOLD:
            await asyncio.sleep(_LOOK_PERIOD)
            with contextlib.suppress(OSError), self._log.open("rb") as log:
                log.seek(position)
                lines = log.read(1 << 20).rpartition(b"\n")[0]
                position += len(lines)
                for error in _ERROR.findall(lines)[: _ERRORS_TOLD - told]:
                    self._say(f"{self.name} has an error: {error.decode(errors='replace')}")
                    told += 1

    def _last_words(self, since: int) -> str:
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
