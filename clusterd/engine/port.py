"""The engine as adapters see it, and the store as the engine does."""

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
        """Returns once the queue is below its limit. `first` passes thousands of agents."""

    def is_flooded(self) -> bool:
        """Observations have had to wait for room just now."""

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
        """All or nothing, and safe to repeat. Even with no changes, it writes."""
