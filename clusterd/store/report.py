"""Sums what a report on a period needs besides the outages."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, literal, select, union_all

from clusterd.core.model.incidents import EntryKind
from clusterd.store import derived, queries, tables
from clusterd.store.tables import benchings, runs, starts

_incidents = tables.incidents.c


class Run(NamedTuple):
    job: str
    namespace: str
    name: str
    seconds: float
    held: float  # accelerator-seconds


@dataclass(frozen=True)
class Period:
    since: float
    until: float  # no later than now
    job: str | None = None
    namespace: str | None = None

    def _overlaps(self, c: Any) -> list[ColumnElement[bool]]:
        return [c.ended > self.since, c.began < self.until]

    def _length(self, c: Any) -> ColumnElement[float]:
        began = case((c.began < self.since, self.since), else_=c.began)
        return case((c.ended > self.until, self.until), else_=c.ended) - began

    def _of_jobs(self) -> Iterator[ColumnElement[bool]]:
        if self.job is not None:
            yield _incidents.job == self.job
        if self.namespace is not None:
            yield _incidents.job.in_(queries.jobs_in(self.namespace))

    def runs(self, connection: Connection) -> list[Run]:
        c, length = runs.c, self._length(runs.c)
        where = self._overlaps(c)
        where += [c.id == self.job] if self.job is not None else []
        where += [c.namespace == self.namespace] if self.namespace is not None else []
        names = c.id, c.namespace, c.name
        query = select(*names, func.sum(length), func.sum(c.devices * length)).group_by(*names)
        return [Run(*row) for row in connection.execute(query.where(*where))]

    def slowed(
        self, connection: Connection, by: Literal["job", "category", "faulty_node"]
    ) -> dict[str, float]:
        """Sums the accelerator-seconds that slow nodes and links took."""
        c, key = _incidents, queries.unindexed(_incidents[by]).label("key")
        where = ~c.stopped_job, *self._overlaps(c), c.slowed.is_not(None), *self._of_jobs()
        query = select(key, func.sum(c.slowed * self._length(c))).where(*where).group_by(key)
        return {name: seconds for name, seconds in connection.execute(query)}  # noqa: C416

    def benched(self, connection: Connection, by: Literal["cause", "node"]) -> dict[str, float]:
        c = benchings.c
        query = select(c[by], func.sum(c.devices * self._length(c))).where(*self._overlaps(c))
        return {name: seconds for name, seconds in connection.execute(query.group_by(c[by]))}  # noqa: C416

    def failures(self, connection: Connection) -> int:
        """Counts the outages that began in the period, less intended stops."""
        c = _incidents
        where = c.stopped_job, *self._overlaps(c), c.began >= self.since, *self._of_jobs()
        unplanned = queries.unindexed(c.category).not_in((derived.PLANNED, derived.STOPPED))
        return connection.scalar(select(func.count()).where(*where, unplanned)) or 0

    def changes(self, connection: Connection, limit: int) -> tuple[int, list[Any]]:
        """Counts the orders and starts, and returns the latest as `(at, kind, text, node)`."""
        line = tables.journal.c
        orders = select(line.at, literal("order").label("kind"), line.text, line.node).where(
            line.kind == EntryKind.OPERATOR, line.at >= self.since, line.at < self.until
        )
        begun = select(starts.c.at, literal("start"), starts.c.text, literal("")).where(
            starts.c.at >= self.since, starts.c.at < self.until
        )
        both = union_all(orders, begun).subquery()
        count = connection.scalar(select(func.count()).select_from(both)) or 0
        return count, list(connection.execute(select(both).order_by(both.c.at.desc()).limit(limit)))


def first_record(connection: Connection) -> float | None:
    """Returns from when on the database knows of anything."""
    columns = starts.c.at, tables.journal.c.at, tables.faults.c.opened
    firsts = (connection.scalar(select(func.min(column))) for column in columns)
    return min((first for first in firsts if first is not None), default=None)


def nodes_with_devices(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(tables.nodes.c.devices > 0)) or 0
