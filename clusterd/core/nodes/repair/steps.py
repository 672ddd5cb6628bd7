"""Moves a repair through draining, repairing and verifying. Each has a deadline."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.health import inventory
from clusterd.core.model.config import RepairMode
from clusterd.core.model.effects import RepairOrdered
from clusterd.core.model.events import RepairAnswered
from clusterd.core.model.faults import Finding
from clusterd.core.model.nodes import AgentState, NodePhase
from clusterd.core.model.repairs import (
    Executor,
    Repair,
    RepairOrder,
    RepairOutcome,
    RepairStatus,
    Slot,
    Step,
    StepTaken,
)
from clusterd.core.model.state import Node
from clusterd.core.nodes import phases
from clusterd.core.nodes.phases import Trigger, fire, note
from clusterd.core.nodes.repair import drain, ladder, slots, verification
from clusterd.core.nodes.repair.ladder import NOUNS
from clusterd.core.prose import duration, listing
from clusterd.core.safety import limits

# A device's faults, and its plugin's verdict, are gone this soon after a reset that worked.
RESET_SETTLE = 120


def _change(node: Node, **fields: Any) -> Repair:
    assert node.record.repair
    node.record.repair = replace(node.record.repair, **fields)
    return node.record.repair


def _boot(node: Node) -> str:
    return node.record.inventory.boot if node.record.inventory else ""


def _withdraw_order(node: Node) -> None:
    _change(node, order=None, answer=None, progress="")


def _order(cx: Context, node: Node, repair: Repair, step: Step, executor: Executor) -> None:
    devices = repair.devices if repair.step is Step.RESET else ()
    name = f"{round(repair.began * 1000):x}-{repair.orders}"
    order = RepairOrder(name, step, executor, _boot(node), devices)
    _change(node, order=order, orders=repair.orders + 1, answer=None, progress="")
    cx.effects.append(RepairOrdered(node.name, order))


def repeat_order(cx: Context, node: Node, *executors: Executor) -> None:
    """Only for executors that carry out an order once, however often they get it."""
    repair = node.record.repair
    order = repair.order if repair and repair.answer is None else None
    if repair and order and order.executor in executors and cx.world.synced:
        is_idle = order.boot == _boot(node) and not drain.in_the_way(
            node, repair.step, repair.devices
        )
        if (is_idle or order.step is Step.DRAIN) and not limits.why_paused(cx):
            cx.effects.append(RepairOrdered(node.name, order))


def answered(cx: Context, event: RepairAnswered) -> None:
    node = cx.world.nodes.get(event.node)
    repair = node.record.repair if node else None
    if (
        node
        and repair
        and repair.order
        and repair.order.id == event.order
        and repair.answer is None
    ):
        answer = None if event.waits_for else event.error
        _change(cx.enqueue_node(node.name), answer=answer, progress=event.waits_for)


def _end_step(cx: Context, node: Node, repair: Repair, error: str) -> Repair:
    steps = repair.steps
    if steps and steps[-1].ended is None:
        steps = (*steps[:-1], replace(steps[-1], ended=cx.now, error=error))
    return _change(node, steps=steps, order=None, answer=None, progress="")


def _give_up(cx: Context, node: Node, why: str) -> None:
    _change(node, outcome=RepairOutcome.FAILED)
    fire(cx, node, Trigger.REPAIR_FAILED, stays_because=why, planned=False, lasting=True)
    note(cx, node, f"its repair is given up: {why}")
    cx.enqueue_node(node.name)


def _climb(cx: Context, node: Node, repair: Repair, steps: Sequence[Step], why: str) -> None:
    planned = repair.request is not None
    step, obstacles = ladder.first_possible(cx, node, steps, repair.devices, planned)
    if step is None:
        if repair.step is not Step.CHECK:
            slots.count(cx, failed=True)
        _give_up(cx, node, f"{why}; {obstacles}" if steps else why)
        return
    _change(node, step=step)
    fire(cx, node, Trigger.STEP_FAILED, cx.now + cx.waits.drain_wait)
    note(cx, node, f"{why}, so a {NOUNS[step]} is next")
    cx.enqueue_node(node.name)


def _step_failed(cx: Context, node: Node, repair: Repair, error: str) -> None:
    repair = _end_step(cx, node, repair, error)
    verb = "failed" if repair.step is Step.CHECK else "did not mend it"
    why = f"the {NOUNS[repair.step]} {verb}: {error}"
    _climb(cx, node, repair, ladder.steps_after(repair.step), why)


def _is_overdue(cx: Context, node: Node) -> bool:
    deadline = node.record.lifecycle.deadline
    if cx.world.platform_lost:
        cx.reached(cx.now + cx.waits.client_return_wait)
    return deadline is not None and cx.overdue(deadline)


def _act(cx: Context, node: Node, repair: Repair) -> None:
    step, waits = repair.step, cx.waits
    if step is Step.CHECK:
        _withdraw_order(node)
        fire(cx, node, Trigger.STEP_DONE, cx.now + waits.verify_wait)
    elif ladder.first_possible(cx, node, (step,), repair.devices, planned=True)[0] is None:
        _withdraw_order(node)
        why = f"the {NOUNS[step]} is no longer possible"
        _climb(cx, node, repair, ladder.steps_from(node, step, repair.devices), why)
    else:
        executor = ladder.executor(cx, node, step, repair.devices)
        assert executor
        repair = _change(node, steps=(*repair.steps, StepTaken(step, cx.now)))
        _order(cx, node, repair, step, executor)
        is_quick = step is Step.RESET and executor is not Executor.DEVICE_PLUGIN
        fire(
            cx,
            node,
            Trigger.DRAINED,
            cx.now + (waits.reset_wait if is_quick else waits.reboot_wait),
        )
        note(cx, node, f"it is drained, and its {NOUNS[step]} is left to the {executor}")
    cx.enqueue_node(node.name)


def draining(cx: Context, node: Node, repair: Repair, causes: Sequence[Finding]) -> str:
    """Each of these handlers returns what the repair waits for."""
    has_healed = not causes and node.agent is AgentState.REPORTING
    is_off = cx.config.repairs.mode is not RepairMode.ON
    if is_off or (has_healed and not (repair.steps or repair.request)):
        if repair.steps:
            _give_up(cx, node, "repair was turned off before the node was verified")
        else:
            fire(cx, node, Trigger.CALLED_OFF, lasting=not node.record.lifecycle.planned)
            why = "repair is turned off" if is_off else "it has healed"
            note(cx, node, f"its repair is called off, because {why}")
            cx.enqueue_node(node.name)
        return ""
    if paused := limits.why_paused(cx):
        _withdraw_order(node)
        node.record.lifecycle = replace(node.record.lifecycle, deadline=None)
        return f"the end of the pause: {paused}"
    pods = drain.in_the_way(node, repair.step, repair.devices)
    has_jobs = any(pod.job in cx.world.jobs for pod in pods)
    if repair.awaits_jobs:
        if has_jobs and not (repair.request and repair.request.evicts):
            return f"{listing('pod', (pod.name for pod in pods))} to end"
        if refusal := slots.refusal(cx, node, Slot.ORDERED):
            return f"its turn: {refusal.text}"
        repair = _change(node, awaits_jobs=False)
        phases.index(cx, node)
        limits.offer_repair(cx)
    if node.record.lifecycle.deadline is None:
        node.record.lifecycle = replace(
            node.record.lifecycle, deadline=cx.now + cx.waits.drain_wait
        )
    can_act = not (pods or node.agent is AgentState.AWAITED or cx.world.platform_lost)
    if repair.answer:
        _give_up(cx, node, f"it cannot be drained: {repair.answer}")
        return ""
    if repair.answer == "" and can_act:
        _act(cx, node, repair)
        return ""
    if repair.answer == "" and has_jobs:
        _withdraw_order(node)  # one has come since
    elif repair.order is None and not has_jobs:
        _order(cx, node, repair, Step.DRAIN, Executor.PLATFORM)
    what = repair.progress or "the platform to drain it"
    if pods and not repair.progress:
        what = f"{listing('pod', (pod.name for pod in pods))} to leave"
    if _is_overdue(cx, node):
        _give_up(cx, node, f"its drain has waited {duration(cx.waits.drain_wait)} for {what}")
    return what


def repairing(cx: Context, node: Node, repair: Repair, causes: Sequence[Finding]) -> str:
    order = repair.order
    assert order
    is_done = _boot(node) not in ("", order.boot)
    if order.executor is Executor.DEVICE_PLUGIN:
        is_done |= not any(finding.fault.device in repair.devices for finding in causes)
    elif order.step is Step.RESET:
        is_done |= repair.answer == ""
    what = repair.progress or f"the {NOUNS[order.step]} by the {order.executor}"
    if order.step is not Step.RESET and repair.answer == "":
        what = "a new boot ID"
    if is_done:
        _withdraw_order(node)
        fire(cx, node, Trigger.STEP_DONE, cx.now + cx.waits.verify_wait)
        cx.enqueue_node(node.name)
    elif order.executor is Executor.DEVICE_PLUGIN and not ladder.plugin_resets(
        node, repair.devices
    ):
        _step_failed(cx, node, repair, "the device plugin has given up")
    elif repair.answer:
        _step_failed(cx, node, repair, repair.answer)
    elif _is_overdue(cx, node):
        waited = duration(cx.now - repair.steps[-1].began)
        _step_failed(cx, node, repair, f"it has waited {waited} for {what}")
    return what


def _has_had_its_time(cx: Context, node: Node, repair: Repair) -> bool:
    """Returns whether waiting longer would not clear a doubt."""
    began = (node.record.lifecycle.deadline or 0) - cx.waits.verify_wait
    settle = cx.waits.boot_wait if repair.step is not Step.RESET else RESET_SETTLE
    return bool(inventory.overdue(cx, node)) or cx.overdue(began + min(settle, cx.waits.boot_wait))


def verifying(cx: Context, node: Node, repair: Repair, findings: Sequence[Finding]) -> str:
    doubt = verification.doubt(cx, node, repair, findings)
    if repair.order and repair.order.boot != _boot(node):
        _withdraw_order(node)
        cx.enqueue_node(node.name)
    elif repair.answer == "" and not doubt:
        _return(cx, node, repair)
    elif node.agent is AgentState.AWAITED:
        return "its agent to report"
    elif repair.answer is not None:
        _step_failed(cx, node, repair, repair.answer or doubt)
    elif _is_overdue(cx, node):
        _step_failed(cx, node, repair, doubt or "its check has not ended in time")
    elif repair.order is None and doubt:
        if _has_had_its_time(cx, node, repair):
            _step_failed(cx, node, repair, doubt)
        return f"it to be well: {doubt}"
    elif repair.order is None:
        _order(cx, node, repair, Step.CHECK, Executor.AGENT)
    return "its check"


def _return(cx: Context, node: Node, repair: Repair) -> None:
    before = node.record.lifecycle
    _end_step(cx, node, repair, "")
    _change(node, outcome=RepairOutcome.VERIFIED)
    slots.count(cx, failed=False)
    fire(cx, node, Trigger.VERIFIED)
    if before.lasting:
        node.record.returned = cx.now, before.relapses
    note(cx, node, f"it is verified, and back in service after {duration(cx.now - before.since)}")
    cx.enqueue_node(node.name)


def advance(
    cx: Context, node: Node, causes: Sequence[Finding], findings: Sequence[Finding]
) -> RepairStatus | None:
    repair, phase = node.record.repair, node.record.lifecycle.phase
    assert repair
    if phase is NodePhase.VERIFYING:
        what = verifying(cx, node, repair, findings)
    else:
        what = (draining if phase is NodePhase.DRAINING else repairing)(cx, node, repair, causes)
    is_same = node.record.lifecycle.phase is phase
    return RepairStatus(f"it waits for {what}") if what and is_same else None
