"""Rotates old records out of the database, on a thread of its own."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy

from clusterd.cli.wiring import Wiring
from clusterd.core.model.events import ProblemSeen
from clusterd.engine.port import StoreError
from clusterd.settings import Settings
from clusterd.store import usage
from clusterd.store.archives import Archives
from clusterd.store.retention import Retention
from clusterd.store.rotation import Rotation, Rules
from clusterd.store.stray_faults import close_strays
from clusterd.times import DAY

log = logging.getLogger(__name__)

_SUBJECT = "journal rotation"


def retention_of(settings: Settings) -> Retention:
    return Retention(
        settings.finished_job_retention,
        settings.succeeded_job_retention,
        settings.incident_retention,
    )


def rotation_of(settings: Settings, database: sqlalchemy.Engine, now: float) -> Rotation:
    folder = Archives(
        settings.archive_folder, settings.job_dir_shards, settings.job_cache_mb * 2**20
    )
    limits = settings.journal_max_finished_jobs, settings.journal_min_rotation_period
    return Rotation(database, folder, Rules(retention_of(settings), *limits), now)


def sweep_period(settings: Settings) -> float:
    return max(0.1, min(60, settings.succeeded_job_retention, settings.incident_retention))


class _Sweeper:
    def __init__(self, settings: Settings, database: sqlalchemy.Engine) -> None:
        self._database, self._folder = database, settings.archive_folder
        self.rotation = rotation_of(settings, database, time.time())
        self._strays_closed = False
        self._keep_usage_for, self._forgot = settings.incident_retention, 0.0

    def sweep(self) -> str:
        """Returns what went wrong, if anything. Nothing here may end the server."""
        try:
            if not self._strays_closed:  # only a crash leaves them
                close_strays(self._database, time.time())
                self._strays_closed = True
            if (now := time.time()) - self._forgot > DAY:
                usage.forget(self._database, now - self._keep_usage_for)
                self._forgot = now
            if moved := self.rotation.sweep(time.time()):
                log.info("moved %d records to the archives in %s", moved, self._folder)
        except StoreError as error:
            return str(error)
        except OSError as error:
            return f"cannot write the archives in {self._folder}: {error.strerror}"
        except Exception:
            if not self.rotation.stopping.is_set():
                log.exception("internal error in rotation")
            return "an internal error, which the log describes"
        return ""


async def _sweep_forever(wiring: Wiring, database: sqlalchemy.Engine) -> None:
    sweeper, known = _Sweeper(wiring.settings, database), ""
    thread = ThreadPoolExecutor(1, thread_name_prefix="rotation")
    try:
        while True:
            problem = await asyncio.get_running_loop().run_in_executor(thread, sweeper.sweep)
            if problem != known:
                if problem:
                    log.error("%s; old records stay in the database for now", problem)
                wiring.engine.post(ProblemSeen(_SUBJECT, problem))
            known = problem
            await asyncio.sleep(sweep_period(wiring.settings))
    finally:
        sweeper.rotation.stopping.set()
        thread.shutdown(wait=False)


def attach(wiring: Wiring, database: sqlalchemy.Engine) -> None:
    wiring.spawn(_sweep_forever(wiring, database))
