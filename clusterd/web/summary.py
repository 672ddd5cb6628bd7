"""Summarises the cluster: what needs a person, and the counts."""

import time
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.access import refusals
from clusterd.core.model.faults import Health
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.spares import SpareState
from clusterd.core.model.views import JobStatus
from clusterd.store import queries, totals
from clusterd.times import moment
from clusterd.web import models, present, protection
from clusterd.web.words import count

LISTED = 10
MAX_COUNTED = 1_000_000
# Of the nodes. A few silent agents are routine in a large fleet, and should wake nobody.
BLIND_SHARE = 0.1


class Problem(BaseModel):
    """An object or file that the server cannot read."""

    subject: str
    cause: str
    since: datetime


class Attention(BaseModel):
    """What waits for a person. Each list has at most ten."""

    incident_count: int
    incidents: list[models.Incident]
    node_count: int
    nodes: list[models.Node] = Field(description="Without those whose own incident waits.")
    blind: str | None = Field(description="What the server cannot see, if that needs a person.")


class Summary(BaseModel):
    at: datetime
    headline: str
    needs_person: bool
    attention: Attention
    server: models.ServerState
    pause: models.StandingOrder | None
    nodes: dict[Health, int]
    nodes_withheld: int = Field(description="With those that only would be: `would_have.nodes`.")
    nodes_unseen: int = Field(description="They take work, but their faults would go unnoticed.")
    nodes_in_planned_work: dict[Health, int]
    nodes_in_repair: int
    spares: dict[SpareState, int]
    would_have: protection.WouldHave
    device_count: int
    jobs: dict[JobStatus, int]
    slowdowns: list[models.Incident] = Field(description="The open ones; at most ten.")
    open_incidents: int
    open_faults: int
    problem_count: int
    problems: list[Problem]


def _blind(server: models.ServerState, unseen: int, size: int) -> str | None:
    if server.platform_lost:
        return "the server has lost touch with its platform"
    if unseen > BLIND_SHARE * size:
        return f"the server cannot see {unseen:,} of {count(size, 'node')}"
    return None


def _headline(summary: Summary) -> str:
    incidents, nodes = summary.attention.incident_count, summary.attention.node_count
    blind, size = summary.attention.blind, sum(summary.nodes.values())
    if summary.server.status == "database-lost":
        return "The database cannot be used"
    if incidents or nodes:
        waiting = [count(n, noun) for n, noun in ((incidents, "incident"), (nodes, "node")) if n]
        text = f"{' and '.join(waiting)} need{'s' * (incidents + nodes == 1)} a person"
        return f"{text}, and {blind}" if blind else text
    if blind:
        return blind.capitalize()
    if summary.server.status == "loading":
        return "The server is loading the cluster"
    if recovering := summary.jobs[JobStatus.RECOVERING]:
        return f"{count(recovering, 'job')} recovering; nothing needs a person yet"
    if summary.slowdowns:
        jobs = {each.job for each in summary.slowdowns}
        return f"{'A job is' if len(jobs) == 1 else 'Jobs are'} slowed; nothing needs a person"
    if unseen := summary.nodes_unseen:
        return f"Nothing needs a person, but the server cannot see {count(unseen, 'node')}"
    if size and summary.nodes[Health.UNKNOWN] == size:
        return "Nothing needs a person, but no node's health is known"
    return "Nothing needs a person" if size else "No node has reported yet"


def summarise(connection: Connection, server: models.ServerState) -> Summary:
    now, fleet = time.time(), totals.fleet(connection)
    incidents, problems = queries.incidents(needs_person=True), queries.problems()
    nodes = queries.nodes_waiting_without_incident()
    node_count = nodes.count(connection, MAX_COUNTED) if fleet.needing_person else 0
    unseen = totals.unseen(connection)
    attention = Attention(
        blind=_blind(server, unseen, fleet.size),
        incident_count=incidents.count(connection, MAX_COUNTED),
        incidents=[present.incident(one) for one in incidents.page(connection, LISTED).items],
        node_count=node_count,
        nodes=[present.node(one) for one in nodes.page(connection, LISTED).items]
        if node_count
        else [],
    )
    pause = queries.pause(connection, now)
    # Any stranger can cause a refusal, so those few come last.
    first_problems = problems.page(connection, 2 * LISTED).items
    first_problems.sort(key=lambda one: one.subject.startswith(refusals.PREFIX))
    made = Summary(
        at=moment(now),
        headline="",
        needs_person=bool(
            attention.incidents
            or attention.nodes
            or attention.blind
            or server.status == "database-lost"
        ),
        attention=attention,
        server=server,
        pause=present.operator_order(pause) if pause else None,
        nodes=fleet.by_health,
        nodes_unseen=unseen,
        nodes_withheld=fleet.withheld,
        nodes_in_planned_work=totals.in_planned_work(connection),
        nodes_in_repair=totals.in_repair(connection),
        spares=totals.spares(connection),
        would_have=protection.would_have(connection, server, fleet.unenforced, now),
        device_count=fleet.devices,
        jobs=totals.jobs_by_status(connection),
        slowdowns=[
            present.incident(one) for one in queries.open_slowdowns().page(connection, LISTED).items
        ],
        open_incidents=queries.incidents(outcome=Outcome.OPEN).count(connection, MAX_COUNTED),
        open_faults=queries.faults(open=True).count(connection, MAX_COUNTED),
        problem_count=problems.count(connection, MAX_COUNTED),
        problems=[
            Problem(subject=one.subject, cause=one.cause, since=moment(one.since))
            for one in first_problems[:LISTED]
        ],
    )
    made.headline = _headline(made)
    return made
