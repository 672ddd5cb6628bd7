"""Chooses nodes and devices for a gang of pods."""

from collections.abc import Iterable, Mapping, Sequence

from clusterd.core.model.faults import Health, Level
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.pods import Pod
from clusterd.platforms.local.nodes import is_allowed

Assignment = tuple[str, tuple[str, ...]]  # a node, and devices on it


def usable_devices(node: NodeView, resource: str, avoid_sub_health: bool) -> list[str] | None:
    """Returns None if the node takes no pods at all."""
    sub_healthy = {
        finding.fault.device
        for finding in node.visible
        if avoid_sub_health and finding.fault.level is Level.SUB_HEALTH
    }
    if not node.takes_pods or None in sub_healthy:
        return None
    barred = node.withheld_devices | sub_healthy
    return [
        one.id
        for one in node.devices
        if one.resource == resource and one.id not in barred and is_allowed(one)
    ]


def place(
    gang: Sequence[Pod],
    placed: Iterable[Pod],
    nodes: Sequence[NodeView],
    last_nodes: Mapping[str, str],
    avoid_sub_health: bool,
) -> dict[str, Assignment] | None:
    """Places all of `gang` or none of it, and returns the places by pod name.

    A virtual node holds one pod, and a real one as many as it has devices for. A healthy node is
    preferred, then the pod's last node, then one that was no pod's last, then the first listed.
    """
    assigned = {pod.name: (pod.node, pod.devices) for pod in placed}
    for pod in sorted(gang, key=lambda pod: -pod.wants):
        choices = []
        for order, node in enumerate(nodes):
            held = [devices for name, devices in assigned.values() if name == node.name]
            usable = usable_devices(node, pod.resource, avoid_sub_health)
            if usable is None or (held and node.facts and node.facts.virtual):
                continue
            free = [device for device in usable if not any(device in some for some in held)]
            if len(free) >= pod.wants:
                preference = (
                    node.health is not Health.HEALTHY,
                    node.name != last_nodes.get(pod.name),
                    node.name in last_nodes.values(),
                    order,
                )
                choices.append((preference, node.name, tuple(free[: pod.wants])))
        if not choices:
            return None
        assigned[pod.name] = min(choices)[1:]
    return {pod.name: assigned[pod.name] for pod in gang}
