"""Gives the status view all that it may use: the store, the engine and the nodes' labels."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Protocol, TypeVar

from sqlalchemy import Connection, Engine

from clusterd import __version__
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import Effect, JobForgotten, JobTimed
from clusterd.core.model.slowdowns import HeatMap
from clusterd.engine.port import Port
from clusterd.store import sight
from clusterd.store.reading import reading
from clusterd.web.errors import ApiError, Code
from clusterd.web.models import ServerState
from clusterd.web.readers import THREADS, Readers
from clusterd.web.teams import SIGHT

T = TypeVar("T")
SelectNodes = Callable[[str], Awaitable[list[str]]]  # by a label selector; may raise LookupError

MAX_WAITING = 256


class Server(Port, Protocol):
    @property
    def store_error(self) -> str: ...

    @property
    def standing_by(self) -> bool: ...

    @property
    def synced(self) -> bool: ...

    @property
    def platform_lost(self) -> bool: ...


def in_sight(query: Callable[[Connection], T], database: Engine) -> T:
    """Runs `query` on what the caller may see."""
    with reading(database) as connection:
        if limited := SIGHT.get():
            sight.limit(connection, limited)
        return query(connection)


class Backend:
    def __init__(
        self,
        engine: Server,
        database: Engine,
        mode: Rescheduling = Rescheduling.OFF,
        select_nodes: SelectNodes | None = None,
        has_platform: bool = True,
    ) -> None:
        self.has_platform = has_platform
        self.engine, self.database, self.mode = engine, database, mode
        self.heat: dict[str, HeatMap] = {}  # by job. It is not stored, so only the leader has it
        self.readers = Readers(database)
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="web")
        self._waiting, self._select_nodes = 0, select_nodes

    def hear(self, effect: Effect) -> None:
        if isinstance(effect, JobTimed):
            self.heat[effect.job] = effect.heat
        elif isinstance(effect, JobForgotten):
            self.heat.pop(effect.job, None)

    async def select_nodes(self, selector: str) -> list[str]:
        return await self._select_nodes(selector) if self._select_nodes else []

    @contextmanager
    def _queued(self) -> Iterator[None]:
        if self._waiting >= MAX_WAITING:
            raise ApiError(Code.UNAVAILABLE, "too many requests are waiting; try again")
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def show(self, task: Callable[[Engine], T]) -> T:
        """Leaves `task` to the readers. It must use `in_sight`, and should format there too."""
        with self._queued():
            return await self.readers.do(task)

    async def view(self, query: Callable[[Connection], T]) -> T:
        """Leaves `query` to the readers, on what the caller may see. It must pickle."""
        return await self.show(partial(in_sight, query))

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Runs a small query in this process, so that no order or webhook waits behind pages."""
        with self._queued():
            return await asyncio.get_running_loop().run_in_executor(
                self._threads, copy_context().run, in_sight, query, self.database
            )

    async def read_all(self, query: Callable[[Connection], T]) -> T:
        """Reads for the server itself, whoever the caller is."""
        before = SIGHT.set(None)
        try:
            return await self.read(query)
        finally:
            SIGHT.reset(before)

    def state(self) -> ServerState:
        state = partial(
            ServerState, version=__version__, reschedule=self.mode, has_platform=self.has_platform
        )
        if self.engine.store_error:
            reason = f"no job is recovered for now: {self.engine.store_error}"
            return state(status="database-lost", reason=reason)
        if self.engine.standing_by:
            return state(status="standby", reason="")
        if not self.engine.synced:
            reason = "the server has not yet heard of every node and pod"
            return state(status="loading", reason=reason)
        return state(status="ok", reason="", platform_lost=self.engine.platform_lost)
