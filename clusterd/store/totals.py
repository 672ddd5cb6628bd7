"""Counts for the overview and the report. The database does the adding where it can."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, literal, select, union_all

from clusterd.core.model.faults import Health, Level
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.spares import SpareState
from clusterd.core.model.views import JobStatus
from clusterd.store import tables
from clusterd.store.queries import retained, unindexed
from clusterd.store.reading import plain_rows


class Fleet(NamedTuple):
    by_health: dict[Health, int]
    withheld: int
    unenforced: int  # of those
    needing_person: int
    devices: int

    @property
    def size(self) -> int:
        return sum(self.by_health.values())


class Group(NamedTuple):
    """A range of nodes, by name."""

    first: str
    last: str
    by_health: dict[str, int]
    withheld: int
    unenforced: int  # of those


def _how_many(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def fleet(connection: Connection) -> Fleet:
    c = tables.nodes.c
    conditions = (
        *(c.health == health for health in Health),
        c.withheld,
        c.unenforced,
        c.needs_person,
    )
    query = select(*map(_how_many, conditions), func.coalesce(func.sum(c.devices), 0))
    *counts, withheld, unenforced, waiting, devices = connection.execute(query).one()
    return Fleet(dict(zip(Health, counts, strict=True)), withheld, unenforced, waiting, devices)


def fleet_in_groups(connection: Connection, size: int) -> list[Group]:
    c, groups, states = tables.nodes.c, [], [health.value for health in Health]
    query = select(c.name, c.health, c.withheld, c.unenforced).order_by(c.sort_key, c.name)
    rows = plain_rows(connection, query)
    for start in range(0, len(rows), size):
        names, healths, withheld, unenforced = zip(*rows[start : start + size], strict=True)
        by_health = {state: healths.count(state) for state in states}
        groups.append(Group(names[0], names[-1], by_health, sum(withheld), sum(unenforced)))
    return groups


def nodes_with_devices(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(tables.nodes.c.devices > 0)) or 0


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


def changes(
    connection: Connection, since: float, until: float, limit: int
) -> tuple[int, list[Any]]:
    """Counts the orders and starts, and returns the latest as `(at, kind, text, node)`."""
    line, start = tables.journal.c, tables.starts.c
    orders = select(line.at, literal("order").label("kind"), line.text, line.node).where(
        line.kind == EntryKind.OPERATOR, line.at >= since, line.at < until
    )
    starts = select(start.at, literal("start"), start.text, literal(""))
    both = union_all(orders, starts.where(start.at >= since, start.at < until)).subquery()
    count = connection.scalar(select(func.count()).select_from(both)) or 0
    return count, list(connection.execute(select(both).order_by(both.c.at.desc()).limit(limit)))


def first_record(connection: Connection) -> float | None:
    """Returns from when on the database knows of anything."""
    columns = tables.starts.c.at, tables.journal.c.at, tables.faults.c.opened
    firsts = (connection.scalar(select(func.min(column))) for column in columns)
    return min((first for first in firsts if first is not None), default=None)
