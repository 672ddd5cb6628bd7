"""Finds the pods, jobs and ranks that a node's faults affect."""

from collections.abc import Iterator

from clusterd.core.context import Context
from clusterd.core.model.faults import AGENT, DEVICE_MISSING, OPERATOR, SERVER, Fault, Finding
from clusterd.core.model.pods import Pod
from clusterd.core.model.state import Job, Node
from clusterd.core.prose import describe


def named_devices(node: Node, pod: Pod) -> tuple[str, ...] | None:
    """Returns the pod's devices, as the platform or else the agent names them, or None."""
    if not pod.devices_unnamed:
        return pod.devices
    report = node.reports.get(AGENT)
    for namespace, name, devices in report.holders if report else ():
        if (namespace, name) == (pod.namespace, pod.name):
            return devices
    return None


def affects(node: Node, pod: Pod, fault: Fault) -> bool:
    if fault.device is None:
        return True
    if (devices := named_devices(node, pod)) is not None:
        return fault.device in devices
    if fault.code == DEVICE_MISSING:  # it has not been there since the pod started
        return False
    kinds = {
        device.resource
        for report in node.reports.values()
        for device in report.devices
        if device.id == fault.device and device.resource
    }
    return pod.resource in kinds or not kinds


def describe_for(node: Node, pod: Pod, fault: Fault) -> str:
    text = describe(node.name, fault)
    if fault.device is not None and named_devices(node, pod) is None:
        return f"{text}, which counts against {pod.name} as it is unknown which devices that holds"
    return text


def origin_of(node: Node, finding: Finding) -> str:
    """Returns who reported the fault. The journal has a public fault's origin already."""
    if finding.source == AGENT:
        return (
            f"the node's agent at {node.agent_origin}" if node.agent_origin else "the node's agent"
        )
    return "" if finding.source in (OPERATOR, SERVER) else finding.source


def holders(cx: Context, node: Node, fault: Fault) -> Iterator[tuple[Job, Pod]]:
    """Yields the unfinished pods that the fault affects, with their jobs."""
    for pod in node.pods.values():
        if pod.is_live and (job := cx.world.jobs.get(pod.job)) and affects(node, pod, fault):
            yield job, pod


def ranks_hit(job: Job, pod: Pod, fault: Fault) -> range:
    if pod.rank is None or job.roster.at(pod.rank) != pod:
        return range(0)
    ranks = job.ranks.of_pod(pod.rank)
    if fault.device in pod.devices:
        position = pod.devices.index(fault.device)
        return ranks[position : position + 1]
    return ranks


def devices_in_use(node: Node) -> frozenset[str]:
    in_use: set[str] = set()
    for pod in node.pods.values():
        if pod.is_live:
            devices = named_devices(node, pod)
            if devices is None:
                devices = tuple(d.id for r in node.reports.values() for d in r.devices)
            in_use.update(devices)
    return frozenset(in_use)
