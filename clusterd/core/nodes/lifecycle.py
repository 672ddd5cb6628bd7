"""Isolates a broken node if the limits on harm allow, and returns it after its probation."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model import faults
from clusterd.core.model.config import RepairMode
from clusterd.core.model.faults import FLAPPING
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import AgentState, NodePhase
from clusterd.core.model.policy import SubHealth
from clusterd.core.model.state import Node
from clusterd.core.nodes import phases
from clusterd.core.nodes.phases import Trigger, fire, note
from clusterd.core.nodes.repair import start, steps
from clusterd.core.prose import duration
from clusterd.core.safety import enforcement, limits
from clusterd.core.tenancy import SHORTFALL, holders

_UNCONFIRMED = "its agent has yet to confirm the fault"


def flapping_fault(node: Node) -> Iterator[tuple[str, faults.Fault]]:
    lifecycle = node.record.lifecycle
    if lifecycle.phase is NodePhase.NEEDS_OPERATOR:
        why = lifecycle.stays_because or f"it has relapsed {lifecycle.relapses} times"
        ending = "it stays out" if lifecycle.stays_because else "only an operator can release it"
        message = f"{why}, so {ending}"
        yield (
            faults.SERVER,
            faults.Fault(
                "", faults.Level.PRE_SEPARATE_NODE, faults.Part.NODE, FLAPPING, message=message
            ),
        )


def _is_only_joining(node: Node, fault: faults.Fault) -> bool:
    """Every new node starts out not ready."""
    is_new = node.record.lifecycle.in_service and not (node.has_joined or node.pods)
    return is_new and fault.part is faults.Part.NODE


def should_be_out(node: Node, findings: list[faults.Finding]) -> bool:
    """Returns whether new pods should be kept off the node, or off some of its devices."""
    return not node.record.lifecycle.in_service or any(
        f.fault.level.withholds
        and not (f.excused or _is_only_joining(node, f.fault))
        and f.suppression is not faults.Suppression.OVERRIDE
        for f in findings
    )


def _calls_for_isolation(cx: Context, node: Node, finding: faults.Finding) -> bool:
    fault, in_service = finding.fault, node.record.lifecycle.in_service
    if finding.suppression or finding.source == faults.OPERATOR or fault.unit == FLAPPING:
        return False
    if not (node.record.repair or limits.acts_on(cx, node)):
        # All that we then do about a node is to publish what our own agent found.
        return finding.source == faults.AGENT and fault.level.withholds
    if _is_only_joining(node, fault):
        return False
    if fault.code == SHORTFALL:
        return False  # it outlasts the fault behind it, and the scheduler avoids those devices
    if fault.level is faults.Level.SUB_HEALTH:
        strategies = (
            job.sub_health(pod, fault, cx.config.slowness) for job, pod in holders(cx, node, fault)
        )
        matters = any(strategy is not SubHealth.IGNORE for strategy in strategies)
        return matters or not in_service
    return fault.level.withholds


def _is_lasting(causes: list[faults.Finding]) -> bool:
    levels = (finding.fault.level for finding in causes if not finding.excused)
    return any(level.withholds and not level.is_transient for level in levels)


def _set_refusal(cx: Context, node: Node, refusal: str) -> None:
    limits.set_waiting(cx, node, refusal not in ("", _UNCONFIRMED))
    if refusal == node.refusal:
        return
    node.refusal = refusal
    if refusal:
        note(cx, node, f"it is not isolated, because {refusal}", EntryKind.REFUSAL)
    cx.enqueue_jobs_on(node)


def index(cx: Context, node: Node) -> None:
    """Rebuilds the node's entries in the world's indexes, after a pass on it was undone."""
    phases.index(cx, node)
    if node.refusal in ("", _UNCONFIRMED):
        cx.world.refused_nodes.pop(node.name, None)
    else:
        cx.world.refused_nodes[node.name] = None


def _isolate(cx: Context, node: Node, relapses: int, **fields: Any) -> None:
    if relapses and relapses >= cx.config.limits.flap_limit:
        fire(cx, node, Trigger.TOO_MANY_RELAPSES, relapses=relapses, **fields)
        cx.enqueue_node(node.name)  # so that it gets its `flapping_fault`
    else:
        fire(cx, node, Trigger.FAULT, relapses=relapses, **fields)


def _ask_for_room(cx: Context, node: Node) -> None:
    """At the cap, requeues the node nearest the end of its probation, to free its slot.

    Only the faulty node that has waited longest may ask.
    """
    world = cx.world
    if limits.room_is_needed(cx) and next(iter(world.refused_nodes)) == node.name:
        isolated = ((world.nodes[name].record.lifecycle, name) for name in world.isolated)
        if healed := [
            (one.deadline, name) for one, name in isolated if one.phase is NodePhase.PROBATION
        ]:
            cx.enqueue_node(min(healed)[1])


def _in_service(cx: Context, node: Node, causes: list[faults.Finding]) -> None:
    if not causes:
        return
    # What an agent said before the server restarted may no longer be true.
    stale = node.report_is_stored and all(f.source == faults.AGENT for f in causes)
    refusal = _UNCONFIRMED if stale else limits.refusal(cx, node)
    _set_refusal(cx, node, refusal)
    if refusal:
        _ask_for_room(cx, node)
        return
    worst = max(causes, key=lambda finding: finding.fault.level.severity)
    reason = cx.describe(node, worst.fault)
    lasting = _is_lasting(causes)
    returned = node.record.returned
    relapses = returned[1] + 1 if lasting and returned and limits.acts_on(cx, node) else 0
    _isolate(cx, node, relapses, reason=reason, since=cx.now, lasting=lasting)
    limits.count_isolation(cx, node)
    note(cx, node, f"it {enforcement.verb(cx, node)} isolated: {reason}")
    if cx.config.repairs.mode is not RepairMode.OFF:
        cx.enqueue_node(node.name)


def _return_to_service(cx: Context, node: Node, trigger: Trigger, why: str = "") -> None:
    before, verb = node.record.lifecycle, enforcement.verb(cx, node)
    fire(cx, node, trigger)
    if before.lasting:
        node.record.returned = cx.now, before.relapses
        cx.enqueue_node(node.name)
    note(cx, node, f"it {verb} back in service{why}")


def _is_well(node: Node, causes: list[faults.Finding]) -> bool:
    """A node whose agent is not heard is not known to be well. Nor is one with excused faults."""
    return not causes and node.agent not in (AgentState.AWAITED, AgentState.SILENT)


def _reason(cx: Context, node: Node, causes: list[faults.Finding]) -> str:
    """Keeps the reason for an isolation as long as it is true."""
    worst_first = sorted(causes, key=lambda finding: -finding.fault.level.severity)
    reasons = [cx.describe(node, finding.fault) for finding in worst_first]
    return node.record.lifecycle.reason if node.record.lifecycle.reason in reasons else reasons[0]


def _isolated(cx: Context, node: Node, causes: list[faults.Finding]) -> None:
    lifecycle = node.record.lifecycle
    if _is_lasting(causes):
        reason = _reason(cx, node, causes)
        node.record.lifecycle = replace(lifecycle, reason=reason, lasting=True, planned=False)
        phases.index(cx, node)
        node.repair_status = node.repair_status or start.for_faults(cx, node, causes)
    if not _is_well(node, causes) or (lifecycle.lasting and start.to_verify(cx, node)):
        return
    length = cx.config.limits.probation * 2**lifecycle.relapses
    if length and lifecycle.lasting and limits.acts_on(cx, node):
        fire(cx, node, Trigger.HEALED, cx.now + length)
        note(cx, node, f"it has healed, and returns after {duration(length)} without a fault")
        _on_probation(cx, node, causes)
    else:
        _return_to_service(cx, node, Trigger.CLEARED)


def _on_probation(cx: Context, node: Node, causes: list[faults.Finding]) -> None:
    lifecycle = node.record.lifecycle
    if _is_lasting(causes):
        _isolate(cx, node, lifecycle.relapses + 1)
        cause = next(finding.fault for finding in causes if not finding.excused)
        note(cx, node, f"it has relapsed on probation: {cx.describe(node, cause)}")
        cx.enqueue_node(node.name)
    elif _is_well(node, causes) and cx.reached(lifecycle.deadline or 0):
        _return_to_service(cx, node, Trigger.DEADLINE)
    elif _is_well(node, causes) and limits.room_is_needed(cx):
        _return_to_service(cx, node, Trigger.ROOM_NEEDED, ", to make way for a broken node")


# Each is given the findings that keep the node out of service.
_HANDLERS: dict[NodePhase, Callable[[Context, Node, list[faults.Finding]], None]] = {
    NodePhase.IN_SERVICE: _in_service,
    NodePhase.ISOLATED: _isolated,
    NodePhase.PROBATION: _on_probation,
    NodePhase.NEEDS_OPERATOR: lambda cx, node, causes: None,
}


def apply(cx: Context, node: Node, findings: list[faults.Finding]) -> list[faults.Finding]:
    """Moves the node's phase on. If a limit refuses its isolation, the scheduler is not told."""
    record = node.record
    if record.returned and cx.reached(record.returned[0] + cx.config.limits.relapse_window):
        record.returned = None
    exists = cx.config.platform.runs_pods and node.facts is not None
    causes = [f for f in findings if _calls_for_isolation(cx, node, f)] if exists else []
    if record.lifecycle.in_service:
        causes = [finding for finding in causes if not finding.excused]
    if not causes:
        _set_refusal(cx, node, "")
    if exists and record.repair_request and not record.repair:
        node.repair_status = start.on_request(cx, node, causes)
    if exists and record.repair:
        _set_refusal(cx, node, "")
        node.repair_status = steps.advance(cx, node, causes, findings)
    elif exists:
        _HANDLERS[record.lifecycle.phase](cx, node, causes)
    elif not record.lifecycle.in_service:
        fire(cx, node, Trigger.GONE)
    if not node.refusal:
        return findings
    return [
        f.suppressed(faults.Suppression.LIMIT) if f in causes and f.source == faults.AGENT else f
        for f in findings
    ]
