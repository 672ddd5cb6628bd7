"""Ranks nodes by their faults, their repairs, and the jobs that began to fail on them."""

import heapq
import math
from collections import Counter
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from clusterd.core.model.incidents import Incident
from clusterd.core.model.nodes import NodeRecord
from clusterd.core.model.repairs import Repair
from clusterd.store import derived, tables
from clusterd.store.queries import unindexed
from clusterd.store.reading import plain_rows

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


class Breakdowns(NamedTuple):
    """Of a period. Faults that overlap count once, since one breakdown often raises several."""

    begun: dict[str, int]  # by node, as is the next
    seconds: dict[str, float]
    mended: list[float]  # the whole length of each that ended


def breakdowns(connection: Connection, since: float, until: float = tables.NOT_YET) -> Breakdowns:
    c, found = tables.faults.c, Breakdowns({}, {}, [])
    ended = func.coalesce(c.closed, tables.NOT_YET)
    query = select(c.node, c.opened, ended).where(c.breakdown, ended >= since, c.opened < until)
    rows = plain_rows(connection, query.order_by(c.node, c.opened))
    # One plain loop, since there are tens of thousands. A last row of no node ends it.
    begun, seconds, mended = found
    node, began, end, count, faulty = None, 0.0, 0.0, 0, 0.0
    for name, opened, closed in (*rows, (None, 0.0, 0.0)):
        if name == node and opened <= end:
            end = max(end, closed)
            continue
        if node is not None:
            count += began >= since
            faulty += (end if end < until else until) - (began if began > since else since)
            if end <= until:
                mended.append(end - began)
            if name != node:
                begun[node], seconds[node], count, faulty = count, faulty, 0, 0.0
        node, began, end = name, opened, closed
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
    # Written so that SQLite takes the indexes that lead to those few.
    unexplained = (
        no_fault,
        c.opened + 0 >= since,
        c.stopped_job.is_not(False),
        unindexed(c.node) > "",
    )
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


def ranked(connection: Connection, since: float, limit: int) -> tuple[int, list[Lemon]]:
    """Counts the present nodes that have anything against them, and returns the worst."""
    c = tables.nodes.c
    devices = dict(plain_rows(connection, select(c.name, c.devices)))
    faults = breakdowns(connection, since).begun
    repairs, failed = _repairs(connection, since), _failed_jobs(connection, since)
    # Nodes without accelerators run no job, and would make all the others look unlucky.
    fleet = len({name for name, count in devices.items() if count} | failed.keys())
    jobs = failed.total()
    chances = {count: p_value(count, jobs, fleet) for count in {0, *failed.values()}}
    ranks = []
    for name in devices:
        against = faults.get(name, 0) + repairs.get(name, 0)
        chance = chances[failed.get(name, 0)]
        if against or chance < SIGNIFICANCE:
            ranks.append((chance >= SIGNIFICANCE, -against, chance, name))
    return len(ranks), [
        Lemon(name, faults.get(name, 0), repairs[name], failed[name], jobs / max(fleet, 1), chance)
        for *_, chance, name in heapq.nsmallest(limit, ranks)
    ]
