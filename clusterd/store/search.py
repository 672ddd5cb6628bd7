"""Searches the database and the archives as one."""

import heapq
import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, false, select

from clusterd.engine.port import StoreError
from clusterd.store import archives, tables
from clusterd.store.history import Kind, Record, stored

_PAGE = 500
_TABLES = {
    Kind.JOB: (tables.jobs, "created"),
    Kind.INCIDENT: (tables.incidents, "opened"),
    Kind.ENTRY: (tables.journal, "at"),
    Kind.FAULT: (tables.faults, "opened"),
}


@dataclass(frozen=True)
class Query:
    kinds: tuple[Kind, ...] = tuple(Kind)
    job: str | None = None  # its id, or its name with or without the namespace
    node: str | None = None
    incident: int | None = None
    text: str = ""
    since: float = -math.inf
    until: float = math.inf

    def matches(self, record: Record) -> bool:
        name = record.job_name
        return (
            record.type in self.kinds
            and self.since <= record.at < self.until
            and self.job in (None, record.job, name, name.rpartition("/")[2])
            and self.node in (None, record.node)
            and self.incident in (None, record.incident)
            and self.text.casefold() in record.text.casefold()
        )


def _narrowed(kind: Kind, query: Query) -> Iterator[ColumnElement[bool]]:
    """Yields the filters that an index can apply. `Query.matches` makes the final decision."""
    table, time = _TABLES[kind]
    c, jobs = table.c, tables.jobs.c
    if query.job is not None:
        named = (jobs.id == query.job) | (jobs.name == query.job.rpartition("/")[2])
        if kind is Kind.JOB:
            yield named
        else:
            yield c.job.in_(select(jobs.id).where(named)) if "job" in c else false()
    if query.node is not None:
        yield c.node == query.node if "node" in c else false()
    if query.incident is not None:
        columns = {Kind.INCIDENT: tables.incidents.c.id, Kind.ENTRY: tables.journal.c.incident}
        yield columns[kind] == query.incident if kind in columns else false()
    if query.until < math.inf:
        yield c[time] < query.until
    if query.since > -math.inf and kind is not Kind.JOB:
        yield c[time] >= query.since


def _rows(
    connection: Connection, kind: Kind, query: Query, time: str, *where: ColumnElement[bool]
) -> Iterator[Record]:
    c = _TABLES[kind][0].c
    listing = stored(kind, [c[time], c.id], *_narrowed(kind, query), *where, descending=True)
    for page in listing.pages(lambda: nullcontext(connection), _PAGE):
        yield from filter(query.matches, page)


class Search:
    """Keeps the newest `limit` matches, each once. The first copy of a record wins.

    Read the database first: a record that a rotation moves meanwhile is then seen, twice at worst.
    """

    def __init__(self, query: Query, limit: int) -> None:
        self._query, self._limit = query, limit
        self._found: dict[tuple[float, str, str], Record] = {}
        self._order: list[tuple[float, str, str]] = []  # a heap
        self.problems: list[str] = []  # archives that could not be read to the end

    @property
    def records(self) -> list[Record]:
        """Returns the matches, oldest first."""
        return [self._found[key] for key in sorted(self._found)]

    def _take(self, records: Iterable[Record]) -> None:
        for record in records:
            if (key := record.key) not in self._found:
                self._found[key] = record
                heapq.heappush(self._order, key)
                if len(self._order) > self._limit:
                    del self._found[heapq.heappop(self._order)]

    def in_database(self, connection: Connection) -> None:
        ended = tables.jobs.c.finished.is_not(None)
        for kind in self._query.kinds:
            # A job is dated by its end, if it has one.
            parts = [("finished", [ended]), ("created", [~ended])]
            for time, where in parts if kind is Kind.JOB else [(_TABLES[kind][1], [])]:
                self._take(islice(_rows(connection, kind, self._query, time, *where), self._limit))

    def in_archives(self, folder: Path) -> None:
        try:
            files = [f for each in archives.Archives(folder).by_number().values() for f in each]
        except OSError as error:
            raise StoreError(f"cannot read the archives in {folder}: {error.strerror}") from None
        if job := self._query.job:
            self._scan(file for file in files if archives.may_hold(file, job))
            names = {record.job_name for record in self._found.values()}
            if any(job in (name, name.rpartition("/")[2]) for name in names):
                return
            files = [file for file in files if not archives.may_hold(file, job)]  # it may be an id
        self._scan(files)

    def _scan(self, files: Iterable[Path]) -> None:
        for file in files:
            full = len(self._order) >= self._limit
            oldest_wanted = self._order[0][0] if full else self._query.since
            try:
                # Some file systems keep coarse times.
                if file.stat().st_mtime + 2 >= oldest_wanted:
                    self._take(filter(self._query.matches, archives.read(file)))
            except (OSError, StoreError) as error:
                self.problems.append(str(error))
