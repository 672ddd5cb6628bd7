"""One node, job or incident, with all that belongs to it."""

from typing import TypeVar

from sqlalchemy import Connection

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.incidents import Incident
from clusterd.core.model.views import JobView
from clusterd.store import queries
from clusterd.web import filters, models, present
from clusterd.web.errors import ApiError, Code

T = TypeVar("T")

PODS_SHOWN = 256
TIMELINE_ENDS = 200


def _found(thing: T | None, what: str) -> T:
    if thing is None:
        raise ApiError(Code.NOT_FOUND, f"there is no {what}")
    return thing


def node(connection: Connection, name: str) -> models.NodeDetail:
    view = _found(queries.nodes(name=name).first(connection), f"node {name!r}")
    pods = queries.pods(node=name).page(connection, PODS_SHOWN).items
    case = queries.incidents(id=view.incident).first(connection) if view.incident else None
    jobs = queries.jobs_on(connection, [name])[name]
    return present.node_detail(view, present.pod_list(connection, pods), jobs, case)


def stored_job(connection: Connection, name: str) -> JobView:
    view = _found(queries.find_job(connection, name), f"job {name!r}")
    if not queries.is_shown(connection, view.spec.id):
        raise ApiError(Code.NOT_FOUND, f"job {name!r} is past retention; see `clusterd history`")
    return view


def job(connection: Connection, name: str, mode: Rescheduling) -> models.JobDetail:
    view = stored_job(connection, name)
    pods = filters.Pods.model_construct(job=view.spec.id).page(connection, PODS_SHOWN)
    return present.job_detail(view, pods, mode)


def stored_incident(connection: Connection, number: int) -> Incident:
    return _found(queries.incidents(id=number).first(connection), f"incident {number}")


def incident(connection: Connection, number: int) -> models.IncidentDetail:
    case = stored_incident(connection, number)
    lines = queries.journal(incident=number, oldest_first=True).page(connection, 2 * TIMELINE_ENDS)
    timeline = lines.items
    if lines.next:
        last = queries.journal(incident=number).page(connection, TIMELINE_ENDS).items
        timeline[TIMELINE_ENDS:] = reversed(last)
    return present.incident_detail(case, timeline, lines.next is None)
