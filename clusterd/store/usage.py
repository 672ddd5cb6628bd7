"""Keeps when each job held its devices, and when each node's were benched.

Both follow from the views as they are stored. They outlive their job's and node's own rows, so
that a report on last week also knows the jobs to which nothing happened.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Engine, Row, Select, Table, bindparam, select

from clusterd.bounds import clamp_count
from clusterd.core.model.faults import OPERATOR
from clusterd.core.model.nodes import NodePhase, NodeView
from clusterd.core.model.records import StoredJob
from clusterd.core.model.views import JobStatus
from clusterd.store import derived
from clusterd.store.database import translated_errors
from clusterd.store.tables import NOT_YET, benchings, runs, storable

_KEYS_AT_ONCE = 1000
# Built once, since a recovery's commit waits for them.
_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_BENCHED_NOW = select(benchings).where(benchings.c.node.in_(_KEYS), benchings.c.ended == NOT_YET)
_RUNS = select(runs).where(runs.c.id.in_(_KEYS)).order_by(runs.c.id, runs.c.ended)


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


def _latest(connection: Connection, query: Select[Any], keys: Collection[str]) -> dict[str, Any]:
    found, listed = dict[str, Any](), list(keys)
    for start in range(0, len(listed), _KEYS_AT_ONCE):
        rows = connection.execute(query, {"keys": listed[start : start + _KEYS_AT_ONCE]})
        found |= {row[0]: row for row in rows}
    return found


def _end(connection: Connection, table: Table, row: Row[Any], at: float) -> None:
    still_open = table.c[0] == row[0], table.c.ended == NOT_YET
    if at > row.began:
        connection.execute(table.update().where(*still_open).values(ended=at))
    else:
        connection.execute(table.delete().where(*still_open))


def note_nodes(connection: Connection, nodes: Mapping[str, NodeView | None], now: float) -> None:
    before = _latest(connection, _BENCHED_NOW, nodes)
    for name, view in nodes.items():
        old, new = before.get(storable(name)), benched(view) if view else None
        if (Benched(old.cause, old.devices) if old else None) == new:
            continue
        if old:
            _end(connection, benchings, old, now)
        if new:
            row = {"node": name, "began": now, "ended": NOT_YET, **new._asdict()}
            connection.execute(benchings.insert(), row)


def note_jobs(connection: Connection, jobs: Mapping[str, StoredJob], now: float) -> None:
    """A run has the most devices that it ever had, since an outage takes them for a while."""
    before = _latest(connection, _RUNS, jobs)
    for key, view in ((key, job.view) for key, job in jobs.items()):
        old, devices = before.get(storable(key)), clamp_count(view.devices)
        is_on = view.status in (JobStatus.RUNNING, JobStatus.RECOVERING)
        if old and old.ended == NOT_YET:
            if devices > old.devices:
                own = runs.c.id == key, runs.c.ended == NOT_YET
                connection.execute(runs.update().where(*own).values(devices=devices))
            if not is_on:
                _end(connection, runs, old, view.finished or now)
        elif view.started and (is_on or (view.finished and not old)):
            named = {"id": key, "namespace": view.spec.namespace, "name": view.spec.name}
            times = {"began": now if old else view.started, "ended": view.finished or NOT_YET}
            connection.execute(runs.insert(), {**named, **times, "devices": devices})


def forget(database: Engine, before: float) -> None:
    with translated_errors(database.url), database.begin() as connection:
        for table in (runs, benchings):
            connection.execute(table.delete().where(table.c.ended < before))
