"""A made-up cluster with a long history, written straight into a database."""

import random
from itertools import islice

from msgspec.structs import replace

from clusterd.codes.wording import wording
from clusterd.core.model.faults import AGENT, Device, Fault, Finding, Health, Level, Report
from clusterd.core.model.incidents import (
    Action,
    Entry,
    EntryKind,
    Evidence,
    FaultSpan,
    Incident,
    Outcome,
    PassedOver,
)
from clusterd.core.model.nodes import NodeFacts, NodeView
from clusterd.core.model.pods import JobSpec
from clusterd.core.model.policy import Policy
from clusterd.core.model.records import Changes, StoredJob
from clusterd.core.model.views import JobStatus, JobView
from clusterd.core.prose import describe
from clusterd.store import derived, ownership
from clusterd.store.sql import SqlStore
from clusterd.store.tables import benchings

DAY = 86400
LINES_PER_INCIDENT = 20
DEVICES = tuple(
    Device(str(i), "H100", f"0000:{0x18 + 16 * i:02x}:00.0", "nvidia.com/gpu") for i in range(8)
)
_CODES = {"79": Level.SEPARATE, "48": Level.RESTART, "95": Level.RESTART, "74": Level.SEPARATE}


def node_name(number):
    return f"gpu-{number:05}"


def report(number):
    """One node in a hundred has a fault."""
    level = {7: Level.SEPARATE, 113: Level.SUB_HEALTH}.get(number % 199)
    code = "79" if level is Level.SEPARATE else "92"
    return Report((Fault(code, level, unit="3"),) if level else (), DEVICES)


def _node(number, now):
    name, told = node_name(number), report(number)
    findings = tuple(Finding(f, AGENT, now, f.level.withholds) for f in told.faults)
    health = Health.HEALTHY
    if findings:
        health = Health.FAULTY if findings[0].stops_jobs else Health.DEGRADED
    reports = {AGENT: told}
    return NodeView(name, health, facts=NodeFacts(), reports=reports, findings=findings)


def _job(number, began, ended):
    spec = JobSpec(f"past-{number}", f"team-{number % 7}", f"run-{number}", "Job", 16, Policy())
    view = JobView(spec, JobStatus.SUCCEEDED, began, started=began, finished=ended, devices=128)
    return StoredJob(view, None)


def _incident(chance, number, at, job, node):
    code = chance.choice(list(_CODES))
    said = f"NVRM: Xid (PCI:0000:3b:00): {code}, pid={number}, name=python, Ch 00000008"
    unit, since = str(chance.randrange(8)), at - chance.uniform(0, 9)
    fault = Fault(code, _CODES[code], unit=unit, since=since, message=said)
    text, ended = describe(node, fault, wording(fault)), at + chance.uniform(15, 100)
    return Incident(
        number,
        at,
        text,
        job.id,
        f"{job.namespace}/{job.name}",
        node,
        chance.choice((8, 32, 64, 128)),  # no more than its job holds
        began=fault.since,
        evidence=(Evidence(at, text, node, fault=fault),),
        action=Action.RECOVER,
        rule="cheapest",
        reason="The pod is replaced while the other ranks wait.",
        passed_over=(PassedOver("retry", "the device is broken"),),
        decided=at + chance.uniform(1, 10),
        resumed=ended,
        outcome=Outcome.RECOVERED,
        closed=ended,
    )


def _timeline(incident):
    middle = (EntryKind.PHASE, EntryKind.SIGNAL, EntryKind.REPORT) * 5
    kinds = (EntryKind.EVIDENCE, *middle, EntryKind.DECISION, *middle[:2], EntryKind.OUTCOME)
    for step, kind in enumerate(kinds):
        number = (incident.id - 1) * LINES_PER_INCIDENT + step + 1
        node = incident.node if kind is EntryKind.EVIDENCE else ""
        at = incident.opened + step / 10
        yield Entry(number, at, kind, incident.cause, incident.id, incident.job, node)


def _history(nodes, incidents, days, now):
    """For each incident: its job, itself, and the fault behind it."""
    chance, step = random.Random(1), days * DAY / incidents
    for index in range(incidents):
        at, first = now - 120 - (incidents - index) * step, index // 10 * 10
        began = at - (index - first + 1) * step
        job = _job(index // 10, began, began + 11 * step)
        node = node_name(chance.randrange(nodes))
        yield job, _incident(chance, index + 1, at, job.view.spec, node)


def _benching(incident):
    times = {"began": incident.opened, "ended": incident.closed}
    return {"node": incident.node, "cause": derived.category(incident), "devices": 1, **times}


def fill(database, now, nodes, incidents, days=80):
    """Each incident brings twenty lines of journal, four faults and a benched device.

    Ten share a job.
    """
    ownership.claim(database, "local", {})  # as the tests' server is
    store, history = SqlStore(database), _history(nodes, incidents, days, now)
    store.commit(Changes(nodes={node_name(n): _node(n, now) for n in range(nodes)}))
    while batch := list(islice(history, 1000)):
        changes = Changes()
        for job, incident in batch:
            changes.jobs[incident.job], changes.incidents[incident.id] = job, incident
            changes.entries += _timeline(incident)
            fault = incident.evidence[0].fault
            minor = replace(fault, code="92", level=Level.SUB_HEALTH)
            for earlier, each in enumerate((fault, minor, minor, minor)):
                opened = incident.opened - earlier * (incident.id * 7919 % 9000 + 1)
                span = FaultSpan(incident.node, AGENT, each, opened, incident.closed)
                changes.spans[span.node, span.source, each.key, opened] = span
        store.commit(changes)
        with database.begin() as connection:
            connection.execute(benchings.insert(), list(map(_benching, changes.incidents.values())))
