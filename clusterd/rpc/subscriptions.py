"""Tracks who has registered for a stream, and what waits to be sent to each."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NoReturn, TypeVar

import grpc

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

RATE_LIMITED = "rate limited, there is too many requests, please retry later"
LONGEST_NAME = 256
_MOST_REGISTRATIONS = 100_000
_MOST_WAITING_MESSAGES = 50_000
_UNUSED_AFTER = 300


async def refuse(context: Context, text: str) -> NoReturn:
    """Fails the call as MindCluster does. The text is cut, since it quotes the caller."""
    await context.abort(grpc.StatusCode.UNKNOWN, text[:600])


class Mailbox(Generic[T]):
    """One stream's backlog. It keeps the latest item of each key, so a slow reader skips ahead."""

    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, T] = OrderedDict()
        self._filled = asyncio.Event()
        self._closed = self._overflowed = False

    def put(self, key: Hashable, item: T) -> None:
        if self._closed:
            return
        self._items.pop(key, None)
        self._items[key] = item
        self._filled.set()
        if len(self._items) > _MOST_WAITING_MESSAGES:
            self._overflowed = True
            self.close()

    def discard(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self._items.pop(key, None)

    def close(self) -> None:
        self._closed = True
        self._items.clear()
        self._filled.set()

    async def deliver(self, context: Context) -> AsyncIterator[T]:
        """Yields items until the mailbox is closed."""
        while not self._closed:
            if self._items:
                yield self._items.popitem(last=False)[1]
                await asyncio.sleep(0)  # a long backlog must not hold the loop
            else:
                self._filled.clear()
                await self._filled.wait()
        if self._overflowed:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the client reads too slowly")


class Subscribers(Generic[T]):
    """Registrations by topic and name. Each has at most one stream, and ends with it."""

    def __init__(
        self, most_topics: int = 10_000, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._most_topics, self._clock = most_topics, clock
        self._topics: dict[str, dict[str, float]] = {}  # when each name registered
        self._unused: OrderedDict[tuple[str, str], float] = OrderedDict()  # oldest first
        self._open: dict[str, dict[str, Mailbox[T]]] = {}
        self._count = 0

    def registered_at(self, topic: str, name: str = "") -> float | None:
        return self._topics.get(topic, {}).get(name)

    def streams(self, topic: str) -> dict[str, Mailbox[T]]:
        return self._open.get(topic, {})

    def publish(self, topics: Iterable[str], key: Hashable, item: T) -> None:
        for topic in topics:
            for mailbox in self.streams(topic).values():
                mailbox.put(key, item)

    def register(self, topic: str, name: str = "") -> bool:
        """Registers a name, and ends its earlier stream. Returns False if there is no room."""
        self._forget(topic, name)
        now = self._clock()
        while self._count >= _MOST_REGISTRATIONS or (
            topic not in self._topics and len(self._topics) >= self._most_topics
        ):
            oldest = next(iter(self._unused), None)
            if oldest is None or now - self._unused[oldest] < _UNUSED_AFTER:
                return False
            self._forget(*oldest)
        self._topics.setdefault(topic, {})[name] = self._unused[topic, name] = now
        self._count += 1
        return True

    @contextmanager
    def open(self, topic: str, name: str = "") -> Iterator[Mailbox[T]]:
        """Opens a registration's stream, and closes any earlier one."""
        self._unused.pop((topic, name), None)
        if earlier := self.streams(topic).get(name):
            earlier.close()
        mailbox = self._open.setdefault(topic, {})[name] = Mailbox[T]()
        try:
            yield mailbox
        finally:
            if self.streams(topic).get(name) is mailbox:
                self._forget(topic, name)

    def _forget(self, topic: str, name: str) -> None:
        if self._topics.get(topic, {}).pop(name, None) is None:
            return
        self._count -= 1
        self._unused.pop((topic, name), None)
        if mailbox := self.streams(topic).pop(name, None):
            mailbox.close()
        if not self.streams(topic):
            self._open.pop(topic, None)
        if not self._topics[topic]:
            del self._topics[topic]
