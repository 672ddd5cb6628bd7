"""Loads the status view in the background: that takes a second, and no recovery should wait."""

import asyncio
import gc
import socket
import time
from importlib import import_module
from typing import TYPE_CHECKING

import sqlalchemy

from clusterd.access.http_auth import HttpAuthConfig
from clusterd.cli.wiring import Wiring
from clusterd.cli.wiring.retention import retention_of
from clusterd.core.model.effects import Effect, IncidentChanged, Journaled
from clusterd.engine.loop import Engine
from clusterd.platforms.base import Platform
from clusterd.store.queries import with_retention

if TYPE_CHECKING:
    from clusterd.web.app import StatusView


def attach(
    wiring: Wiring,
    engine: Engine,
    database: sqlalchemy.Engine,
    listeners: list[socket.socket],
    auth: HttpAuthConfig,
    platform: Platform,
) -> None:
    """Serves HTTP on `listeners`. Until the view has loaded, callers wait in their backlog."""
    settings, started = wiring.settings, time.time()
    loaded: asyncio.Future[StatusView] = asyncio.Future()
    missed: list[Effect] = []  # the metrics must count these too

    def hear(effect: Effect) -> None:
        if loaded.done():
            loaded.result().hear(effect)
        elif isinstance(effect, Journaled | IncidentChanged):
            missed.append(effect)

    def load() -> "StatusView":
        from clusterd.web.app import StatusView
        from clusterd.web.backend import Backend

        retained = with_retention(database, retention_of(settings))
        mode, runs_pods = engine.config.rescheduling, engine.config.platform.runs_pods
        backend = Backend(engine, retained, mode, platform.select_nodes, runs_pods)
        return StatusView(backend, auth, platform.reword)

    async def serve() -> None:
        view = await asyncio.to_thread(load)
        gc.freeze()  # the view lives for good, so collections need not walk it
        for effect in missed:
            view.hear(effect)
        missed.clear()
        loaded.set_result(view)
        await view.serve(listeners)

    async def run_readers() -> None:
        """A task of its own, so that a server that stops waits until the child has gone."""
        view = await asyncio.shield(loaded)
        await view.backend.readers.run()

    async def run_webhook(url: str) -> None:
        view = await asyncio.shield(loaded)
        module = await asyncio.to_thread(import_module, "clusterd.web.webhook")
        webhook = module.Webhook(view.backend, url, view.metrics.webhook, started, platform.reword)
        engine.listen(webhook.hear)
        await webhook.run()

    engine.listen(hear)
    # A secret that is read from a file often ends in a line break.
    if settings.webhook_url and (url := settings.webhook_url.get_secret_value().strip()):
        wiring.spawn(run_webhook(url))
    wiring.standby_work.extend((serve(), run_readers()))
