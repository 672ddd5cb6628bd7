"""The streams that clients of `Recover` hold open. Each job has at most one of each kind."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

# A lock-step client is never more than a few messages behind.
MAX_WAITING = 64


@dataclass(eq=False)
class Stream(Generic[T]):
    id: int
    waiting: asyncio.Queue[T | None] = field(default_factory=asyncio.Queue)  # None ends it


class Streams(Generic[T]):
    def __init__(self) -> None:
        self._open: dict[str, Stream[T]] = {}
        self._ids = itertools.count(1)

    @contextmanager
    def open(self, job: str) -> Iterator[Stream[T]]:
        """Opens the job's stream, and closes any earlier one."""
        self.close(job)
        stream = self._open[job] = Stream[T](next(self._ids))
        try:
            yield stream
        finally:
            if self._open.get(job) is stream:
                del self._open[job]

    def close(self, job: str) -> None:
        if stream := self._open.pop(job, None):
            stream.waiting.put_nowait(None)

    def send(self, job: str, message: T) -> bool:
        stream = self._open.get(job)
        if stream is None:
            return False
        if stream.waiting.qsize() >= MAX_WAITING:
            self.close(job)
            return False
        stream.waiting.put_nowait(message)
        return True
