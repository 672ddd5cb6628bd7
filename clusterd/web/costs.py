"""The cost of faults, as the API and the dashboard show it."""

import time
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.core.model.views import JobView
from clusterd.store import queries
from clusterd.store.costs import Loss, Period, added
from clusterd.store.derived import MAX_DETECTION
from clusterd.times import DAY, moment
from clusterd.web import causes, details, filters, models
from clusterd.web.words import count

WEEK = 7 * DAY
NO_NODE = "No node's fault"
NOT_COUNTED = [
    "Steps that are trained again, back to the last checkpoint, unless the job reports them.",
    "Start-up and checkpoint loading after a rescheduled job's pods are running.",
    "Slow nodes and benched devices, which the report adds.",
    "Training with fewer ranks, and time in the queue.",
    "The time until a fault is first noticed, unless its reporter dates it; "
    f"at most {MAX_DETECTION // 60} minutes of it count.",
]


class Cost(BaseModel):
    incidents: int
    accelerator_hours: float
    by_phase: models.Phases = Field(description="In accelerator-hours too.")


class NamedCost(Cost):
    name: str


class CauseCost(NamedCost):
    label: str = Field(description="What people call it, such as `Xid 79`.")
    meaning: str | None = Field(description="If its name does not say it.")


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


class Rest(BaseModel):
    """The rows that make each list add up to the total."""

    by_job: list[NamedCost]
    by_namespace: list[NamedCost]
    by_cause: list[NamedCost]
    by_node: list[NamedCost]


class Costs(BaseModel):
    since: datetime
    until: datetime
    total: Cost
    slowed_hours: float = Field(description="Lost to slow nodes and links, beside the total.")
    recoveries: Recoveries
    by_job: list[JobCost]
    by_namespace: list[NamedCost]
    by_cause: list[CauseCost]
    by_node: list[NamedCost] = Field(
        description="Only outages with a fault on that node: a program's own crash is no node's."
    )
    rest: Rest
    not_counted: list[str]


class CostsQuery(filters.Period):
    job: filters.Name | None = Field(default=None, description="Its id, `namespace/name` or name.")
    namespace: filters.Name | None = None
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


def _job_cost(loss: Loss, view: JobView | None, period: Period) -> JobCost:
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
    return _cost(Period(since, time.time()).total(connection))


def job_cost(connection: Connection, job: str) -> JobCost:
    """Returns a job's cost over its whole life."""
    period = Period(0, time.time(), job)
    loss = period.total(connection)._replace(key=job)
    return _job_cost(loss, queries.jobs(id=job).first(connection), period)


def others(number: int, noun: str) -> str:
    return count(number, f"other {noun}")


def period_of(connection: Connection, asked: CostsQuery) -> Period:
    now = time.time()
    until = now if asked.until is None else min(asked.until, now)
    since = until - WEEK if asked.since is None else min(asked.since, until)
    job = None if asked.job is None else details.stored_job(connection, asked.job).spec.id
    return Period(since, until, job, asked.namespace)


def recoveries(connection: Connection, period: Period, recovered: int) -> Recoveries:
    median, p95 = period.recovery_times(connection, 0.5, 0.95)
    return Recoveries(
        count=recovered,
        median_seconds=median and round(median, 3),
        p95_seconds=p95 and round(p95, 3),
    )


def _named(loss: Loss) -> NamedCost:
    return NamedCost(**dict(_cost(loss)), name=loss.key)


def report(connection: Connection, asked: CostsQuery) -> Costs:
    period, limit = period_of(connection, asked), asked.limit
    of_causes, spaces, _, recovered = period.outages(connection)
    total = added(of_causes)
    jobs, other_jobs, _ = period.costliest(connection, "job", limit)
    nodes, other_nodes, of_no_node = period.costliest(connection, "faulty_node", limit)
    jobs = [total._replace(key=period.job)] if period.job else jobs
    no_node = [of_no_node._replace(key=NO_NODE)] if of_no_node else []
    views = queries.jobs_by_id(connection, {loss.key for loss in jobs})

    def rest(shown: list[Loss], number: int, noun: str) -> list[NamedCost]:
        left = total.less(added(shown))._replace(key=others(number, noun))
        return [_named(left)] if number > 0 else []

    return Costs(
        since=moment(period.since),
        until=moment(period.until),
        total=_cost(total),
        slowed_hours=round(sum(seconds for (seconds,) in period.slowed(connection)) / 3600, 6),
        recoveries=recoveries(connection, period, recovered),
        by_job=[_job_cost(loss, views.get(loss.key), period) for loss in jobs],
        by_namespace=list(map(_named, spaces[:limit])),
        by_cause=[
            CauseCost(**dict(_named(loss)), **causes.words(loss.key)._asdict())
            for loss in of_causes[:limit]
        ],
        by_node=list(map(_named, nodes)),
        rest=Rest(
            by_job=rest(jobs, other_jobs, "job"),
            by_namespace=rest(spaces[:limit], len(spaces) - limit, "namespace"),
            by_cause=rest(of_causes[:limit], len(of_causes) - limit, "cause"),
            by_node=[*rest(nodes + no_node, other_nodes, "node"), *map(_named, no_node)],
        ),
        not_counted=NOT_COUNTED,
    )
