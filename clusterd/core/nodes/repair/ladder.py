"""Chooses the step that a node's faults need, and the next one that may be taken."""

from collections.abc import Sequence

from clusterd.core.context import Context
from clusterd.core.health import presence
from clusterd.core.model.faults import Finding, Level, Part
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.repairs import LADDER, Executor, Step
from clusterd.core.model.state import Node

_DAY = 86400
# How often a step may be taken on one node, and within what time.
BUDGETS = {
    Step.RESET: (2, _DAY, "a day"),
    Step.REBOOT: (2, 7 * _DAY, "a week"),
    Step.POWER_CYCLE: (1, 7 * _DAY, "a week"),
}
NOUNS = {
    Step.RESET: "reset",
    Step.REBOOT: "reboot",
    Step.POWER_CYCLE: "power cycle",
    Step.CHECK: "check",
}


def _step_for(cx: Context, finding: Finding) -> Step | None:
    fault, listed = finding.fault, cx.config.repairs.first_steps
    if presence.is_down(finding):
        return Step.REBOOT
    step = listed.get(f"{fault.code}/{fault.level}") or listed.get(fault.code)
    step = step or listed.get(f"{fault.component}/{fault.level}")
    if fault.level is Level.MANUALLY_SEPARATE:
        return None
    needs_reset = fault.level in (Level.RESTART, Level.FREE_RESTART)
    step = step or (Step.RESET if needs_reset else None)
    return Step.REBOOT if step is Step.RESET and fault.part is not Part.DEVICE else step


def needed(cx: Context, node: Node, causes: Sequence[Finding]) -> tuple[Step | None, str]:
    """Returns the lowest step that can mend every lasting fault, or None and why there is none."""
    highest = Step.RESET
    for finding in causes:
        if finding.fault.level.withholds and not finding.fault.level.is_transient:
            if (step := _step_for(cx, finding)) is None:
                return None, f"no reset or reboot mends it: {cx.describe(node, finding.fault)}"
            highest = max(highest, step, key=LADDER.index)
    return highest, ""


def devices_to_reset(causes: Sequence[Finding]) -> tuple[str, ...]:
    faults = (finding.fault for finding in causes if finding.fault.level.withholds)
    return tuple(sorted({f.unit for f in faults if f.device and not f.level.is_transient}))


def plugin_resets(node: Node, devices: Sequence[str]) -> bool:
    """Returns whether the device plugin may be at one of the devices, now or once it is idle."""
    facts = node.facts
    return bool(facts and facts.plugin_resets and set(devices) - set(facts.plugin_gave_up))


def executor(cx: Context, node: Node, step: Step, devices: Sequence[str]) -> Executor | None:
    if step is Step.RESET and node.facts and node.facts.plugin_resets:
        return Executor.DEVICE_PLUGIN if plugin_resets(node, devices) else None
    if chosen := cx.config.repairs.executors.get(step):
        return chosen
    is_heard = node.agent in (AgentState.REPORTING, AgentState.AWAITED)
    return Executor.AGENT if is_heard and step in node.permitted_steps else None


def _obstacle(cx: Context, node: Node, step: Step, devices: Sequence[str], planned: bool) -> str:
    if step is Step.RESET and not devices:
        return "no device is known to need one"
    if step is not Step.RESET and plugin_resets(node, devices):
        return "the device plugin has not given up its own reset"
    if executor(cx, node, step, devices) is None:
        if step is Step.POWER_CYCLE:
            return "none is set up"
        is_heard = node.agent is AgentState.REPORTING
        return "the node's own file permits none" if is_heard else "its agent is not heard"
    most, window, words = BUDGETS[step]
    repairs = (*node.record.repairs, *filter(None, [node.record.repair]))
    taken = (one for repair in repairs if repair.request is None for one in repair.steps)
    recent = [one.began for one in taken if one.step is step and cx.now < one.began + window]
    if len(recent) >= most and not planned:
        cx.reached(recent[-most] + window)
        return f"it has had its {most} in {words}"
    return ""


def first_possible(
    cx: Context, node: Node, steps: Sequence[Step], devices: Sequence[str], planned: bool = False
) -> tuple[Step | None, str]:
    """Returns the first of the steps that can be taken, or None and why none can."""
    reasons = []
    for step in steps:
        if not (why := _obstacle(cx, node, step, devices, planned)):
            return step, ""
        reasons.append(f"no {NOUNS[step]}, as {why}")
    return None, "; ".join(reasons) or "there is no step left"


def steps_from(node: Node, step: Step, devices: Sequence[str]) -> Sequence[Step]:
    """A device that its plugin still resets gets that turn first, whatever its fault."""
    return LADDER if plugin_resets(node, devices) else LADDER[LADDER.index(step) :]


def steps_after(step: Step) -> Sequence[Step]:
    return LADDER[LADDER.index(step) + 1 :] if step in LADDER else ()
