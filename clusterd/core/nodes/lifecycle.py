"""Isolates a broken node if the limits allow, and lets it back after a quiet period."""

from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import (
    AGENT,
    OPERATOR,
    SERVER,
    Fault,
    Finding,
    Level,
    Part,
    Suppression,
)
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import AgentState, Quarantine
from clusterd.core.model.policy import SubHealth
from clusterd.core.model.state import Node
from clusterd.core.prose import describe, duration
from clusterd.core.safety import limits
from clusterd.core.tenancy import holders

FLAPPING = "flapping"
_UNCONFIRMED = "its agent has yet to confirm the fault"


def flapping_fault(node: Node) -> Iterator[tuple[str, Fault]]:
    if (held := node.record.quarantine) and held.flapping:
        message = f"it has relapsed {held.relapses} times, so only an operator can release it"
        yield SERVER, Fault("", Level.PRE_SEPARATE_NODE, Part.NODE, FLAPPING, message=message)


def _condemns(cx: Context, node: Node, finding: Finding) -> bool:
    fault = finding.fault
    if finding.suppression or finding.source == OPERATOR or fault.unit == FLAPPING:
        return False
    if not limits.acts_on(cx, node):
        # All that we then do about a node is to publish what our own agent found.
        return finding.source == AGENT and fault.level.withholds
    if fault.part is Part.NODE and not (node.has_joined or node.pods or node.record.quarantine):
        return False  # every new node starts out not ready
    if fault.level is Level.SUB_HEALTH:
        strategies = (job.policy.sub_health for job, _ in holders(cx, node, fault))
        shunned = any(strategy is not SubHealth.IGNORE for strategy in strategies)
        return shunned or node.record.quarantine is not None
    return fault.level.withholds


def _is_lasting(grounds: list[Finding]) -> bool:
    return any(f.fault.level.withholds and not f.fault.level.is_transient for f in grounds)


def _note(cx: Context, node: Node, text: str, kind: EntryKind = EntryKind.NODE) -> None:
    cx.log(kind, text, node=node.name, incident=node.record.incident)


def _set_refusal(cx: Context, node: Node, refusal: str) -> None:
    limits.set_waiting(cx, node, refusal not in ("", _UNCONFIRMED))
    if refusal == node.refusal:
        return
    node.refusal = refusal
    if refusal:
        _note(cx, node, f"it is not isolated, because {refusal}", EntryKind.REFUSAL)
    cx.enqueue_jobs_on(node)


def index(cx: Context, node: Node) -> None:
    """Brings the world's indexes in line with the node, after a pass on it was undone."""
    quarantined = cx.world.quarantined
    (quarantined.add if node.record.quarantine else quarantined.discard)(node.name)
    if node.refusal in ("", _UNCONFIRMED):
        cx.world.refused_nodes.pop(node.name, None)
    else:
        cx.world.refused_nodes[node.name] = None


def _relapse(cx: Context, held: Quarantine) -> Quarantine:
    relapses = held.relapses + 1
    flapping = relapses >= cx.config.limits.flap_limit
    return replace(held, relapses=relapses, flapping=flapping, probation_ends=None)


def _ask_for_place(cx: Context, node: Node) -> None:
    """Of the node whose probation is nearest its end, for the node that has waited longest."""
    world = cx.world
    if limits.place_is_needed(cx) and next(iter(world.refused_nodes)) == node.name:
        held = ((world.nodes[name].record.quarantine, name) for name in world.quarantined)
        if healed := [(q.probation_ends, name) for q, name in held if q and q.probation_ends]:
            cx.enqueue_node(min(healed)[1])


def _admit(cx: Context, node: Node, grounds: list[Finding]) -> None:
    # What an agent said before the server restarted may no longer be true.
    stale = node.report_is_stored and all(f.source == AGENT for f in grounds)
    refusal = _UNCONFIRMED if stale else limits.refusal(cx, node)
    _set_refusal(cx, node, refusal)
    if refusal:
        _ask_for_place(cx, node)
        return
    record, worst = node.record, max(grounds, key=lambda finding: finding.fault.level.severity)
    held = Quarantine(cx.now, describe(node.name, worst.fault), lasting=_is_lasting(grounds))
    if held.lasting and record.returned and limits.acts_on(cx, node):
        held = _relapse(cx, replace(held, relapses=record.returned[1]))
    record.quarantine = held
    cx.world.quarantined.add(node.name)
    limits.count_isolation(cx, node)
    _note(cx, node, f"it is isolated: {held.reason}")


def lift(cx: Context, node: Node) -> None:
    node.record.quarantine = None
    cx.world.quarantined.discard(node.name)
    limits.offer_room(cx)


def _probation(cx: Context, node: Node, held: Quarantine) -> float:
    if not (held.lasting and limits.acts_on(cx, node)):
        return 0
    return float(cx.config.limits.probation * 2**held.relapses)


def _watch_healed(cx: Context, node: Node, held: Quarantine) -> None:
    if held.flapping or node.agent in (AgentState.AWAITED, AgentState.SILENT):
        return
    quiet = _probation(cx, node, held)
    ends = held.probation_ends or cx.now + quiet
    if quiet and held.probation_ends is None:
        node.record.quarantine = replace(held, probation_ends=ends)
        _note(cx, node, f"it has healed, and returns after {duration(quiet)} without a fault")
    served = cx.reached(ends)
    if served or limits.place_is_needed(cx):
        lift(cx, node)
        if held.lasting:
            node.record.returned = cx.now, held.relapses
            cx.enqueue_node(node.name)
        _note(
            cx,
            node,
            "it is back in service" + ("" if served else ", to make way for a broken node"),
        )


def _keep(cx: Context, node: Node, held: Quarantine, grounds: list[Finding]) -> None:
    lasting = _is_lasting(grounds)
    if lasting and held.probation_ends is not None:
        held = _relapse(cx, held)
        _note(cx, node, f"it has relapsed on probation: {describe(node.name, grounds[0].fault)}")
    node.record.quarantine = replace(held, lasting=held.lasting or lasting)


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    record, before = node.record, node.record.quarantine
    if record.returned and cx.reached(record.returned[0] + cx.config.limits.relapse_window):
        record.returned = None
    exists = cx.config.platform.runs_pods and node.facts is not None
    grounds = [f for f in findings if _condemns(cx, node, f)] if exists else []
    if not grounds:
        _set_refusal(cx, node, "")
    if before is None:
        if grounds:
            _admit(cx, node, grounds)
    elif not exists:
        lift(cx, node)
    elif grounds:
        _keep(cx, node, before, grounds)
    else:
        _watch_healed(cx, node, before)
    if record.quarantine and record.quarantine.flapping != bool(before and before.flapping):
        cx.enqueue_node(node.name)
    if not node.refusal:
        return findings
    return [
        replace(f, suppression=Suppression.LIMIT) if f in grounds and f.source == AGENT else f
        for f in findings
    ]


def closed_because(cx: Context, node: Node) -> str:
    """Why the platform should keep new pods off the whole node. Empty if it should not."""
    acts = limits.acts_on(cx, node)
    for hold in node.record.holds:
        if acts or hold.device is None:
            return ": ".join(filter(None, (f"held by {hold.order.who}", hold.order.why)))
    return node.record.quarantine.reason if acts and node.record.quarantine else ""
