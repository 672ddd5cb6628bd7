"""Queries each page's content. A page's function returns the values for its template."""

import math
import time
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Health, Level
from clusterd.core.model.incidents import Action, EntryKind, Outcome
from clusterd.core.model.slowdowns import HeatMap
from clusterd.core.model.views import JobStatus
from clusterd.store import queries, totals
from clusterd.times import DAY, HOUR, moment
from clusterd.web import details, filters, models, present, slowness, why
from clusterd.web.costs import CostsQuery, job_cost, report, total_cost
from clusterd.web.summary import summarise

ROWS = 50
SOME_ROWS = 10
MAX_CELLS = 512
_CHOICES = {
    "health": Health,
    "status": JobStatus,
    "outcome": Outcome,
    "action": Action,
    "level": [level.meaning for level in Level],
    "kind": EntryKind,
}
_SEARCHED: dict[str, Any] = {
    "nodes": filters.Nodes,
    "jobs": filters.Jobs,
    "incidents": filters.Incidents,
    "faults": filters.Faults,
    "pods": filters.Pods,
}
# The length of a bar of the chart, and how many there are.
_PERIODS = {"1h": (120, 30), "24h": (HOUR, 24), "7d": (6 * HOUR, 28), "30d": (DAY, 30)}

Values = dict[str, Any]


class OverviewQuery(filters.Parameters):
    period: Literal["1h", "24h", "7d", "30d"] = "24h"


class SearchQuery(filters.Parameters):
    q: filters.Name = ""


class Bar(NamedTuple):
    since: datetime
    until: datetime
    serious: int
    minor: int


def _bars(connection: Connection, period: str) -> list[Bar]:
    step, steps = _PERIODS[period]
    since = (time.time() // step + 1 - steps) * step
    return [
        Bar(moment(since + number * step), moment(since + (number + 1) * step), *counts)
        for number, counts in enumerate(totals.new_faults(connection, since, step, steps))
    ]


def overview(connection: Connection, asked: OverviewQuery, server: models.ServerState) -> Values:
    summary = summarise(connection, server)
    size = sum(summary.nodes.values())
    per_cell = 2 ** math.ceil(math.log2(max(size / MAX_CELLS, 1)))
    under_way = filters.Incidents(outcome=Outcome.OPEN).page(connection, SOME_ROWS).items
    return {
        "summary": summary,
        "size": size,
        "per_cell": per_cell,
        "cells": totals.fleet_in_groups(connection, per_cell),
        "period": asked.period,
        "periods": _PERIODS,
        "bars": _bars(connection, asked.period),
        "lost": total_cost(connection, time.time() - DAY),
        "stopped": [one for one in under_way if one.job and not one.needs_person],
        "latest": filters.Incidents().page(connection, SOME_ROWS),
    }


def listing(connection: Connection, asked: Any) -> Values:
    page = asked.page(connection, asked.limit, asked.cursor)
    ids = {item.job for item in page.items if isinstance(item, models.Entry) and item.job}
    jobs = queries.jobs_by_id(connection, ids) if ids else {}
    names = {key: f"{view.spec.namespace}/{view.spec.name}" for key, view in jobs.items()}
    return {
        "page": page,
        "choices": _CHOICES,
        "job_names": names,
        "orders": asked.orders,
        "known": type(asked).model_fields,
    }


def node(connection: Connection, name: str) -> Values:
    return {
        "node": details.node(connection, name),
        "past": filters.Faults.model_construct(node=name, open=False).page(connection, SOME_ROWS),
        "incidents": filters.Incidents.model_construct(node=name).page(connection, SOME_ROWS),
    }


def job(connection: Connection, name: str, mode: Rescheduling, heat: HeatMap | None) -> Values:
    found = details.job(connection, name, mode)
    incidents = filters.Incidents.model_construct(job=found.id).page(connection, SOME_ROWS)
    stop = queries.incidents(job=found.id, slowdowns=False).first(connection)
    latest = stop and details.incident(connection, stop.id)
    return {
        "job": found,
        "cost": job_cost(connection, found.id),
        "incidents": incidents,
        "touching": [
            present.incident(one)
            for one in queries.incidents_touching(found.id).page(connection, SOME_ROWS).items
        ],
        "latest": latest,
        "slowdowns": [(each, list(slowness.sentences(each))) for each in found.slowdowns],
        "heat": heat and slowness.picture(heat),
        "blame": why.blame(latest) if latest else "",
    }


def incident(connection: Connection, number: int) -> Values:
    found = details.incident(connection, number)
    return {"incident": found, "blame": why.blame(found) if found.job else ""}


def costs(connection: Connection, asked: CostsQuery) -> Values:
    return {"costs": report(connection, asked)}


def search(connection: Connection, asked: SearchQuery) -> Values:
    """Shows every kind of match, or leads to the one thing that has exactly this name."""
    text = " ".join(asked.q.split())
    pages = {
        name: kind(search=text).page(connection, SOME_ROWS) for name, kind in _SEARCHED.items()
    }
    found = {name: page for name, page in pages.items() if page.items and text}
    matches = [(name, item) for name, page in found.items() for item in page.items]
    exact = None
    match matches:
        case [("nodes", models.Node(name=name))] if name.lower() == text.lower():
            exact = "nodes", name
        case [("incidents", models.Incident(id=number))] if str(number) == text.lstrip("#"):
            exact = "incidents", str(number)
        case [] if job := queries.jobs(id=text).first(connection):
            exact = "jobs", job.spec.id
    return {"text": text, "exact": exact, "found": found}
