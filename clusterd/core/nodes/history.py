"""Records a node's faults in the history, and opens incidents for those that stop no job."""

from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.health import damping, inventory, presence
from clusterd.core.model.faults import OPERATOR, Finding, Suppression
from clusterd.core.model.incidents import Evidence, FaultSpan, Outcome
from clusterd.core.model.state import Node
from clusterd.core.nodes.lifecycle import FLAPPING
from clusterd.core.prose import describe
from clusterd.core.tenancy import holders, origin_of

Findings = tuple[Finding, ...]


def spans(node: Node, findings: Findings) -> dict[tuple[str, str, str, float], FaultSpan]:
    """Leaves out blips and planned reboots, which a replay would take for faults."""
    return {
        (node.name, f.source, f.fault.key, f.received): FaultSpan(
            node.name, f.source, f.fault, f.received
        )
        for f in findings
        if not (f.excused and presence.is_down(f))
    }


def _serious(findings: Findings) -> list[Finding]:
    return [
        f
        for f in findings
        if f.fault.level.withholds
        and f.source != OPERATOR
        and f.suppression is not Suppression.OVERRIDE
    ]


def _why_it_needs_a_person(cx: Context, node: Node, serious: list[Finding]) -> str:
    missing = inventory.overdue(cx, node)
    for finding in serious:
        if finding.fault.key in missing:
            remedy = f"Repair it, or accept the node as it is with `clusterd release {node.name}`"
            return f"{finding.fault.subject}: {finding.fault.message}. {remedy}"
        if finding.fault.unit == FLAPPING:
            return finding.fault.message
    if node.refusal:
        return f"it is not isolated, because {node.refusal}"
    flaps = (f"{describe(node.name, f.fault)}, which comes and goes" for f in serious if f.flapping)
    return next(flaps, "")


def _note_incident(cx: Context, node: Node, before: Findings, after: Findings) -> None:
    known = {finding.fault.key for finding in _serious(before) if not finding.excused}
    serious = [finding for finding in _serious(after) if not finding.excused]
    for finding in serious:
        fault = finding.fault
        if (
            fault.key in known
            or node.gone
            or (finding.stops_jobs and any(holders(cx, node, fault)))
        ):
            continue
        text, origin = describe(node.name, fault), origin_of(node, finding)
        evidence = Evidence(cx.now, text, node.name, fault=fault, origin=origin)
        if node.record.incident:
            incident_log.add_evidence(cx, node.record.incident, evidence)
            continue
        node.record.incident = incident_log.open_incident(cx, evidence)
        why = "no job uses it" if finding.stops_jobs else "a job that uses it can run on"
        reason = f"No job is stopped, because {why}."
        incident_log.amend(cx, node.record.incident, rule="no-job-stopped", reason=reason)
    if node.record.incident and serious:
        seen_to = any(hold.device is None for hold in node.record.holds)
        need = "" if seen_to else _why_it_needs_a_person(cx, node, serious)
        incident_log.amend(cx, node.record.incident, needs_person=need)
    elif node.record.incident and _serious(after):  # it is being repaired, or reboots
        incident_log.amend(cx, node.record.incident, needs_person="")
    elif node.record.incident and damping.is_quiet(cx, node):
        outcome = Outcome.CANCELLED if node.gone else Outcome.CLEARED
        text = (
            "the node is gone" if node.gone else "the node's faults have cleared, or were released"
        )
        incident_log.close(cx, node.record.incident, outcome, text)
        node.record.incident = None


def _excused(findings: Findings) -> list[Finding]:
    return [finding for finding in findings if finding.excused]


def record(cx: Context, node: Node, before: Findings, after: Findings) -> None:
    old, new = spans(node, before), spans(node, after)
    if old != new or _excused(before) != _excused(after):
        cx.changes.evidence.add(node.name)
    for key, span in new.items():
        if old.get(key) != span:
            cx.put(cx.changes.spans, key, span)
    for key in old.keys() - new.keys():
        cx.put(cx.changes.spans, key, replace(old[key], closed=cx.now))
    _note_incident(cx, node, before, after)
