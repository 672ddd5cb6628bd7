"""Ranks nodes by their faults, their repairs, and the jobs that began to fail on them."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from clusterd.core.model.faults import OPERATOR, Level
from clusterd.core.model.incidents import Incident
from clusterd.core.model.nodes import NodeRecord
from clusterd.core.model.repairs import Repair
from clusterd.store import derived, tables

MAX_JOBS = 5000
SIGNIFICANCE = 0.01
# How an incident's cause ends if its pod did not fail, but was taken away.
_TAKEN_AWAY = (" was evicted", " was preempted", " was deleted", " was told to stop")


class Lemon(NamedTuple):
    node: str
    faults: int
    repairs: int
    failed_jobs: int
    expected_jobs: float
    p_value: float  # that chance gives some node of the fleet as many failed jobs

    @property
    def beyond_chance(self) -> bool:
        return self.p_value < SIGNIFICANCE


class Failure(NamedTuple):
    node: str
    opened: float
    closed: float


def failures(connection: Connection, since: float, until: float = tables.NOT_YET) -> list[Failure]:
    """Faults that overlap count once, since one breakdown often raises several."""
    c, found = tables.faults.c, list[Failure]()
    lasting = [level.value for level in Level if level.withholds and not level.is_transient]
    query = select(c.node, c.opened, func.coalesce(c.closed, tables.NOT_YET)).where(
        c.closed.is_(None) | (c.closed >= since),
        c.opened < until,
        c.level.in_(lasting),
        ~c.span.contains(f'"source":"{OPERATOR}"'),
    )
    for one in sorted(map(Failure._make, connection.execute(query))):
        if found and found[-1].node == one.node and one.opened <= found[-1].closed:
            found[-1] = found[-1]._replace(closed=max(one.closed, found[-1].closed))
        else:
            found.append(one)
    return found


def _repairs(connection: Connection, since: float) -> Counter[str]:
    def counts(repair: Repair | None) -> bool:
        return bool(repair and repair.began >= since and repair.steps and not repair.request)

    c, found = tables.node_memories.c, Counter[str]()
    for name, text in connection.execute(
        select(c.name, c.memory).where(c.memory.contains("steps"))
    ):
        record = msgspec.json.decode(text, type=NodeRecord)
        found[name] = sum(map(counts, (*record.repairs, record.repair)))
    return +found


def _failed_jobs(connection: Connection, since: float) -> Counter[str]:
    """Each name of a job counts once, where its first failure began, however often it failed."""
    c = tables.incidents.c
    # A node that only a log blames has no fault on record.
    no_fault = (c.faulty_node == "") | c.category.in_(derived.CAUSES_IN_A_NODE)
    unexplained = c.opened >= since, c.stopped_job, c.node > "", no_fault
    crashed = (~c.incident.contains(f'{words}"') for words in _TAKEN_AWAY)
    first = func.min(c.id)
    firsts = select(first).where(*unexplained, *crashed).group_by(c.job)
    latest = firsts.order_by(first.desc()).limit(MAX_JOBS)
    nodes: dict[str, str] = {}
    for text in connection.scalars(select(c.incident).where(c.id.in_(latest)).order_by(c.id)):
        incident = msgspec.json.decode(text, type=Incident)
        if not any(one.blames == "user" for one in incident.diagnoses):
            nodes.setdefault(incident.job_name, incident.node)
    return Counter(nodes.values())


def p_value(count: int, jobs: int, fleet: int) -> float:
    """The binomial tail for one node, times the number of nodes that could have stood out."""
    if count * fleet <= jobs or fleet < 2:
        return 1

    def chance(k: int) -> float:
        ways = math.lgamma(jobs + 1) - math.lgamma(k + 1) - math.lgamma(jobs - k + 1)
        return math.exp(ways - k * math.log(fleet) + (jobs - k) * math.log1p(-1 / fleet))

    return min(1, fleet * sum(map(chance, range(count, jobs + 1))))


def ranked(connection: Connection, since: float) -> list[Lemon]:
    """Returns the present nodes that have anything against them, the worst first."""
    c = tables.nodes.c
    devices = {row.name: row.devices for row in connection.execute(select(c.name, c.devices))}
    faults = Counter(one.node for one in failures(connection, since) if one.opened >= since)
    repairs, failed = _repairs(connection, since), _failed_jobs(connection, since)
    # Nodes without accelerators run no job, and would make all the others look unlucky.
    fleet = len({name for name, count in devices.items() if count} | failed.keys())
    jobs = failed.total()
    chances = {count: p_value(count, jobs, fleet) for count in {0, *failed.values()}}
    expected = jobs / max(fleet, 1)
    lemons = [
        Lemon(name, faults[name], repairs[name], failed[name], expected, chances[failed[name]])
        for name in sorted(devices)
    ]
    return sorted(
        (one for one in lemons if one.faults or one.repairs or one.beyond_chance),
        key=lambda one: (not one.beyond_chance, -one.faults - one.repairs, one.p_value),
    )
