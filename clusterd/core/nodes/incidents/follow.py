"""Opens, updates and closes the incident of a node.

A fault that stops a job is told in the job's incident. Its node gets one only for a ticket.
"""

from collections.abc import Sequence

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.health import damping
from clusterd.core.model.faults import FLAPPING, Finding
from clusterd.core.model.incidents import EntryKind, Evidence, Incident, Outcome
from clusterd.core.model.nodes import AgentState, NodeView
from clusterd.core.model.repairs import RepairOutcome
from clusterd.core.model.state import Node
from clusterd.core.nodes.incidents import needs, shared, ticket
from clusterd.core.nodes.phases import note
from clusterd.core.tenancy import holders, origin_of

MAX_JOBS = 100


def _evidence(cx: Context, node: Node, finding: Finding) -> Evidence:
    text, origin = ticket.describe_in_full(cx, node, finding.fault), origin_of(node, finding)
    return Evidence(cx.now, text, node.name, fault=finding.fault, origin=origin)


def _is_used(cx: Context, node: Node, finding: Finding) -> bool:
    return any(holders(cx, node, finding.fault))


def _worst(findings: Sequence[Finding]) -> Finding:
    return max(
        findings, key=lambda f: (f.fault.unit != FLAPPING, f.stops_jobs, f.fault.level.severity)
    )


def _note_refusal(cx: Context, node: Node) -> None:
    """The refusal came before the incident, whose timeline would otherwise lack it."""
    if node.refusal:
        note(cx, node, f"it stays in service, because {node.refusal}", EntryKind.REFUSAL)


def _open(cx: Context, node: Node, serious: list[Finding], fresh: list[Finding]) -> None:
    record = node.record
    shared.note_onsets(cx, node, fresh)
    for finding in serious if cx.world.onsets else ():
        evidence = _evidence(cx, node, finding)
        if number := shared.find(cx, node, finding, evidence):
            record.incident, node.awaits_incident = number, False
            incident_log.add_evidence(cx, number, evidence)
            _note_refusal(cx, node)
            return
    node.awaits_incident |= any(not (f.stops_jobs and _is_used(cx, node, f)) for f in fresh)
    is_due = node.awaits_incident or needs.why(cx, node, serious)
    if not is_due or shared.may_yet_share(cx, node, serious):
        return
    harmless = [f for f in serious if not (f.stops_jobs and _is_used(cx, node, f))]
    first = _worst(harmless if node.awaits_incident and harmless else serious)
    record.incident = incident_log.open_incident(cx, _evidence(cx, node, first))
    if node.awaits_incident and harmless and first.fault.unit != FLAPPING:
        why = "a job that uses it can run on" if _is_used(cx, node, first) else "no job uses it"
        rule, reason = "no-job-stopped", f"No job is stopped, because {why}."
    else:
        rule, reason = "stays-broken", "The fault lasted, so the node got an incident of its own."
    incident_log.amend(cx, record.incident, rule=rule, reason=reason)
    node.awaits_incident = False
    for finding in serious:
        incident_log.add_evidence(cx, record.incident, _evidence(cx, node, finding))
    _note_refusal(cx, node)


def _note_jobs(cx: Context, node: Node, number: int, serious: list[Finding]) -> None:
    for finding in serious:
        for job, _ in holders(cx, node, finding.fault):
            known = cx.world.incidents[number].jobs
            if job.id not in known and len(known) < MAX_JOBS:
                name = job.spec.full_name
                incident_log.amend(cx, number, jobs=known | {job.id: name})
                cx.log(EntryKind.EVIDENCE, f"it touches job {name}", job, node.name, number)


def _update_own(cx: Context, node: Node, incident: Incident, serious: list[Finding]) -> None:
    faults = [finding for finding in serious if finding.fault.unit != FLAPPING]
    cause = incident.cause
    if faults and not any(cause.startswith(cx.describe(node, f.fault)) for f in faults):
        cause = ticket.describe_in_full(cx, node, _worst(faults).fault)
    need = needs.why(cx, node, serious)
    is_unsure = node.agent is AgentState.AWAITED and needs.unattended(node, serious)
    if is_unsure and incident.needs_person and not node.record.repair:
        return  # else each restart would page again
    lines = ticket.write(cx, node, serious) if need else ()
    incident_log.amend(cx, incident.id, cause=cause, needs_person=need, ticket=lines)


def _ending(node: Node, incident: Incident) -> tuple[Outcome, str]:
    if node.gone:
        return Outcome.CANCELLED, "the node is gone"
    if node.was_released:
        return Outcome.RELEASED, "an operator has released the node"
    last = node.record.repairs[-1] if node.record.repairs else None
    if last and last.outcome is RepairOutcome.VERIFIED and (last.ended or 0) >= incident.opened:
        return Outcome.CLEARED, "the node is repaired and verified"
    return Outcome.CLEARED, "the node's faults have cleared"


def _leave_if_over(cx: Context, node: Node, incident: Incident, open_: list[Finding]) -> None:
    """A node leaves a shared incident as soon as it has only other faults."""
    its_own = [f for f in open_ if incident.kind in ("", f.fault.kind)]
    if its_own or (node.record.repair and not node.gone):
        return
    if not (open_ or node.was_released or damping.is_quiet(cx, node)):
        return
    outcome, text = _ending(node, incident)
    if incident.kind:
        cx.log(EntryKind.NODE, text, node=node.name, incident=incident.id)
        cx.dirty_incidents[incident.id] = outcome
    else:
        incident_log.close(cx, incident.id, outcome, text)
    node.record.incident, node.awaits_incident = None, bool(open_)


def follow(cx: Context, node: Node, before: NodeView | None, after: Sequence[Finding]) -> None:
    record, incidents = node.record, cx.world.incidents
    serious = needs.serious(after)
    ticket.remember_devices(node, before, serious)
    known = {f.fault.key for f in needs.serious(before.findings if before else ())}
    fresh = [finding for finding in serious if finding.fault.key not in known and not node.gone]
    if record.incident:
        _leave_if_over(cx, node, incidents[record.incident], needs.serious(after, excused=True))
    node.was_released = False
    if record.incident:
        for finding in fresh:
            incident_log.add_evidence(cx, record.incident, _evidence(cx, node, finding))
    elif serious and not node.gone:
        _open(cx, node, serious, fresh)
    else:
        node.awaits_incident = False
    if record.incident is None:
        return
    _note_jobs(cx, node, record.incident, serious)
    if incidents[record.incident].kind:
        cx.dirty_incidents.setdefault(record.incident, Outcome.OPEN)
    else:
        _update_own(cx, node, incidents[record.incident], serious)
