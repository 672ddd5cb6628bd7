"""Writes `super-pod-<id>` for as long as `pingmesh-config` turns the ping mesh on."""

import asyncio
from collections import Counter

from clusterd.kubeclient.queue import rounds
from clusterd.mindcluster import ping_mesh
from clusterd.platforms.kubernetes.cluster import CLUSTER_SYSTEM, Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap, Node

_CONFIG = f"{CLUSTER_SYSTEM}/pingmesh-config"
_PREFIX = "super-pod-"
SPACING = 5.0


class PingMeshWriter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._active = False
        self._super_pods: dict[str, dict[str, ping_mesh.MeshNode]] = {}
        self._entries: dict[str, ping_mesh.NodeEntry] = {}  # each node's last valid entry
        self._dirty: set[str] = set()
        self._changed = asyncio.Event()
        cluster.reports.listen(self._config_changed)
        cluster.nodes.listen(self._node_changed)

    async def run(self) -> None:
        for found in await self._cluster.list_config_maps(CLUSTER_SYSTEM, labels="app=pingmesh"):
            if found.metadata.name.startswith(_PREFIX) and "superPodDevice" in found.data:
                self._dirty.add(found.metadata.name.removeprefix(_PREFIX))
        await self._cluster.listed()
        async for _ in rounds(self._changed, SPACING):
            while self._active and self._dirty:
                self._write(self._dirty.pop())
                await asyncio.sleep(0)

    def _config_changed(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        found = new or old
        if found is None or found.metadata.key != _CONFIG:
            return
        with self._cluster.problems.reading(f"ConfigMap {_CONFIG}"):
            self._active = ping_mesh.is_active(new.data if new else {})
        self._changed.set()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        before, after = (
            ping_mesh.mesh_node(node.metadata.labels, node.metadata.annotations) if node else None
            for node in (old, new)
        )
        if before == after:
            return
        if old and before:
            del self._super_pods[before.super_pod][old.metadata.name]
            self._dirty.add(before.super_pod)
            if after is None:
                self._entries.pop(old.metadata.name, None)
                self._cluster.problems.set(_subject(old.metadata.name), "")
        if new and after:
            self._super_pods.setdefault(after.super_pod, {})[new.metadata.name] = after
            self._dirty.add(after.super_pod)
        self._changed.set()

    def _write(self, super_pod: str) -> None:
        writer, nodes = self._cluster.writer, self._super_pods.get(super_pod)
        if not nodes:
            self._super_pods.pop(super_pod, None)
            writer.delete_config_map(CLUSTER_SYSTEM, _PREFIX + super_pod)
            return
        version = Counter(node.version for node in nodes.values()).most_common(1)[0][0]
        for name, node in nodes.items():
            with self._cluster.problems.reading(_subject(name)):
                if node.version != version:
                    self._entries.pop(name, None)
                    raise ValueError(f"the other nodes of its super pod have serverType {version}")
                self._entries[name] = ping_mesh.node_entry(name, node)
        sample = next(node for node in nodes.values() if node.version == version)
        entries = {name: self._entries[name] for name in nodes if name in self._entries}
        data = {"superPodDevice": ping_mesh.write_super_pod(sample, entries)}
        writer.put_config_map(CLUSTER_SYSTEM, _PREFIX + super_pod, data, labels={"app": "pingmesh"})


def _subject(node: str) -> str:
    return f"Node {node}, in the ping mesh"
