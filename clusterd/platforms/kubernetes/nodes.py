"""Turns nodes into events."""

from clusterd.bounds import clean_name
from clusterd.core.model.events import NodeGone, NodeSeen
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.spares import Placeholder
from clusterd.mindcluster import annotations
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import Node, Pod
from clusterd.platforms.kubernetes.topology import topology_of
from clusterd.workloads.policy import whole_number


def is_ascend_950(node: Node) -> bool:
    return node.metadata.annotations.get("serverType", "").strip() == "npu"


class NodeWatch:
    def __init__(self, cluster: Cluster, ascend_hot_reset: bool = True) -> None:
        self._ascend_hot_reset = ascend_hot_reset
        self._problems, self._post = cluster.problems, cluster.post
        self._facts: dict[str, NodeFacts] = {}
        self._cluster = cluster

    def on_placeholder(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod and (node := self._cluster.nodes.objects.get(pod.spec.node_name)):
            self.on_node(node, node)

    def _placeholder(self, name: str) -> Placeholder | None:
        held = [
            one for pod in self._cluster.placeholders_on(name) for one in pod.accelerator_limits
        ]
        devices = sum(whole_number(amount) or 0 for _, amount in held)
        return Placeholder(held[0][0], devices) if held else None

    def on_node(self, old: Node | None, node: Node | None) -> None:
        if node is None:
            assert old
            self._facts.pop(old.metadata.name, None)
            self._problems.set(f"Node {old.metadata.name} baseDeviceInfos", "")
            self._problems.set(f"Node {old.metadata.name} ResetInfo", "")
            self._post(NodeGone(old.metadata.name))
            return
        name, notes = node.metadata.name, node.metadata.annotations
        known = self._facts.get(name)
        shared = known.shared_memory_ids if known else ()
        gave_up = known.plugin_gave_up if known else ()
        if not (known and old and old.metadata.annotations == notes):
            with self._problems.reading(f"Node {name} baseDeviceInfos"):
                shared = _shared_memory_ids(node)
            with self._problems.reading(f"Node {name} ResetInfo"):
                gave_up = ()  # if it is unreadable, the plugin may still be at work
                gave_up = annotations.read_failed_resets(notes.get("ResetInfo", ""))
        serial = clean_name(notes.get("product-serial-number", ""))
        # Kernels differ in the UUID's letter case, which must not look like another machine.
        machine = clean_name(node.status.node_info.system_uuid.lower())
        facts = NodeFacts(
            node.ready,
            node.address,
            serial,
            shared_memory_ids=shared,
            machine=machine,
            boot=clean_name(node.status.node_info.boot_id),
            offers_devices=node.status.offers_devices,
            cordoned=node.spec.unschedulable,
            plugin_resets=self._ascend_hot_reset and node.status.has_ascend_chips,
            plugin_gave_up=gave_up,
            topology=topology_of(node.metadata.labels),
            placeholder=self._placeholder(name),
        )
        if facts != known:
            self._facts[name] = facts
            self._post(NodeSeen(name, facts))


def _shared_memory_ids(node: Node) -> tuple[str, ...]:
    notes = node.metadata.annotations
    in_super_pod = not notes.get("superPodID", "").strip().startswith("-")
    if not in_super_pod or is_ascend_950(node) or "baseDeviceInfos" not in notes:
        return ()
    return annotations.read_super_device_ids(notes["baseDeviceInfos"])
