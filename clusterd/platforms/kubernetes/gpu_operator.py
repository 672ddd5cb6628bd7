"""Stops the GPU Operator's clients of a node's GPUs for a reset, and starts them again after it.

Their DaemonSets select a label of the node. While they are stopped it has a value that only we
write, so a restarted server finds what it must put back, and never takes over another's label.
"""

from contextlib import suppress
from functools import partial

from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten
from clusterd.core.model.repairs import Step
from clusterd.kubeclient.api import NODES, NotFoundError
from clusterd.kubeclient.queue import Priority
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import Node

# Not `gpu.deploy.client`: our own agent would go, and it is to carry out the reset.
CLIENT_LABELS = frozenset(
    f"nvidia.com/gpu.deploy.{client}"
    for client in (
        "device-plugin",
        "gpu-feature-discovery",
        "dcgm",
        "dcgm-dra",
        "dcgm-exporter",
        "dcgm-exporter-dra",
    )
)
RUNNING, PAUSED = "true", "paused-for-clusterd-reset"


def _labels_at(node: Node, value: str) -> list[str]:
    return [label for label in CLIENT_LABELS if node.metadata.labels.get(label) == value]


class GpuClients:
    """Must be created before the cluster runs. It skips nodes that the core has not published."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._in_reset: dict[str, bool] = {}
        cluster.nodes.listen(lambda old, new: self._check(new.metadata.name) if new else None)

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            name, repair = effect.node.name, effect.node.repair
            order = repair.order if repair else None
            self._in_reset[name] = bool(order and order.devices and order.step is not Step.CHECK)
            self._check(name)
        elif isinstance(effect, NodeForgotten):
            self._in_reset.pop(effect.name, None)

    async def stop(self, node: Node) -> None:
        """Raises ApiError, also if the node has changed since it was read."""
        await self._relabel(node, RUNNING, PAUSED)

    def _check(self, name: str) -> None:
        node = self._cluster.nodes.objects.get(name)
        if node and self._in_reset.get(name) is False and _labels_at(node, PAUSED):
            key = f"{NODES.path(name=name)}#clients"
            self._cluster.writer.submit(key, partial(self._start, name), Priority.HEALTH)

    async def _start(self, name: str) -> None:
        with suppress(NotFoundError):
            node = await self._cluster.api.get(NODES.path(name=name), Node)
            if not self._in_reset.get(name):
                await self._relabel(node, PAUSED, RUNNING)

    async def _relabel(self, node: Node, old: str, new: str) -> None:
        if labels := dict.fromkeys(_labels_at(node, old), new):
            metadata = {"resourceVersion": node.metadata.resource_version, "labels": labels}
            path = NODES.path(name=node.metadata.name)
            await self._cluster.api.request("PATCH", path, {"metadata": metadata})
