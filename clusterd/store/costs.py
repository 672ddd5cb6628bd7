"""Sums the cost of outages in a period. Only the part inside the period counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from clusterd.core.model.incidents import Outcome
from clusterd.store import tables
from clusterd.store.queries import jobs_in, unindexed

MAX_RECOVERIES = 5000
_c = tables.incidents.c


class Loss(NamedTuple):
    key: str
    incidents: int
    seconds: float  # for which jobs stood still
    # Accelerator-seconds:
    detect: float
    decide: float
    repair: float

    @property
    def lost(self) -> float:
        return self.detect + self.decide + self.repair


def added(losses: Sequence[Loss]) -> Loss:
    columns = range(1, len(Loss._fields))
    return Loss._make(["", *(sum(map(itemgetter(column), losses)) for column in columns)])


def _loss(key: str, count: int, seconds: float, known: float, decided: float, lost: float) -> Loss:
    """Splits three sums from each outage's start into phases. Those sums are cheaper in SQL."""
    return Loss(key, count, seconds, known, max(decided - known, 0.0), max(lost - decided, 0.0))


@dataclass(frozen=True)
class Outages:
    since: float
    until: float  # no later than now
    job: str | None = None
    namespace: str | None = None

    def _where(self, by_time: bool = True) -> list[ColumnElement[bool]]:
        # SQLite would take the index by time whenever it can, and then have to sort.
        by_time &= self.job is None
        stopped = _c.stopped_job if by_time else _c.stopped_job.is_not(False)
        where = [_c.ended > self.since, _c.began < self.until, stopped]
        if self.namespace is not None:
            where.append(unindexed(_c.job).in_(jobs_in(self.namespace)))
        return where if self.job is None else [*where, _c.job == self.job]

    def _at_least(self, time: ColumnElement[float]) -> ColumnElement[float]:
        return case((time < self.since, self.since), else_=time)

    def _at_most(self, time: ColumnElement[float]) -> ColumnElement[float]:
        return case((time > self.until, self.until), else_=time)

    def _clipped(self, time: ColumnElement[float]) -> ColumnElement[float]:
        return case((time < self.since, self.since), (time > self.until, self.until), else_=time)

    def _sums(self) -> list[ColumnElement[Any]]:
        began, ended = self._at_least(_c.began), self._at_most(_c.ended)
        # A hot switch stops its job long after the incident has opened.
        known = case((_c.opened > _c.began, self._clipped(_c.opened) - began), else_=0.0)
        spans = (known, self._clipped(_c.decided) - began, ended - began)
        lengths = (ended - began, *(_c.devices * span for span in spans))
        return [func.count(), *(func.coalesce(func.sum(length), 0.0) for length in lengths)]

    def total(self, connection: Connection) -> Loss:
        return _loss("", *connection.execute(select(*self._sums()).where(*self._where())).one())

    def _key(self, name: str) -> ColumnElement[str]:
        """Returns a column to group by. For one job it is unindexed, so the job's index is used."""
        return _c[name] if self.job is None else unindexed(_c[name])

    def by(
        self, connection: Connection, name: Literal["job", "category", "faulty_node", "namespace"]
    ) -> list[Loss]:
        """Returns every group, the costliest first. The key of what has none is empty."""
        key = self._key("job" if name == "namespace" else name).label("key")
        query = select(key, *self._sums()).where(*self._where(by_time=False)).group_by(key)
        if name == "namespace":
            of_jobs, jobs = query.subquery(), tables.jobs
            sums = (func.sum(column) for column in list(of_jobs.c)[1:])
            joined = of_jobs.outerjoin(jobs, jobs.c.id == of_jobs.c.key)
            query = select(jobs.c.namespace, *sums).select_from(joined).group_by(jobs.c.namespace)
        losses = [_loss(key or "", int(n), *sums) for key, n, *sums in connection.execute(query)]
        return sorted(losses, key=lambda loss: (-loss.lost, -loss.seconds, loss.key))

    def recovery_times(
        self, connection: Connection, *quantiles: float
    ) -> tuple[int, list[float | None]]:
        """Counts the period's recoveries, and gives nearest-rank quantiles of the latest ones."""
        where = *self._where(), _c.ended <= self.until
        recovered = func.count().filter(_c.outcome == Outcome.RECOVERED)
        count = connection.scalar(select(recovered).where(*where)) or 0
        latest = select(_c.ended - _c.began).order_by(_c.ended.desc())
        latest = latest.where(*where, unindexed(_c.outcome) == Outcome.RECOVERED)
        lengths = sorted(connection.scalars(latest.limit(MAX_RECOVERIES)).all())
        ranks = (math.ceil(quantile * len(lengths)) for quantile in quantiles)
        return count, [lengths[rank - 1] if rank else None for rank in ranks]
