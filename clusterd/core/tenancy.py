"""Finds the pods, jobs and ranks that a node's faults affect."""

import re
from collections.abc import Iterator

from clusterd.core.context import Context
from clusterd.core.model.faults import (
    AGENT,
    DEVICE_MISSING,
    OPERATOR,
    REPAIR,
    SERVER,
    Fault,
    Finding,
    Report,
)
from clusterd.core.model.pods import Pod
from clusterd.core.model.state import Job, Node

SHORTFALL = "allocatable-shortfall"  # a fault's code. It concerns only the pods yet to be placed
UNKNOWN_INSTANCE = "?"  # the pod may hold some part of the device, or none

_ADDRESS = re.compile(r"(?:0000)?([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?")
_NO_REPORT = Report()


def _id_of(node: Node, name: str) -> str | None:
    """Returns what faults call the device with that id, PCI address or UUID, if that is known."""
    if name.isdigit():
        return name
    folded = name.lower()
    bus = address[1] if (address := _ADDRESS.fullmatch(folded)) else None
    found = {
        device.id
        for report in node.reports.values()
        for device in report.devices
        # CUDA takes the start of a UUID for the whole.
        if name == device.id or device.bus == bus or device.uuid.lower().startswith(folded)
    }
    return found.pop() if len(found) == 1 else bus


def _listed(rows: tuple[tuple[str, str, tuple[str, ...]], ...], pod: Pod) -> tuple[str, ...]:
    for namespace, name, held in rows:
        if name == pod.name and namespace == pod.namespace:
            return held
    return ()


def device_ids(node: Node, pod: Pod) -> tuple[str | None, ...]:
    """Returns the ids of the pod's devices. None stands for any that are not known."""
    if not pod.devices_unnamed:
        return tuple(_id_of(node, name) for name in pod.devices)
    listed = _listed(node.reports.get(AGENT, _NO_REPORT).holders, pod)
    return listed or ((None,) if pod.wants else ())


def _instances_of(device: str, instances: tuple[str, ...]) -> set[str]:
    return {one.removeprefix(f"{device}/") for one in instances if one.startswith(f"{device}/")}


def _reaches(fault: Fault, instances: tuple[str, ...]) -> bool:
    """Returns whether a device's fault concerns a holder that has these instances, if any."""
    held = _instances_of(fault.unit, instances)
    if held and fault.instance:
        return fault.instance in held
    return not (fault.level.is_transient and held == {UNKNOWN_INSTANCE})


def affects(node: Node, pod: Pod, fault: Fault) -> bool:
    if pod.is_idle:
        return False
    if fault.device is None:
        return fault.code != SHORTFALL
    devices = device_ids(node, pod)
    if fault.device in devices or fault.device in pod.devices:
        return _reaches(fault, _listed(node.reports.get(AGENT, _NO_REPORT).instances, pod))
    # A missing device has not been there since the pod started.
    if None not in devices or fault.instance or fault.code == DEVICE_MISSING:
        return False
    vendors = {
        device.resource.partition("/")[0]
        for report in node.reports.values()
        for device in report.devices
        if device.id == fault.device and device.resource
    }
    return not (vendors and pod.resource) or pod.resource.partition("/")[0] in vendors


def has_several_holders(node: Node, fault: Fault) -> bool:
    """Counts the pods that only the agent knows of too, and those that have only just ended."""
    report = node.reports.get(AGENT, _NO_REPORT)
    instances = {(namespace, name): held for namespace, name, held in report.instances}
    live = [pod for pod in node.pods.values() if pod.is_live]
    found = {(pod.namespace, pod.name) for pod in live if affects(node, pod, fault)}
    # Where the platform names the devices, the kubelet's ids may not be the ones in use.
    if not any(pod.devices for pod in live):
        found.update(
            (namespace, name)
            for namespace, name, devices in report.holders
            if fault.device in devices and _reaches(fault, instances.get((namespace, name), ()))
        )
    return len(found) > 1


def describe_for(cx: Context, node: Node, pod: Pod, fault: Fault) -> str:
    text = cx.describe(node, fault)
    devices = device_ids(node, pod)
    instances = _listed(node.reports.get(AGENT, _NO_REPORT).instances, pod)
    unresolved = len(devices) > 1 and _instances_of(fault.unit, instances) == {UNKNOWN_INSTANCE}
    unlisted = None in devices and fault.device not in devices
    if fault.device is not None and (unresolved or unlisted):
        return f"{text}, which counts against {pod.name} as it is unknown which devices that holds"
    return text


def origin_of(node: Node, finding: Finding) -> str:
    """Returns who reported the fault. The journal has a public fault's origin already."""
    if finding.source == AGENT:
        return (
            f"the node's agent at {node.agent_origin}" if node.agent_origin else "the node's agent"
        )
    return "" if finding.source in (OPERATOR, REPAIR, SERVER) else finding.source


def holders(cx: Context, node: Node, fault: Fault) -> Iterator[tuple[Job, Pod]]:
    """Yields the unfinished pods that the fault affects, with their jobs."""
    for pod in node.pods.values():
        if pod.is_live and (job := cx.world.jobs.get(pod.job)) and affects(node, pod, fault):
            yield job, pod


def ranks_on(cx: Context, pod: Pod, ranks: range, fault: Fault) -> range:
    """Returns the one of the pod's ranks that runs on the faulty device, or else all of them."""
    node = cx.world.nodes.get(pod.node)
    devices = [_id_of(node, name) or name for name in pod.devices] if node else [*pod.devices]
    if fault.device is None or devices.count(fault.device) != 1:
        return ranks
    position = devices.index(fault.device)
    return ranks[position : position + 1]


def ranks_hit(cx: Context, job: Job, pod: Pod, fault: Fault) -> range:
    if pod.rank is None or job.roster.at(pod.rank) != pod:
        return range(0)
    return ranks_on(cx, pod, job.ranks.of_pod(pod.rank), fault)


def devices_in_use(node: Node) -> frozenset[str]:
    held = {device for pod in node.pods.values() if pod.is_live for device in device_ids(node, pod)}
    if None in held:
        held.update(device.id for report in node.reports.values() for device in report.devices)
    return frozenset(device for device in held if device is not None)
