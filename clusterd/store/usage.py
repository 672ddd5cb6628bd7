"""Keeps when each job held its devices, and when each node's were benched.

Both follow from the views as they are stored. They outlive their job's and node's own rows, so
that a report on last week also knows the jobs to which nothing happened.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, Engine, Table, bindparam, select

from clusterd.bounds import clamp_count
from clusterd.core.model.faults import OPERATOR
from clusterd.core.model.nodes import NodePhase, NodeView
from clusterd.core.model.records import StoredJob
from clusterd.core.model.views import JobStatus
from clusterd.store import derived
from clusterd.store.database import translated_errors
from clusterd.store.rows import Row
from clusterd.store.tables import NOT_YET, benchings, runs, storable

_KEYS_AT_ONCE = 1000


class Benched(NamedTuple):
    cause: str
    devices: int


def benched(node: NodeView) -> Benched | None:
    """Counts the idle devices that the server keeps from new pods."""
    if node.unenforced:
        return None
    kept = node.withheld_devices
    if not node.takes_pods:
        kept |= {device.id for device in node.devices}
    if not (idle := len(kept - node.in_use)):
        return None
    faults = [f.fault for f in node.faults if f.fault.level.withholds]
    if faults:
        worst = max(faults, key=lambda fault: (bool(fault.code), fault.level.severity))
        return Benched(derived.fault_category(worst), idle)
    if node.lifecycle.planned or any(f.source == OPERATOR for f in node.findings):
        return Benched(derived.PLANNED, idle)
    return Benched("probation" if node.lifecycle.phase is NodePhase.PROBATION else "repair", idle)


class _Spans:
    """The rows of a table that have not ended, by key."""

    def __init__(self, connection: Connection, table: Table) -> None:
        rows = connection.execute(select(table).where(table.c.ended == NOT_YET))
        self.open: dict[str, Row] = {row[0]: row._asdict() for row in rows}
        # Built once, since a recovery's commit waits for them.
        own = table.c[0] == bindparam("key"), table.c.ended == NOT_YET
        self._delete, self._insert = table.delete().where(*own), table.insert()

    def write(self, connection: Connection, changed: Mapping[str, list[Row]]) -> None:
        """Puts each key's rows in the place of its open one."""
        gone = [{"key": key} for key in changed if key in self.open]
        added = [row for rows in changed.values() for row in rows]
        for statement, rows in ((self._delete, gone), (self._insert, added)):
            if rows:
                connection.execute(statement, rows)
        for key, rows in changed.items():
            self.open.pop(key, None)
            if rows and rows[-1]["ended"] == NOT_YET:
                self.open[key] = rows[-1]


def _ended(row: Row | None, at: float) -> list[Row]:
    return [row | {"ended": at}] if row and at > row["began"] else []


def _have_run(connection: Connection, jobs: list[str]) -> set[str]:
    found = set[str]()
    for start in range(0, len(jobs), _KEYS_AT_ONCE):
        some = runs.c.id.in_(jobs[start : start + _KEYS_AT_ONCE])
        found.update(connection.scalars(select(runs.c.id).where(some)))
    return found


class Usage:
    """Remembers what is open, so that a recovery's commit reads nothing.

    It is true only while its transactions are committed, and no other server writes.
    """

    def __init__(self, connection: Connection) -> None:
        self._runs, self._benchings = _Spans(connection, runs), _Spans(connection, benchings)

    def note_nodes(
        self, connection: Connection, nodes: Mapping[str, NodeView | None], now: float
    ) -> None:
        changed = {}
        for name, view in zip(map(storable, nodes), nodes.values(), strict=True):
            old, new = self._benchings.open.get(name), benched(view) if view else None
            if (old and Benched(old["cause"], old["devices"])) != new:
                changed[name] = _ended(old, now)
                if new:
                    times = {"began": now, "ended": NOT_YET}
                    changed[name].append({"node": name, **new._asdict(), **times})
        self._benchings.write(connection, changed)

    def note_jobs(self, connection: Connection, jobs: Mapping[str, StoredJob], now: float) -> None:
        """A run has the most devices that it ever had, since an outage takes them for a while."""
        changed, begun = {}, {}
        for key, view in ((storable(key), job.view) for key, job in jobs.items()):
            is_on = view.status in (JobStatus.RUNNING, JobStatus.RECOVERING)
            devices = clamp_count(view.devices)
            if old := self._runs.open.get(key):
                run = old | {"devices": max(devices, old["devices"])}
                if not is_on or run != old:
                    changed[key] = [run] if is_on else _ended(run, view.finished or now)
            elif view.started and (is_on or view.finished):
                named = {"id": key, "namespace": view.spec.namespace, "name": view.spec.name}
                times = {"began": view.started, "ended": view.finished or NOT_YET}
                begun[key] = is_on, {**named, **times, "devices": devices}
        earlier = _have_run(connection, list(begun))
        for key, (is_on, run) in begun.items():
            if key not in earlier:
                changed[key] = [run]
            elif is_on:
                changed[key] = [run | {"began": now}]
        self._runs.write(connection, changed)


def forget(database: Engine, before: float) -> None:
    with translated_errors(database.url), database.begin() as connection:
        for table in (runs, benchings):
            connection.execute(table.delete().where(table.c.ended < before))
