"""Finds the pods that are in the way of a repair, and tells their jobs to move.

A job's pods leave by its own recovery, and only if it consents. The platform evicts all others.
"""

from collections.abc import Sequence

from clusterd.core.context import Context
from clusterd.core.model.faults import REPAIR, Fault, Finding, Level, Part
from clusterd.core.model.nodes import NodePhase
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Eviction
from clusterd.core.model.repairs import Step
from clusterd.core.model.state import Node
from clusterd.core.tenancy import affects


def in_the_way(node: Node, step: Step, devices: Sequence[str]) -> list[Pod]:
    """A pod that is being deleted from a dead node will never be seen to stop."""
    is_up = bool(node.facts and node.facts.ready)
    pods = [pod for pod in node.pods.values() if pod.is_live and (is_up or not pod.terminating)]
    if step is not Step.RESET or (node.facts and node.facts.plugin_resets):
        return [pod for pod in pods if not pod.tied_to_node]
    faults = [Fault("", Level.RESTART, unit=device) for device in devices]
    return [pod for pod in pods if pod.is_idle or any(affects(node, pod, f) for f in faults)]


def will_leave(cx: Context, pod: Pod) -> bool:
    job = cx.world.jobs.get(pod.job)
    if job is None or pod.terminating:
        return True
    if pod.is_idle:
        return False
    consents = job.policy.eviction is not Eviction.OFF and not job.policy.platform_driven
    return consents and not (job.spec.other_rescheduler or job.spec.controller.objection_to(pod))


def notices(cx: Context, node: Node) -> dict[str, Finding]:
    """Returns a finding for each pod that its job is to move, by uid. Only the job sees it."""
    repair = node.record.repair
    if repair is None or node.record.lifecycle.phase is not NodePhase.DRAINING:
        return {}
    if repair.awaits_jobs or (repair.request and not repair.request.evicts):
        return {}
    text = "the node is drained for a repair"
    fault = Fault("", Level.SEPARATE_NODE, Part.HOST, "", "System", message=text)
    finding = Finding(fault, REPAIR, repair.began, stops_jobs=True)
    pods = in_the_way(node, repair.step, repair.devices)
    return {pod.uid: finding for pod in pods if will_leave(cx, pod)}
