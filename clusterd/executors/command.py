"""Runs a site's own command on the server, with no shell."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL
from typing import IO

from clusterd import reaper
from clusterd.bounds import clean_text
from clusterd.executors.base import Attempt, StepError, StepExecutor
from clusterd.settings.executors import fill_node

_TAIL = 400


class Command(StepExecutor):
    """What the node has said of itself goes only into variables, where it cannot be an option."""

    def __init__(self, words: Sequence[str], timeout: float) -> None:
        self._words, self._timeout = words, timeout

    async def carry_out(self, attempt: Attempt) -> None:
        name = Path(self._words[0]).name
        # A file, since a daemon that the command starts would keep a pipe open.
        with tempfile.TemporaryFile() as output:
            if not await attempt.stands():
                return
            try:
                process = await asyncio.create_subprocess_exec(
                    *(fill_node(word, attempt.node) for word in self._words),
                    stdin=DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=_environment(attempt),
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise StepError(f"{name} cannot start: {error}") from None
            if failure := await self._wait_for(process):
                raise StepError(": ".join(filter(None, (f"{name} {failure}", _tail(output)))))

    async def _wait_for(self, process: asyncio.subprocess.Process) -> str:
        """Returns how it failed, if it did."""
        try:
            async with asyncio.timeout(self._timeout):
                status = await process.wait()
        except TimeoutError:
            return f"did not finish within {self._timeout:g} s"
        finally:
            if process.returncode is None:
                reaper.signal_group(process.pid, signal.SIGKILL)
                await process.wait()
        if status < 0:
            return f"got signal {-status}"
        return f"exited with {status}" if status else ""


def _environment(attempt: Attempt) -> dict[str, str]:
    """The server's own settings are left out, since they hold its secrets."""
    inherited = {key: text for key, text in os.environ.items() if not key.startswith("CLUSTERD_")}
    facts = {
        "REPAIR_NODE": attempt.node,
        "REPAIR_STEP": attempt.order.step.value,
        "REPAIR_ORDER": attempt.order.id,
        "REPAIR_BOOT_ID": attempt.order.boot,
        "REPAIR_SERIAL": attempt.serial,
        "REPAIR_UUID": attempt.uuid,
    }
    return inherited | {key: clean_text(text) for key, text in facts.items()}


def _tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL))
    lines = output.read(_TAIL).decode(errors="replace").splitlines()
    return " | ".join([line.strip() for line in lines if line.strip()][-3:])
