"""The orders in which each list can be sorted. Names are in natural order, and the worst first."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Integer, case, func, select

from clusterd.core.model.faults import Health, Level
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.views import JobStatus
from clusterd.store import tables

Orders = dict[str, list[ColumnElement[Any]]]

_nodes, _jobs, _pods = tables.nodes.c, tables.jobs.c, tables.pods.c
_incidents, _faults = tables.incidents.c, tables.faults.c


def _ranked(column: ColumnElement[str], values: Iterable[str]) -> ColumnElement[int]:
    places = {str(value): place for place, value in enumerate(values)}
    return case(places, value=column, else_=len(places))


_HEALTH = Health.FAULTY, Health.DEGRADED, Health.UNKNOWN
_STATUS = dict.fromkeys((JobStatus.FAILED, JobStatus.RECOVERING, *JobStatus))
_NODE = select(_nodes.sort_key).where(_nodes.name == _pods.node).scalar_subquery()
_OUTCOME = dict.fromkeys((Outcome.OPEN, Outcome.FAILED, Outcome.UNKNOWN, *Outcome))

NODES: Orders = {
    "name": [],
    "health": [_ranked(_nodes.health, _HEALTH)],
    "devices": [_nodes.devices],
}
JOBS: Orders = {"created": [], "name": [_jobs.sort_key], "status": [_ranked(_jobs.status, _STATUS)]}
PODS: Orders = {"rank": [], "node": [func.coalesce(_NODE, _pods.node)]}
INCIDENTS: Orders = {
    "opened": [],
    "outcome": [_ranked(_incidents.outcome, _OUTCOME)],
    "job": [_incidents.sort_key],
    "action": [_incidents.action],
    "lasted": [_incidents.ended - _incidents.began],
}
FAULTS: Orders = {
    "opened": [],
    "node": [_faults.sort_key],
    "code": [func.length(_faults.code, type_=Integer), _faults.code],
    "level": [_ranked(_faults.level, reversed(Level))],
}
JOURNAL: Orders = {"time": []}
