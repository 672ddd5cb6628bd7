"""Gives each node that has our taint a condition, which says why."""

import time
from functools import partial
from http import HTTPStatus

from clusterd.bounds import clean_text
from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten
from clusterd.core.model.nodes import NodePhase, NodeView
from clusterd.kubeclient.api import NODES, ApiError
from clusterd.kubeclient.queue import Priority
from clusterd.kubeclient.writer import is_gone
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import Node, NodeCondition
from clusterd.platforms.kubernetes.taints import is_tainted

ISOLATED = "ClusterdIsolated"
_REASONS = {
    NodePhase.PROBATION: "OnProbation",
    NodePhase.DRAINING: "Draining",
    NodePhase.REPAIRING: "Repairing",
    NodePhase.VERIFYING: "Verifying",
    NodePhase.NEEDS_OPERATOR: "KeepsFailing",
}


def _condition(view: NodeView) -> NodeCondition | None:
    if not view.closed:
        return None
    reason = "Held" if view.holds else _REASONS.get(view.lifecycle.phase, "Faulty")
    if view.lifecycle.stays_because and not view.holds:
        reason = "NeedsOperator"
    return NodeCondition(ISOLATED, "True", reason, clean_text(view.closed))


def _present(node: Node) -> NodeCondition | None:
    return next((one for one in node.status.conditions if one.type == ISOLATED), None)


class IsolatedCondition:
    """It follows the taint, since a write of the status would make the taint's patch conflict.

    Must be created before the cluster runs. It skips nodes that the core has not published.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._wanted: dict[str, NodeCondition | None] = {}
        self._since: dict[str, str] = {}  # as written, since the cache may not show that yet
        cluster.nodes.listen(lambda old, new: self._check(new.metadata.name) if new else None)

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            self._wanted[effect.node.name] = _condition(effect.node)
            if not effect.node.closed:
                self._since.pop(effect.node.name, None)
            self._check(effect.node.name)
        elif isinstance(effect, NodeForgotten):
            self._wanted.pop(effect.name, None)
            self._since.pop(effect.name, None)

    def _outdated(self, name: str) -> Node | None:
        node = self._cluster.nodes.objects.get(name)
        if node is None or name not in self._wanted:
            return None
        wanted = self._wanted[name]
        return node if is_tainted(node) == bool(wanted) and _present(node) != wanted else None

    def _check(self, name: str) -> None:
        if self._outdated(name):
            key = f"{NODES.path(name=name)}#condition"
            self._cluster.writer.submit(key, partial(self._write, name), Priority.BULK)

    async def _write(self, name: str) -> None:
        if (node := self._outdated(name)) is None:
            return
        change = {"type": ISOLATED, "$patch": "delete"}
        if wanted := self._wanted[name]:
            now, present = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), _present(node)
            change = {"type": ISOLATED, "status": wanted.status, "lastHeartbeatTime": now}
            change |= {"reason": wanted.reason, "message": wanted.message}
            if present is None or present.status != wanted.status:
                change["lastTransitionTime"] = self._since.setdefault(name, now)
        patch = {"metadata": {"uid": node.metadata.uid}, "status": {"conditions": [change]}}
        try:
            await self._cluster.api.request("PATCH", f"{NODES.path(name=name)}/status", patch)
        except ApiError as error:
            # MindCluster's role may not write a node's status.
            if error.status != HTTPStatus.FORBIDDEN and not is_gone(error):
                raise
