"""The live feed. Effects only wake it: what it sends comes from the store, so it can resume."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from fastapi.responses import StreamingResponse
from pydantic import Field
from sqlalchemy import Connection

from clusterd.core.model import effects
from clusterd.engine.port import StoreError
from clusterd.store import queries
from clusterd.web import filters, models, present
from clusterd.web.backend import Backend
from clusterd.web.errors import ApiError, Code, documented

MAX_STREAMS = 256
HEARTBEAT = 5
# Nodes and pods reach the store a little after their effects.
_SETTLE = 0.15
_PAUSE = 0.5
_STANDBY_PAUSE = 1.5
_SPACING = 0.01  # between two streams, on average
_BATCH = 200
_CHANGES = (
    effects.Journaled,
    effects.IncidentChanged,
    effects.NodeChanged,
    effects.NodeForgotten,
    effects.JobChanged,
    effects.JobForgotten,
    effects.CaughtUp,
)
_EVENT_STREAM = "text/event-stream"


class Pulse(models.ServerState):
    revision: int


class FeedQuery(filters.Parameters):
    after: int | None = Field(
        None,
        ge=0,
        le=filters.MAX_ID,
        description="The id of the last entry that was seen. Without it, the feed starts now.",
    )
    journal: filters.Flag = Field(default=True, description="With false, only `state` events come.")
    follow: filters.Flag = Field(
        default=True, description="With false, the stream ends once it has caught up."
    )


def _entries(connection: Connection, after: int) -> tuple[int, str, bool]:
    page = queries.journal(oldest_first=True).page(connection, _BATCH, str(after))
    text = "".join(
        f"id: {line.id}\nevent: entry\ndata: {present.entry(line).model_dump_json()}\n\n"
        for line in page.items
    )
    return page.items[-1].id if page.items else after, text, page.next is not None


class Feed:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._dirty, self._tick = asyncio.Event(), asyncio.Event()
        self._streams = 0
        self._stopped = False
        # From the clock, so that it rises over restarts and between replicas.
        self.revision = int(time.time() * 1000)

    def hear(self, effect: effects.Effect) -> None:
        if isinstance(effect, _CHANGES):
            self._dirty.set()

    def _wake_streams(self) -> None:
        self._tick.set()
        self._tick = asyncio.Event()

    async def run(self) -> None:
        try:
            while True:
                if self._backend.engine.standing_by:  # it gets no effects, so it polls
                    await asyncio.sleep(_STANDBY_PAUSE)
                    self._dirty.set()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(HEARTBEAT):
                        await self._dirty.wait()
                    self._dirty.clear()
                    await asyncio.sleep(_SETTLE)
                    self.revision = max(self.revision + 1, int(time.time() * 1000))
                self._wake_streams()
                await asyncio.sleep(_PAUSE)
        finally:
            self._stopped = True
            self._wake_streams()

    async def _stream(self, after: int | None, follow: bool) -> AsyncIterator[str]:
        self._streams += 1
        try:
            # Even a client that has had no entry yet then resumes at the right place.
            preface = "retry: 1000\n" + ("" if after is None else f"id: {after}\n")
            while not self._stopped:
                tick = self._tick
                pulse = Pulse(**dict(self._backend.state()), revision=self.revision)
                yield f"{preface}event: state\ndata: {pulse.model_dump_json()}\n\n"
                preface, more = "", True
                with contextlib.suppress(StoreError, ApiError):  # the next tick tries again
                    while more and after is not None and not self._stopped:
                        after, text, more = await self._backend.view(partial(_entries, after=after))
                        yield text
                if not follow:
                    return
                await tick.wait()
                # If all spoke at once, their dashboards would all ask at once, and hold the loop.
                await asyncio.sleep(random.uniform(0, min(_PAUSE, _SPACING * (self._streams - 1))))
        finally:
            self._streams -= 1

    def routes(self) -> APIRouter:
        router = APIRouter(tags=["Live"], responses=documented(Code.INVALID, Code.UNAVAILABLE))
        answer: dict[int | str, Any] = {200: {"content": {_EVENT_STREAM: {}}}}

        @router.get("/feed", response_class=StreamingResponse, responses=answer)
        async def get_feed(
            wanted: Annotated[FeedQuery, Query()],
            last_event_id: Annotated[int | None, Header(ge=0, le=filters.MAX_ID)] = None,
        ) -> StreamingResponse:
            """Server-sent events: `entry` for each line of the journal, and `state` at least
            every six seconds, whose `revision` changes when a node, job or incident does."""
            if self._streams >= MAX_STREAMS:
                raise ApiError(Code.UNAVAILABLE, f"{MAX_STREAMS} feeds are open already")
            after = None
            if wanted.journal:
                seen = wanted.after if last_event_id is None else last_event_id
                # A place beyond the end is from another database.
                last = await self._backend.read(queries.last_entry)
                after = last if seen is None else min(seen, last)
            return StreamingResponse(
                self._stream(after, wanted.follow),
                media_type=_EVENT_STREAM,
                headers={"X-Accel-Buffering": "no"},
            )

        return router
