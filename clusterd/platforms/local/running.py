"""`clusterd run`: runs one job to its end, and reports the outcome."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Iterator

import msgspec

from clusterd.core.model.incidents import Entry, EntryKind
from clusterd.platforms.local.cluster import Options, local_cluster
from clusterd.platforms.local.summary import summary, verdict
from clusterd.workloads.model import Workload

_WORTH_TELLING = (EntryKind.EVIDENCE, EntryKind.DECISION, EntryKind.REFUSAL, EntryKind.OUTCOME)


class Narrator:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._began = time.monotonic()

    def say(self, text: str) -> None:
        self.write(f"{time.monotonic() - self._began:7.2f} s  {text}")

    def journal(self, entry: Entry) -> None:
        if entry.incident is not None and entry.kind in _WORTH_TELLING:
            self.say(f"incident {entry.incident}, {entry.kind}: {entry.text}")

    def write(self, line: str) -> None:
        """Writes a line in one call, so that it does not mix with the pods' output."""
        with contextlib.suppress(OSError):  # a closed pipe must not end the job
            os.write(self._descriptor, f"{line}\n".encode(errors="replace"))


class Interruption:
    """Cancels the current task on Ctrl-C, SIGTERM or a hang-up, and absorbs that cancellation."""

    def __init__(self) -> None:
        self.signal = 0

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task is not None

        def interrupt(number: int) -> None:
            self.signal = number
            task.cancel()

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        with contextlib.suppress(asyncio.CancelledError):
            yield


async def run_job(workload: Workload, options: Options, as_json: bool) -> int:
    """Returns the exit status. Raises `RunError`."""
    narrator = Narrator(2)
    interruption = Interruption()
    cluster = None
    with interruption.allowed():
        async with local_cluster(workload, options, narrator.say, narrator.journal) as cluster:
            await cluster.start()
            await cluster.until(lambda: cluster and cluster.ending)
    assert cluster is not None
    narrator.say(verdict(cluster))
    if as_json:
        print_json(summary(cluster))
    if cluster.ending is None:
        return 128 + interruption.signal
    return 0 if cluster.ending.succeeded else 1


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode(), flush=True)
