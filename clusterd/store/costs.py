"""Sums what a period cost. Of an outage, a run or a benching, only the part inside it counts."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, case, func, select, union_all

from clusterd.core.model.incidents import Outcome
from clusterd.store import derived, tables
from clusterd.store.queries import unindexed
from clusterd.store.reading import plain_rows

MAX_RECOVERIES = 5000
_c = tables.incidents.c

Key = Literal["job", "namespace", "category", "faulty_node"]
Time = ColumnElement[float]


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

    def less(self, other: "Loss") -> "Loss":
        left = (max(ours - theirs, 0) for ours, theirs in zip(self[1:], other[1:], strict=True))
        return Loss._make(["", *left])


def added(losses: Sequence[Loss], key: str = "") -> Loss:
    columns = range(1, len(Loss._fields))
    return Loss._make([key, *(sum(map(itemgetter(column), losses)) for column in columns)])


def _sums(clip: Callable[[Time], Time] = lambda time: time) -> list[ColumnElement[Any]]:
    began = clip(_c.began)
    # A hot switch stops its job long after the incident has opened.
    known = case((_c.opened > _c.began, clip(_c.opened) - began), else_=0.0)
    spans = known, clip(_c.decided) - began, clip(_c.ended) - began
    lengths = spans[-1], *(_c.devices * span for span in spans)
    return [func.count(), *(func.coalesce(func.sum(length), 0.0) for length in lengths)]


def _loss(key: str, sums: Sequence[Any]) -> Loss:
    """Splits three sums from each outage's start into phases. Those sums are cheaper in SQL."""
    count, seconds, known, decided, lost = sums
    return Loss(key, count, seconds, known, max(decided - known, 0.0), max(lost - decided, 0.0))


def _ranked(losses: Iterable[Loss]) -> list[Loss]:
    return sorted(losses, key=lambda loss: (-loss.lost, -loss.seconds, loss.key))


def _merged(parts: Iterable[Loss]) -> list[Loss]:
    groups = defaultdict(list)
    for part in parts:
        groups[part.key].append(part)
    return _ranked(added(group, key) for key, group in groups.items())


class Outages(NamedTuple):
    causes: list[Loss]  # the costliest first, as is the next
    namespaces: list[Loss]
    failures: int  # that began in the period, less intended stops
    recovered: int


class Costliest(NamedTuple):
    losses: list[Loss]
    others: int  # how many more there are
    unassigned: Loss | None  # of the outages that have no such key


@dataclass(frozen=True)
class Period:
    since: float
    until: float  # no later than now
    job: str | None = None
    namespace: str | None = None

    def _overlaps(self, c: Any) -> list[ColumnElement[bool]]:
        return [c.ended > self.since, c.began < self.until]

    def _own(self, job: ColumnElement[str], space: ColumnElement[str]) -> list[ColumnElement[bool]]:
        wanted = (job, self.job), (space, self.namespace)
        return [column == value for column, value in wanted if value is not None]

    def _stopped(self, few: bool = False) -> list[ColumnElement[bool]]:
        """Where `few` rows count, they are found by their time or job. Else they are not sorted."""
        # SQLite would take the index by time whenever it can.
        stopped = _c.stopped_job if few and not self.job else _c.stopped_job.is_not(False)
        return [*self._own(_c.job, _c.namespace), stopped]

    def _clip(self, time: Time) -> Time:
        return case((time < self.since, self.since), (time > self.until, self.until), else_=time)

    def _length(self, c: Any) -> Time:
        began = case((c.began < self.since, self.since), else_=c.began)
        return case((c.ended > self.until, self.until), else_=c.ended) - began

    def _grouped(
        self, by: Sequence[Key], *sums: ColumnElement[Any], few: bool = False
    ) -> Select[Any]:
        keys = [(unindexed(_c[n]) if few or self.job else _c[n]).label(f"by_{n}") for n in by]
        return select(*keys, *sums).where(*self._stopped(few)).group_by(*keys)

    def total(self, connection: Connection) -> Loss:
        query = select(*_sums(self._clip)).where(*self._stopped(few=True), *self._overlaps(_c))
        return _loss("", connection.execute(query).one())

    def outages(self, connection: Connection) -> Outages:
        """Sums those inside the period apart from the few at its ends, since clipping is dear."""
        by: list[Key] = ["category", "namespace"]
        begun, ended = _c.began >= self.since, _c.ended <= self.until
        inside = _c.began > self.since, _c.ended < self.until
        count, recovered = func.count(), _c.outcome == Outcome.RECOVERED
        whole = self._grouped(by, count, count.filter(recovered), *_sums()).where(*inside)
        counts = count.filter(begun), count.filter(recovered, ended)
        cut = self._grouped(by, *counts, *_sums(self._clip), few=True)
        cut = cut.where(*self._overlaps(_c), ~and_(*inside))
        rows = connection.execute(union_all(whole, cut)).all()
        causes, spaces = (_merged(_loss(row[at], row[4:]) for row in rows) for at in (0, 1))
        failures = sum(row[2] for row in rows if row[0] not in (derived.PLANNED, derived.STOPPED))
        return Outages(causes, spaces, failures, sum(row[3] for row in rows))

    def costliest(self, connection: Connection, by: Key, limit: int) -> Costliest:
        """Ranks thousands by one sum, and takes the others only for those that are shown."""
        groups = self._grouped([by]).where(*self._overlaps(_c))
        # The fraction ranks jobs without accelerators by how long they stood still.
        rough = func.sum((_c.devices + 1e-9) * self._length(_c))
        ranks = dict(plain_rows(connection, groups.add_columns(rough)))
        ranks.pop("", None)
        shown = groups.where(_c[by].in_(["", *heapq.nlargest(limit, ranks, key=ranks.__getitem__)]))
        rows = connection.execute(shown.add_columns(*_sums(self._clip)))
        losses = {row[0]: _loss(row[0], row[1:]) for row in rows}
        unassigned = losses.pop("", None)
        return Costliest(_ranked(losses.values()), len(ranks) - len(losses), unassigned)

    def stopped(self, connection: Connection, by: Key) -> Sequence[Any]:
        """Returns `(key, outages, accelerator-seconds)`."""
        query = self._grouped([by], func.count(), func.sum(_c.devices * self._length(_c)))
        return plain_rows(connection, query.where(*self._overlaps(_c)))

    def slowed(self, connection: Connection, *by: Key) -> Sequence[Any]:
        """Returns `(*keys, accelerator-seconds)` of what slow nodes and links took."""
        own = self._own(_c.job, _c.namespace)
        query = select(*(_c[name] for name in by), _c.slowed * self._length(_c))
        where = ~_c.stopped_job, *self._overlaps(_c), _c.slowed.is_not(None), *own
        return plain_rows(connection, query.where(*where))

    def benched(self, connection: Connection, by: Literal["cause", "node"]) -> dict[str, float]:
        c = tables.benchings.c
        query = select(c[by], func.sum(c.devices * self._length(c))).where(*self._overlaps(c))
        return dict(plain_rows(connection, query.group_by(c[by])))

    def runs(self, connection: Connection) -> Sequence[Any]:
        """Returns `(job, namespace, name, seconds, accelerator-seconds)`."""
        c = tables.runs.c
        query = select(c.id, c.namespace, c.name, self._length(c), c.devices * self._length(c))
        where = *self._overlaps(c), *self._own(c.id, c.namespace)
        return plain_rows(connection, query.where(*where))

    def recovery_times(self, connection: Connection, *quantiles: float) -> list[float | None]:
        """Returns nearest-rank quantiles of the period's latest recoveries."""
        where = *self._stopped(few=True), *self._overlaps(_c), _c.ended <= self.until
        latest = select(_c.ended - _c.began).order_by(_c.ended.desc()).limit(MAX_RECOVERIES)
        # `IS TRUE` keeps the index by outcome out, and still lets Postgres guess how many match.
        latest = latest.where(*where, (_c.outcome == Outcome.RECOVERED).is_(True))
        lengths = sorted(length for (length,) in plain_rows(connection, latest))
        ranks = (math.ceil(quantile * len(lengths)) for quantile in quantiles)
        return [lengths[rank - 1] if rank else None for rank in ranks]
