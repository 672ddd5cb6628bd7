"""Counts for the overview. The database does the adding, so Python's share stays small."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Integer, bindparam, case, func, null, select

from clusterd.core.model.faults import Health, Level
from clusterd.core.model.spares import SpareState
from clusterd.core.model.views import JobStatus
from clusterd.store import tables
from clusterd.store.queries import retained, unindexed


class Nodes(NamedTuple):
    """Counts for a range of nodes, by name."""

    first: str
    last: str
    by_health: dict[Health, int]
    withheld: int
    unenforced: int  # of those
    needing_person: int
    devices: int

    @property
    def size(self) -> int:
        return sum(self.by_health.values())


def _how_many(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def _node_sums(c: Any) -> list[ColumnElement[Any]]:
    return [
        _how_many(c.withheld),
        _how_many(c.unenforced),
        _how_many(c.needs_person),
        func.sum(c.devices),
        *(_how_many(c.health == health) for health in Health),
    ]


def _nodes(row: Any) -> Nodes:
    first, last, withheld, unenforced, waiting, devices, *counts = row
    by_health = dict(zip(Health, counts, strict=True))
    return Nodes(first or "", last or "", by_health, withheld, unenforced, waiting, devices or 0)


def fleet(connection: Connection) -> Nodes:
    return _nodes(connection.execute(select(null(), null(), *_node_sums(tables.nodes.c))).one())


def fleet_in_groups(connection: Connection, size: int) -> list[Nodes]:
    c = tables.nodes.c
    place = func.row_number(type_=Integer).over(order_by=(c.sort_key, c.name)) - 1
    total = select(func.count()).select_from(tables.nodes).scalar_subquery()
    brief = c.name, c.health, c.withheld, c.unenforced, c.needs_person, c.devices
    rows = select(*brief, place.label("place"), (place // size).label("number")).subquery().c
    ends = rows.place % size == 0, (rows.place % size == size - 1) | (rows.place == total - 1)
    names = (func.max(case((is_end, rows.name))) for is_end in ends)
    query = select(*names, *_node_sums(rows)).group_by(rows.number).order_by(rows.number)
    return [_nodes(row) for row in connection.execute(query)]


def in_planned_work(connection: Connection) -> dict[Health, int]:
    c = tables.nodes.c
    counts = (_how_many(c.health == health) for health in Health)
    row = connection.execute(select(*counts).where(c.planned_work)).one()
    return dict(zip(Health, row, strict=True))


def in_repair(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(tables.nodes.c.in_repair)) or 0


def unseen(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(tables.nodes.c.unseen)) or 0


def spares(connection: Connection) -> dict[SpareState, int]:
    state = tables.nodes.c.spare
    rows = connection.execute(select(state, func.count()).where(state > "").group_by(state))
    return dict.fromkeys(SpareState, 0) | {SpareState(name): count for name, count in rows}


def would_replace(connection: Connection, since: float) -> tuple[int, int]:
    """Counts the jobs and pods that would have been replaced, in outages that lasted till then."""
    c = tables.incidents.c
    sums = select(func.count(c.job.distinct()), func.sum(c.would_replace))
    jobs, pods = connection.execute(sums.where(c.would_replace > 0, c.ended >= since)).one()
    return jobs, pods or 0


def jobs_by_status(connection: Connection) -> dict[JobStatus, int]:
    status = unindexed(tables.jobs.c.status)
    rows = connection.execute(
        select(status, func.count()).where(*retained(connection)).group_by(status)
    )
    return dict.fromkeys(JobStatus, 0) | {JobStatus(name): count for name, count in rows}


def oldest_outage(connection: Connection) -> float | None:
    """Returns when the longest of the open outages began."""
    c = tables.incidents.c
    stopped = case((c.began > c.opened, c.began), else_=c.opened)  # the former in a hot switch
    query = select(func.min(stopped)).where(c.stopped_job, c.ended >= tables.NOT_YET)
    opened: float | None = connection.scalar(query)
    return opened


def new_faults(
    connection: Connection, since: float, step: float, steps: int
) -> list[tuple[int, int]]:
    """Counts the faults that opened in each step of time: those that withhold, and the others."""
    c = tables.faults.c
    serious = _how_many(c.level.in_([level.value for level in Level if level.withholds]))
    # One range of the index for each step: grouping would sort them all.
    in_step = c.opened >= bindparam("since"), c.opened < bindparam("until")
    query = select(serious, func.count()).where(*in_step)
    bounds = ({"since": since + n * step, "until": since + (n + 1) * step} for n in range(steps))
    rows = (connection.execute(query, bound).one() for bound in bounds)
    return [(count, total - count) for count, total in rows]
