"""Starts the platform, the diagnosis of its failed pods, and the services that depend on it."""

import asyncio
import logging

import sqlalchemy

from clusterd.cli.wiring import StartError, Wiring, repair, services
from clusterd.cli.wiring.security import Security
from clusterd.diagnosis.live import Diagnoser
from clusterd.diagnosis.rules import RulesError, load_rules
from clusterd.engine.port import StoreError
from clusterd.platforms.base import Context, Platform, PlatformError, load_platform
from clusterd.store import ownership

log = logging.getLogger(__name__)

_RETRY_WAIT = 1


async def attach(wiring: Wiring, database: sqlalchemy.Engine, security: Security) -> Platform:
    engine, settings = wiring.engine, wiring.settings
    try:
        diagnoser = Diagnoser(load_rules(settings.diagnosis_rules_file), engine.post)
    except RulesError as error:
        raise StartError(str(error)) from None
    context = Context(engine, settings, diagnoser, wiring.leadership)
    kind = load_platform(settings.platform)
    repair.check(settings, kind.capabilities)
    platform = await kind.create(context)

    async def lead() -> None:
        await _claim_database(platform, database)
        await platform.run()

    wiring.spawn(diagnoser.run())
    wiring.spawn(lead())
    wiring.standby_work.append(platform.watch())
    repair.attach(wiring, platform)
    if settings.platform == "kubernetes":
        from clusterd.cli.wiring import kubernetes

        kubernetes.attach(wiring, platform, security)
    else:
        services.attach_without_cluster(wiring)
        security.authenticator.accounts = platform.accounts
    return platform


async def _claim_database(platform: Platform, database: sqlalchemy.Engine) -> None:
    """Raises ForeignError if another cluster has written the database."""
    while True:
        try:
            if ids := await platform.cluster_ids():
                name = platform.context.settings.platform
                await asyncio.to_thread(ownership.claim, database, name, ids)
            return
        except ownership.ForeignError:
            raise
        except (PlatformError, StoreError) as error:
            log.warning("cannot yet tell whether the database is this cluster's: %s", error)
            await asyncio.sleep(_RETRY_WAIT)
