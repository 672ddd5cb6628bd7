"""Decides whether a node's repair begins, for its faults or on an operator's order."""

from collections.abc import Sequence

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.health import presence
from clusterd.core.model.config import RepairMode
from clusterd.core.model.events import RepairNode, Reply, Status
from clusterd.core.model.faults import Finding
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.repairs import Repair, RepairRequest, RepairStatus, Step
from clusterd.core.model.state import Node
from clusterd.core.nodes.phases import Trigger, fire, note
from clusterd.core.nodes.repair import drain, ladder, slots
from clusterd.core.prose import listing
from clusterd.core.safety import limits

_NO_CHECK = "it has no agent that could verify a repair"


def _is_on(cx: Context, node: Node) -> bool:
    return cx.config.repairs.mode is RepairMode.ON and limits.acts_on(cx, node)


def _can_be_verified(node: Node) -> bool:
    return node.record.inventory is not None and Step.CHECK in node.permitted_steps


def _begin(cx: Context, node: Node, repair: Repair) -> None:
    record = node.record
    record.repair, record.repair_request = repair, None
    if record.lifecycle.in_service:
        fields = {"reason": repair.reason, "since": cx.now, "lasting": False, "planned": True}
        record.lifecycle = replace(record.lifecycle, **fields)
    fire(
        cx, node, Trigger.REPAIR_BEGUN, None if repair.awaits_jobs else cx.now + cx.waits.drain_wait
    )
    text = f"its repair begins, with a {ladder.NOUNS[repair.step]}: {repair.reason}"
    note(cx, node, text)
    cx.enqueue_node(node.name)


def _why_not_yet(cx: Context, node: Node, repair: Repair, causes: Sequence[Finding]) -> str:
    if node.record.planned_work or any(hold.device is None for hold in node.record.holds):
        return "someone has cordoned or held it"
    if node.agent is AgentState.AWAITED:
        return "its agent has yet to confirm the fault"
    down = [finding.received for finding in causes if presence.is_down(finding)]
    if down and node.agent is AgentState.REPORTING and node.heard < min(down):
        cx.reached(cx.now + 5)  # a heartbeat takes no pass
        return "it is not yet known whether its agent is alive"
    pods = drain.in_the_way(node, repair.step, repair.devices)
    if any(finding.stops_jobs for finding in causes):
        pods = [pod for pod in pods if not drain.will_leave(cx, pod)]
    return f"{listing('pod', (pod.name for pod in pods))} must end first" if pods else ""


def for_faults(cx: Context, node: Node, causes: Sequence[Finding]) -> RepairStatus | None:
    """Begins the repair of an isolated node, or returns why it does not."""
    if cx.config.repairs.mode is RepairMode.OFF:
        return None
    devices = ladder.devices_to_reset(causes)
    step, why = ladder.needed(cx, node, causes)
    if not _can_be_verified(node):
        step, why = None, _NO_CHECK
    if step:
        steps = ladder.steps_from(node, step, devices)
        step, why = ladder.first_possible(cx, node, steps, devices)
    if step is None:
        is_seen_to = node.record.planned_work is not None or node.agent is AgentState.AWAITED
        return RepairStatus(f"it cannot be repaired: {why}", _is_on(cx, node) and not is_seen_to)
    repair = Repair(cx.now, node.record.lifecycle.reason, step, devices)
    why = _why_not_yet(cx, node, repair, causes)
    if not _is_on(cx, node):
        text = f"it would be drained, and repaired by a {ladder.NOUNS[step]}"
        return RepairStatus(f"{text}, but {why}" if why else text)
    if why:
        stays = any(not drain.will_leave(cx, pod) for pod in drain.in_the_way(node, step, devices))
        is_stuck = stays and any(finding.stops_jobs for finding in causes)
        text = f"its {ladder.NOUNS[step]} waits, because {why}"
        return RepairStatus(text, is_coming=not is_stuck)
    if refusal := slots.refusal(cx, node, repair.slot):
        return refusal
    _begin(cx, node, repair)
    return None


def to_verify(cx: Context, node: Node) -> bool:
    """Has a node checked, in place of its probation, if someone else's reboot has healed it."""
    record, inventory = node.record, node.record.inventory
    rebooted = inventory is not None and inventory.booted > record.lifecycle.since
    if not (rebooted and _is_on(cx, node)) or limits.why_paused(cx) or record.planned_work:
        return False
    if drain.in_the_way(node, Step.CHECK, ()) or not _can_be_verified(node):
        return False
    record.repair = Repair(cx.now, record.lifecycle.reason, Step.CHECK)
    fire(cx, node, Trigger.STEP_DONE, cx.now + cx.waits.verify_wait)
    cx.enqueue_node(node.name)
    return True


def _plan(
    cx: Context, node: Node, request: RepairRequest, causes: Sequence[Finding]
) -> Repair | str:
    devices, step = ladder.devices_to_reset(causes), request.step
    if not _can_be_verified(node):
        return _NO_CHECK
    if step is Step.RESET and not devices and node.view:
        devices = tuple(device.id for device in node.view.devices)
    if step is not Step.CHECK:
        lowest = (ladder.needed(cx, node, causes)[0] if devices else None) or Step.REBOOT
        steps = (step,) if step else ladder.steps_from(node, lowest, devices)
        step, why = ladder.first_possible(cx, node, steps, devices, planned=True)
        if step is None:
            return why
    reason = ": ".join(filter(None, (f"a repair was ordered by {request.who}", request.why)))
    pods = drain.in_the_way(node, step, devices)
    awaits_jobs = not request.evicts and any(pod.job in cx.world.jobs for pod in pods)
    return Repair(cx.now, reason, step, devices, request, awaits_jobs)


def on_request(cx: Context, node: Node, causes: Sequence[Finding]) -> RepairStatus | None:
    request = node.record.repair_request
    assert request
    planned = _plan(cx, node, request, causes)
    if isinstance(planned, str) or cx.config.repairs.mode is not RepairMode.ON:
        why = planned if isinstance(planned, str) else "repair is not turned on"
        return RepairStatus(f"the repair that {request.who} ordered waits: {why}")
    if refusal := slots.refusal(cx, node, planned.slot):
        return refusal
    _begin(cx, node, planned)
    return None


def _in_words(cx: Context, node: Node, repair: Repair) -> str:
    what = f"drained, and given a {ladder.NOUNS[repair.step]}"
    pods = drain.in_the_way(node, repair.step, repair.devices)
    pods = [pod for pod in pods if pod.job in cx.world.jobs]
    if repair.awaits_jobs:
        return f"closed until its jobs have ended, and then {what}"
    if staying := [pod.name for pod in pods if not drain.will_leave(cx, pod)]:
        return f"{what}, if {listing('pod', staying)}, which may not be moved, can end in time"
    return f"{what}. Its jobs restart elsewhere" if pods else what


def answer(cx: Context, node: Node, order: RepairNode) -> Reply:
    request, record = RepairRequest(order.who, order.why, order.step, order.evict), node.record
    faults = [f for f in (node.view.faults if node.view else ()) if not f.suppression]
    planned = _plan(cx, node, request, faults)
    if isinstance(planned, str):
        return Reply(Status.INVALID, f"{node.name} cannot be repaired: {planned}")
    open_faults = (f.fault for f in faults if f.fault.code and f.fault.level.withholds)
    if planned.step is Step.CHECK and (fault := next(open_faults, None)):
        why = f"{cx.describe(node, fault)}. A reboot ends a fault that has been mended"
        return Reply(Status.INVALID, f"{node.name} would fail its check, as {why}")
    if record.repair and not (record.repair.awaits_jobs and order.evict):
        hint = "; --evict would move its jobs" * record.repair.awaits_jobs
        return Reply(Status.BUSY, f"{node.name} is being repaired already{hint}")
    what = _in_words(cx, node, planned)
    if cx.config.repairs.mode is not RepairMode.ON:
        return Reply(Status.DISABLED, f"repair is not turned on; {node.name} would be {what}")
    if order.dry_run:
        return Reply(text=f"{node.name} would be {what}")
    if record.repair:
        record.repair = replace(planned, began=record.repair.began, awaits_jobs=True)
    else:
        record.repair_request = request
    note(cx, node, planned.reason, EntryKind.OPERATOR)
    return Reply(text=f"{node.name} will be {what}")
