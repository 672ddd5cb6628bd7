"""The streams that clients of `Recover` hold open. Each job has at most one of each kind."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

# A lock-step client is never more than a few messages behind.
MAX_WAITING = 64


class Streams(Generic[T]):
    """Each stream is a queue of the messages that wait to be sent. None ends it."""

    def __init__(self) -> None:
        self._open: dict[str, asyncio.Queue[T | None]] = {}

    @contextmanager
    def open(self, job: str) -> Iterator[asyncio.Queue[T | None]]:
        """Opens the job's stream, and closes any earlier one."""
        self.close(job)
        stream = self._open[job] = asyncio.Queue()
        try:
            yield stream
        finally:
            if self._open.get(job) is stream:
                del self._open[job]

    def close(self, job: str) -> None:
        if stream := self._open.pop(job, None):
            stream.put_nowait(None)

    def send(self, job: str, message: T) -> bool:
        stream = self._open.get(job)
        if stream is None:
            return False
        if stream.qsize() >= MAX_WAITING:
            self.close(job)
            return False
        stream.put_nowait(message)
        return True
