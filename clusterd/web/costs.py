"""The cost of faults, as the API and the dashboard show it."""

import time
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.core.model.views import JobView
from clusterd.store import queries
from clusterd.store.costs import Loss, Outages
from clusterd.store.derived import MAX_DETECTION
from clusterd.times import moment
from clusterd.web import details, filters, models

WEEK = 7 * 86400
NOT_COUNTED = [
    "Steps that are trained again, back to the last checkpoint, unless the job reports them.",
    "Start-up and checkpoint loading after a rescheduled job's pods are running.",
    "Slower training on sub-healthy hardware, or with fewer ranks.",
    "Idle devices that are withheld, and time in the queue before a job first runs.",
    "The time until a fault is first noticed, unless its reporter dates it; "
    f"at most {MAX_DETECTION // 60} minutes of it count.",
]


class Cost(BaseModel):
    incidents: int
    accelerator_hours: float
    by_phase: models.Phases = Field(description="In accelerator-hours too.")


class NamedCost(Cost):
    name: str


class JobCost(NamedCost):
    job: str
    stopped_seconds: float
    effective_share: float | None = Field(
        description="The part of its time since it started, within the period, "
        "in which it was not stopped."
    )


class Recoveries(BaseModel):
    """Times from a fault until training resumed."""

    count: int
    median_seconds: float | None
    p95_seconds: float | None


class Costs(BaseModel):
    since: datetime
    until: datetime
    total: Cost
    recoveries: Recoveries
    by_job: list[JobCost]
    by_cause: list[NamedCost]
    by_node: list[NamedCost] = Field(
        description="Only outages with a fault on that node: a program's own crash is no node's."
    )
    not_counted: list[str]


class CostsQuery(filters.Period):
    job: filters.Name | None = Field(default=None, description="Its id, `namespace/name` or name.")
    limit: int = Field(
        20, ge=1, le=filters.MAX_PAGE, description="Of each list, which has the costliest first."
    )


def _cost(loss: Loss) -> Cost:
    detect, decide, repair = (round(s / 3600, 6) for s in (loss.detect, loss.decide, loss.repair))
    return Cost(
        incidents=loss.incidents,
        accelerator_hours=round(detect + decide + repair, 6),
        by_phase=models.Phases(detect=detect, decide=decide, repair=repair),
    )


def _job_cost(loss: Loss, view: JobView | None, period: Outages) -> JobCost:
    lived = 0.0
    if view and view.started:
        lived = min(view.finished or period.until, period.until) - max(view.started, period.since)
    return JobCost(
        **dict(_cost(loss)),
        job=loss.key,
        name=f"{view.spec.namespace}/{view.spec.name}" if view else loss.key,
        stopped_seconds=round(loss.seconds, 3),
        effective_share=round(max(0, 1 - loss.seconds / lived), 6) if lived > 0 else None,
    )


def total_cost(connection: Connection, since: float) -> Cost:
    return _cost(Outages(since, time.time()).total(connection))


def job_cost(connection: Connection, job: str) -> JobCost:
    """Returns a job's cost over its whole life."""
    period = Outages(0, time.time(), job)
    loss = period.total(connection)._replace(key=job)
    return _job_cost(loss, queries.jobs(id=job).first(connection), period)


def report(connection: Connection, asked: CostsQuery) -> Costs:
    now = time.time()
    until = now if asked.until is None else min(asked.until, now)
    since = until - WEEK if asked.since is None else min(asked.since, until)
    job = None if asked.job is None else details.stored_job(connection, asked.job).spec.id
    period = Outages(since, until, job)
    total, causes = period.by_cause(connection, asked.limit)
    jobs = [total._replace(key=job)] if job else period.costliest(connection, "job", asked.limit)
    views = queries.jobs_by_id(connection, {loss.key for loss in jobs})
    recovered, (median, p95) = period.recovery_times(connection, 0.5, 0.95)
    nodes = period.costliest(connection, "faulty_node", asked.limit)
    return Costs(
        since=moment(since),
        until=moment(until),
        total=_cost(total),
        recoveries=Recoveries(
            count=recovered,
            median_seconds=median and round(median, 3),
            p95_seconds=p95 and round(p95, 3),
        ),
        by_job=[_job_cost(loss, views.get(loss.key), period) for loss in jobs],
        by_cause=[NamedCost(**dict(_cost(loss)), name=loss.key) for loss in causes],
        by_node=[NamedCost(**dict(_cost(loss)), name=loss.key) for loss in nodes],
        not_counted=NOT_COUNTED,
    )
