"""The status view as a whole."""

import asyncio
import socket

from sqlalchemy import Engine

from clusterd.access.http_auth import HttpAuthConfig
from clusterd.core.model.effects import Effect
from clusterd.web.app import make_app
from clusterd.web.backend import Backend, Server
from clusterd.web.feed import Feed
from clusterd.web.metrics import Metrics
from clusterd.web.server import serve


class StatusView:
    """It may be made on any thread, and is then used on the loop."""

    def __init__(self, engine: Server, database: Engine, door: HttpAuthConfig) -> None:
        self._door = door
        self.backend = Backend(engine, database)
        self.metrics, self._feed = Metrics(self.backend), Feed(self.backend)
        self._app = make_app(self.backend, self._feed, self.metrics, door)

    def hear(self, effect: Effect) -> None:
        self._feed.hear(effect)
        self.metrics.hear(effect)

    async def serve(self, listeners: list[socket.socket]) -> None:
        await asyncio.gather(self._feed.run(), serve(self._app, listeners, self._door))
