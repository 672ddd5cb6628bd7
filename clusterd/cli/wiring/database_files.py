"""Checks and repairs the files of a SQLite database, also while nothing is committed."""

import asyncio
import sqlite3
import time

import sqlalchemy

from clusterd.cli.wiring import Wiring
from clusterd.core.model.events import ProblemSeen
from clusterd.engine.port import StoreError
from clusterd.store.files import Files, files_of
from clusterd.times import DAY

PERIOD = 1
_SUBJECT = "the database's files"


def _check(files: Files) -> str:
    try:
        with files.kept():
            return files.news
    except (StoreError, OSError, sqlite3.Error) as error:
        return str(error)


async def _watch(wiring: Wiring, files: Files) -> None:
    known, shown, until = "", "", 0.0
    while True:
        if (news := await asyncio.to_thread(_check, files)) != known:
            known, until = news, time.monotonic() + DAY
        if (cause := news if time.monotonic() < until else "") != shown:
            # If the files cannot be repaired, committing this fails, and the server reports that.
            wiring.engine.post(ProblemSeen(_SUBJECT, shown := cause))
        await asyncio.sleep(PERIOD)


def attach(wiring: Wiring, database: sqlalchemy.Engine) -> None:
    if files := files_of(database):
        wiring.spawn(_watch(wiring, files))
