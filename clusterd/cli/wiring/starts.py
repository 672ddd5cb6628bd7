"""Records that this server has begun to lead, and with which settings, for the report."""

import asyncio
import logging
import re
import time

import sqlalchemy

from clusterd import __version__
from clusterd.cli.wiring import Wiring
from clusterd.engine.port import StoreError
from clusterd.settings import Settings
from clusterd.settings.shown import printable
from clusterd.store import starts

log = logging.getLogger(__name__)

_OF_THE_POD = ("address", "platform_fd")


def _value(setting: object) -> str:
    """Only a number or a single word is kept readable."""
    text = "unset" if setting is None else str(printable(setting))
    return text if re.fullmatch(r"[\w.%-]{1,40}", text) else starts.digest(text)


def values(settings: Settings) -> dict[str, str]:
    named = {name: _value(value) for name, value in settings if name not in _OF_THE_POD}
    return {"version": __version__, **named}


async def _note(settings: Settings, database: sqlalchemy.Engine) -> None:
    try:
        how = time.time(), values(settings), settings.incident_retention
        await asyncio.to_thread(starts.note, database, *how)
    except StoreError as error:
        log.warning("the report will not show this start: %s", error)
    await asyncio.Future()


def attach(wiring: Wiring, database: sqlalchemy.Engine) -> None:
    wiring.spawn(_note(wiring.settings, database))
