"""The status view. It takes a second to load, for which no recovery should wait."""

import asyncio
import gc
import socket
import time
from importlib import import_module
from typing import TYPE_CHECKING

import sqlalchemy
from pydantic import SecretStr

from clusterd.access.http_auth import HttpAuthConfig
from clusterd.cli.wiring import Wiring
from clusterd.cli.wiring.retention import retention_of
from clusterd.core.model.effects import Effect, IncidentChanged, Journaled
from clusterd.engine.loop import Engine
from clusterd.store.queries import with_retention

if TYPE_CHECKING:
    from clusterd.web.view import StatusView


def _revealed(secret: SecretStr | None) -> str | None:
    """One that is read from a file often ends in a line break."""
    return secret.get_secret_value().strip() if secret else None


class _Loader:
    """Loads the view beside the running server. Its first callers wait in the socket's queue."""

    def __init__(
        self, wiring: Wiring, engine: Engine, database: sqlalchemy.Engine, door: HttpAuthConfig
    ) -> None:
        self._door = door
        self._settings, self._engine, self._database = wiring.settings, engine, database
        self._started = time.time()
        self._view: asyncio.Future[StatusView] = asyncio.get_running_loop().create_future()
        self._missed: list[Effect] | None = []
        engine.listen(self._keep)

    def _keep(self, effect: Effect) -> None:
        if self._missed is not None and isinstance(effect, Journaled | IncidentChanged):
            self._missed.append(effect)

    def _load(self) -> "StatusView":
        from clusterd.web.view import StatusView

        settings = self._settings
        database = with_retention(self._database, retention_of(settings))
        return StatusView(self._engine, database, self._door)

    async def serve(self, listeners: list[socket.socket]) -> None:
        view = await asyncio.to_thread(self._load)
        gc.freeze()  # it lives for good, and need not be walked by every collection
        for effect in self._missed or ():
            view.hear(effect)
        self._missed = None
        self._engine.listen(view.hear)
        self._view.set_result(view)
        await view.serve(listeners)

    async def announce(self, url: str) -> None:
        view = await asyncio.shield(self._view)
        module = await asyncio.to_thread(import_module, "clusterd.web.webhook")
        webhook = module.Webhook(view.backend, url, view.metrics.webhook, self._started)
        self._engine.listen(webhook.hear)
        await webhook.run()


def attach(
    wiring: Wiring,
    engine: Engine,
    database: sqlalchemy.Engine,
    listeners: list[socket.socket],
    door: HttpAuthConfig,
) -> None:
    """Serves HTTP on `listeners`."""
    loader = _Loader(wiring, engine, database, door)
    if url := _revealed(wiring.settings.webhook_url):
        wiring.spawn(loader.announce(url))
    wiring.standby_work.append(loader.serve(listeners))
