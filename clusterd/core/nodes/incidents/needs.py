"""Decides whether a broken node needs a person."""

from collections.abc import Sequence

from clusterd.core.context import Context
from clusterd.core.health import inventory
from clusterd.core.model.faults import FLAPPING, OPERATOR, Finding, Suppression
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.state import Node
from clusterd.core.prose import duration


def serious(findings: Sequence[Finding], *, excused: bool = False) -> list[Finding]:
    return [
        f
        for f in findings
        if f.fault.level.withholds
        and f.source != OPERATOR
        and f.suppression is not Suppression.OVERRIDE
        and (excused or not f.excused)
    ]


def unattended(node: Node, findings: Sequence[Finding]) -> list[Finding]:
    """Leaves out what someone has held or cordoned."""
    held = {hold.device for hold in node.record.holds}
    if None in held or node.record.planned_work:
        return []
    return [finding for finding in findings if finding.fault.device not in held]


def repair_is_coming(node: Node) -> bool:
    return bool(node.record.repair or (node.repair_status and node.repair_status.is_coming))


def _is_beyond_repair(cx: Context, node: Node, findings: Sequence[Finding]) -> str:
    missing = inventory.overdue(cx, node)
    for fault in (finding.fault for finding in findings):
        if fault.key in missing:
            remedy = f"Repair it, or accept the node as it is with `clusterd release {node.name}`"
            return f"{fault.subject}: {fault.message}. {remedy}"
        if fault.unit == FLAPPING:
            return fault.message
    status = node.repair_status
    return status.text if status and status.needs_person else ""


def _has_waited(cx: Context, node: Node, findings: Sequence[Finding]) -> str:
    wait = cx.waits.ticket_wait
    if node.agent is AgentState.AWAITED or not cx.reached(min(f.received for f in findings) + wait):
        return ""
    return f"it has been broken for over {duration(wait)}, and no repair is to come"


def why(cx: Context, node: Node, findings: Sequence[Finding]) -> str:
    """Returns why the node needs a person, if it does."""
    findings = unattended(node, findings)
    if not findings or repair_is_coming(node):
        return ""
    beyond, waited = _is_beyond_repair(cx, node, findings), _has_waited(cx, node, findings)
    if beyond or not (node.record.incident or waited):
        return beyond  # until then, the incident of the job that it stopped speaks for it
    if node.refusal:
        return f"it is not isolated, because {node.refusal}"
    flapping = (cx.describe(node, finding.fault) for finding in findings if finding.flapping)
    return next((f"{text}, which comes and goes" for text in flapping), waited)
