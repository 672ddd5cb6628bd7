"""Moves old rows to the archives. A row is deleted only once its archive has been read back."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
from sqlalchemy import BindParameter, ColumnElement, Engine, Table, bindparam, exists, func, select

from clusterd.core.model.incidents import EntryKind
from clusterd.store import archives, tables
from clusterd.store.database import translated_errors
from clusterd.store.history import Kind, Record, stored
from clusterd.store.reading import Listing, reading
from clusterd.store.retention import Retention
from clusterd.times import DAY

# Rows in a transaction. A recovery's commit may have to wait for one of these.
BATCH = 200
_QUERY_LIMIT = 60

_jobs, _incidents, _lines, _faults = (
    table.c for table in (tables.jobs, tables.incidents, tables.journal, tables.faults)
)
_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_MARKS: BindParameter[Any] = bindparam("marks", expanding=True)
# A row that has changed since it was archived stays, and so does another database's of that id.
_DELETES = {
    Kind.ENTRY: tables.journal.delete().where(_lines.id.in_(_KEYS), _lines.at.in_(_MARKS)),
    Kind.INCIDENT: tables.incidents.delete().where(
        _incidents.id.in_(_KEYS), _incidents.incident.in_(_MARKS)
    ),
    Kind.FAULT: tables.faults.delete().where(_faults.id.in_(_KEYS), _faults.span.in_(_MARKS)),
    Kind.JOB: tables.jobs.delete().where(
        _jobs.id.in_(_KEYS), _jobs.view.in_(_MARKS), _jobs.record.is_(None)
    ),
}


class StoppedError(Exception):
    """The server is stopping. The next one finishes the rotation."""


@dataclass(frozen=True)
class Rules:
    retention: Retention
    max_finished_jobs: int
    min_period: float


def _highest(table: Table) -> ColumnElement[int]:
    """Selects the highest id. That row always stays, since the core numbers the next from it."""
    return select(func.max(table.alias().c.id)).scalar_subquery()


def _is_archivable() -> ColumnElement[bool]:
    """Matches jobs that may be archived: the platform has dropped them, and no incident links."""
    return _jobs.record.is_(None) & ~exists().where(_incidents.job == _jobs.id)


def _aged(cutoff: float) -> list[Listing[Record]]:
    """Lists what ended before `cutoff`. An incident's timeline goes only with the incident."""
    over = (_incidents.closed < cutoff) & (_incidents.id < _highest(tables.incidents))
    needed = exists().where(_incidents.id == _lines.incident, _incidents.closed.is_(None) | ~over)
    old_line = (_lines.at < cutoff) & (_lines.id < _highest(tables.journal)) & ~needed
    return [
        stored(Kind.ENTRY, [_lines.at, _lines.id], old_line),
        stored(Kind.INCIDENT, [_incidents.closed, _incidents.id], over),
        stored(Kind.FAULT, [_faults.closed, _faults.id], _faults.closed < cutoff),
    ]


def _copied(records: Iterator[Record], spool: IO[bytes]) -> Iterator[Record]:
    for record in records:
        spool.write(msgspec.json.encode(record) + b"\n")
        yield record


class Rotation:
    """Archives old rows. Its methods block, and may raise StoreError, OSError and StoppedError."""

    def __init__(
        self, database: Engine, folder: archives.Archives, rules: Rules, started: float
    ) -> None:
        self._database, self._archives, self._rules = database, folder, rules
        self._started = started
        self._last: float | None = None
        self.stopping = threading.Event()

    def sweep(self, now: float) -> int:
        """Rotates if that is due. Returns the number of records archived."""
        if self._archives.interrupted:
            self._finish()
        if self._last is None:
            dates = [file.stat().st_mtime for file in self._archives.newest()]
            self._last = min([self._started, *dates])
        if now - self._last < self._rules.min_period:
            return 0
        too_many_jobs = self._has_too_many_jobs(now)
        if not too_many_jobs and not self._has_overdue_rows(now):
            return 0
        with self._archives.rotating(), TemporaryFile(dir=self._archives.folder) as spool:
            files = self._archives.write(_copied(self._leaving(now, too_many_jobs), spool), now)
            self._last = now
            self._verify(files)
            # In the order of time, unlike the shards, so that a transaction touches few pages.
            spool.seek(0)
            return self._delete(msgspec.json.decode(line, type=Record) for line in spool)

    def _finish(self) -> None:
        """Deletes what the newest archive holds. Rows in a damaged file are archived again."""
        damage = None
        with self._archives.rotating():
            try:
                self._verify(files := self._archives.newest())
                self._delete(record for file in files for record in archives.read(file))
            except archives.DamagedError as error:
                damage = error
        if damage:
            raise damage

    def _expired_jobs(self, now: float) -> Listing[Record]:
        newest = exists().where(_lines.id == _highest(tables.journal), _lines.job == _jobs.id)
        ended = _jobs.finished <= now - self._rules.retention.succeeded_jobs
        where = ended, ~self._rules.retention.is_live(now), _is_archivable(), ~newest
        return stored(Kind.JOB, [_jobs.finished, _jobs.id], *where)

    def _has_too_many_jobs(self, now: float) -> bool:
        # Jobs that are past retention but cannot move would make every sweep a rotation.
        counted = self._rules.retention.is_live(now) | _is_archivable()
        finished = stored(Kind.JOB, [_jobs.id], _jobs.finished.is_not(None))
        countable = stored(Kind.JOB, [_jobs.id], *finished.where, counted)
        most = self._rules.max_finished_jobs
        with reading(self._database, _QUERY_LIMIT) as connection:
            return (
                finished.count(connection, most + 1) > most
                and countable.count(connection, most + 1) > most
                and self._expired_jobs(now).first(connection) is not None
            )

    def _has_overdue_rows(self, now: float) -> bool:
        """Finds rows well past retention, so that a cluster with few jobs rotates too."""
        kept = self._rules.retention.incidents
        with reading(self._database, _QUERY_LIMIT) as connection:
            return any(rows.first(connection) for rows in _aged(now - kept - min(kept / 10, DAY)))

    def _pages(self, listing: Listing[Record]) -> Iterator[list[Record]]:
        """Reads each page in its own transaction, since a long one makes SQLite's WAL grow."""
        pages = listing.pages(lambda: reading(self._database, _QUERY_LIMIT), BATCH)
        while not self.stopping.is_set():
            if (page := next(pages, None)) is None:
                return
            yield page
        raise StoppedError

    def _leaving(self, now: float, with_jobs: bool) -> Iterator[Record]:
        cutoff = now - self._rules.retention.incidents
        for listing in _aged(cutoff):
            for page in self._pages(listing):
                yield from page
        # Written so that no planner prefers the index on `incident` to the one on `job`.
        routine = (func.coalesce(_lines.incident, 0) == 0) & (_lines.kind != EntryKind.OPERATOR)
        for jobs in self._pages(self._expired_jobs(now)) if with_jobs else ():
            theirs = _lines.job.in_([job.id for job in jobs]) & (_lines.at >= cutoff)
            for page in self._pages(stored(Kind.ENTRY, [_lines.id], theirs, routine)):
                yield from page
            yield from jobs

    def _verify(self, files: list[Path]) -> None:
        """Reads each file to its end, where gzip's checksum is."""
        for file in files:
            for _ in archives.read(file):
                if self.stopping.is_set():
                    raise StoppedError

    def _delete(self, records: Iterator[Record]) -> int:
        count = 0
        while batch := list(islice(records, BATCH)):
            rows: dict[Kind, dict[str, list[object]]] = {}
            for record in batch:
                named = rows.setdefault(record.type, {"keys": [], "marks": []})
                named["keys"].append(record.id)
                is_line = record.type is Kind.ENTRY
                named["marks"].append(record.at if is_line else bytes(record.data).decode())
            began = time.monotonic()
            with translated_errors(self._database.url), self._database.begin() as connection:
                for kind, named in rows.items():
                    connection.execute(_DELETES[kind], named)
            count += len(batch)
            # SQLite has no queue: a writer sleeps about as long as it has waited, then tries again.
            if self.stopping.wait(2 * (time.monotonic() - began)):
                raise StoppedError
        return count
