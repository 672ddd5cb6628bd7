"""What a change of a node leaves in the record: fault spans, and incidents that stop no job."""

from msgspec.structs import replace

from clusterd.core import casebook
from clusterd.core.context import Context
from clusterd.core.faults import OPERATOR, Finding, Veil
from clusterd.core.health import damping
from clusterd.core.health.tenancy import holders, origin_of
from clusterd.core.incidents import Evidence, FaultSpan, Outcome
from clusterd.core.prose import describe
from clusterd.core.safety.quarantine import FLAPPING
from clusterd.core.state import Node

Findings = tuple[Finding, ...]


def spans(node: Node, findings: Findings) -> dict[tuple[str, str, str, float], FaultSpan]:
    return {
        (node.name, f.source, f.fault.key, f.received): FaultSpan(
            node.name, f.source, f.fault, f.received
        )
        for f in findings
    }


def _serious(findings: Findings) -> list[Finding]:
    return [
        f
        for f in findings
        if f.fault.level.withholds and f.source != OPERATOR and f.veil is not Veil.PARDON
    ]


def _why_it_needs_a_person(node: Node, serious: list[Finding]) -> str:
    for finding in serious:
        if finding.fault.unit == FLAPPING:
            return finding.fault.message
    if node.refusal:
        return f"it is not isolated, because {node.refusal}"
    flaps = (f"{describe(node.name, f.fault)}, which comes and goes" for f in serious if f.flapping)
    return next(flaps, "")


def _note_incident(cx: Context, node: Node, before: Findings, after: Findings) -> None:
    known, serious = {finding.fault.key for finding in _serious(before)}, _serious(after)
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
        if node.memory.incident:
            casebook.add_evidence(cx, node.memory.incident, evidence)
            continue
        node.memory.incident = casebook.open_incident(cx, evidence)
        why = "no job uses it" if finding.stops_jobs else "a job that uses it can run on"
        reason = f"No job is stopped, because {why}."
        casebook.amend(cx, node.memory.incident, rule="no-job-stopped", reason=reason)
    if node.memory.incident and serious:
        seen_to = any(hold.device is None for hold in node.memory.holds)
        need = "" if seen_to else _why_it_needs_a_person(node, serious)
        casebook.amend(cx, node.memory.incident, needs_person=need)
    elif node.memory.incident and damping.is_quiet(cx, node):
        outcome = Outcome.CANCELLED if node.gone else Outcome.CLEARED
        text = (
            "the node is gone" if node.gone else "the node's faults have cleared, or were released"
        )
        casebook.close(cx, node.memory.incident, outcome, text)
        node.memory.incident = None


def record(cx: Context, node: Node, before: Findings, after: Findings) -> None:
    old, new = spans(node, before), spans(node, after)
    if old != new:
        cx.changes.evidence.add(node.name)
    for key, span in new.items():
        if old.get(key) != span:
            cx.put(cx.changes.spans, key, span)
    for key in old.keys() - new.keys():
        cx.put(cx.changes.spans, key, replace(old[key], closed=cx.now))
    _note_incident(cx, node, before, after)
