"""Follows `pingmesh-config` and the super pods' nodes, and writes `super-pod-<id>`."""

import asyncio
from collections import Counter
from pathlib import Path

from clusterd.kubeclient.queue import rounds
from clusterd.mindcluster import ping_mesh
from clusterd.mindcluster.slow.path_detector import CODES
from clusterd.platforms.kubernetes.cluster import CLUSTER_SYSTEM, Cluster
from clusterd.platforms.kubernetes.mindcluster.diagnosed_faults import DiagnosedFaults
from clusterd.platforms.kubernetes.mindcluster.slow_paths import SlowPaths
from clusterd.platforms.kubernetes.objects import ConfigMap, Node

_CONFIG = f"{CLUSTER_SYSTEM}/pingmesh-config"
_PREFIX = "super-pod-"
SPACING = 5.0


class PingMeshWriter:
    def __init__(self, cluster: Cluster, faults: DiagnosedFaults, root: str) -> None:
        """`root` is the folder that the server shares with NodeD, if there is one."""
        self._cluster, self._faults = cluster, faults
        self._paths = SlowPaths(cluster, faults, Path(root)) if root else None
        self._intervals: dict[str, int | None] = {}
        self._super_pods: dict[str, dict[str, ping_mesh.MeshNode]] = {}
        self._entries: dict[str, ping_mesh.NodeEntry] = {}  # each node's last valid entry
        self._dirty: set[str] = set()
        self._changed = asyncio.Event()
        cluster.reports.listen(self._config_changed)
        if root:
            cluster.nodes.listen(self._node_changed)

    async def run(self) -> None:
        if not (paths := self._paths):
            self._faults.want(CODES, ())
            return
        for found in await self._cluster.list_config_maps(CLUSTER_SYSTEM, labels="app=pingmesh"):
            name = found.metadata.name.removeprefix(_PREFIX)
            if name != found.metadata.name and name.isdecimal() and "superPodDevice" in found.data:
                self._super_pods.setdefault(name, {})
                self._dirty.add(name)
        await self._cluster.listed()
        await self._write_dirty(paths)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(paths.run())
            async for _ in rounds(self._changed, SPACING):
                await self._write_dirty(paths)

    async def _write_dirty(self, paths: SlowPaths) -> None:
        while self._dirty:
            super_pod = self._dirty.pop()
            if any(self._intervals.values()):
                await self._write(super_pod, paths)
            else:
                await paths.set(super_pod, {}, None)

    def _config_changed(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        found = new or old
        if found is None or found.metadata.key != _CONFIG:
            return
        with self._cluster.problems.reading(f"ConfigMap {_CONFIG}"):
            self._intervals = ping_mesh.read_intervals(new.data if new else {})
            self._dirty.update(self._super_pods)
            if any(self._intervals.values()) and not self._paths:
                raise ValueError("no pings are sent, since the server has no RAS_NET_ROOT_PATH")
            if self._intervals.get("roce"):
                raise ValueError("roce is on, but no pings are sent between super pods")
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

    async def _write(self, super_pod: str, paths: SlowPaths) -> None:
        writer, nodes = self._cluster.writer, self._super_pods.get(super_pod)
        if not nodes:
            self._super_pods.pop(super_pod, None)
            writer.delete_config_map(CLUSTER_SYSTEM, _PREFIX + super_pod)
            await paths.set(super_pod, {}, None)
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
        # The lists go first: NodeD reads its own when the ConfigMap changes.
        interval = self._intervals.get(super_pod, self._intervals.get("global"))
        await paths.set(super_pod, entries, interval)
        data = {"superPodDevice": ping_mesh.write_super_pod(sample, entries)}
        writer.put_config_map(CLUSTER_SYSTEM, _PREFIX + super_pod, data, labels={"app": "pingmesh"})


def _subject(node: str) -> str:
    return f"Node {node}, in the ping mesh"
