"""The interfaces between the engine and adapters (`Port`), and the engine and the store."""

from collections.abc import Callable
from typing import Protocol

from clusterd.core.model.effects import Effect
from clusterd.core.model.events import Event, Reply, Request
from clusterd.core.model.records import Changes, Snapshot


class UnavailableError(Exception):
    """The request is not acknowledged. Unless it is pending, it will never be carried out."""


class PendingError(UnavailableError):
    """The request may yet be carried out."""

    def __init__(self, why: str) -> None:
        super().__init__(f"pending: {why}")


class Port(Protocol):
    def post(self, event: Event) -> None:
        """Queues an event. A caller that can produce a flood awaits `room` as it goes."""

    async def room(self, first: bool = False) -> None:
        """Returns once the queue is below its limit. With `first`, ahead of all who wait."""

    def is_flooded(self) -> bool:
        """Returns whether observations have had to wait for room just now."""

    async def ask(self, request: Request) -> Reply:
        """Returns after the commit, and after the request's effects. May raise UnavailableError."""

    def listen(self, listener: Callable[[Effect], None]) -> None:
        """`listener` gets every effect in order, on the loop, and must not block."""


class StoreError(Exception):
    """The database cannot be used. The message says why, and holds no secret."""


class Store(Protocol):
    """The store as the engine sees it. Both methods block, and may raise StoreError."""

    def load(self) -> Snapshot: ...

    def commit(self, changes: Changes) -> None:
        """Stores all or nothing, and is safe to repeat. It writes even with no changes."""
