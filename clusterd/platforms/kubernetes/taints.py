"""Keeps our taints on exactly the nodes that the core has closed, or holds as spares."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from http import HTTPStatus

from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten, PauseChanged
from clusterd.kubeclient.api import NODES, ApiError, NotFoundError
from clusterd.kubeclient.queue import Done, Priority
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.events import record_event
from clusterd.platforms.kubernetes.objects import Node

TAINT = {"key": "clusterd/unhealthy", "effect": "NoSchedule"}
SPARE = "clusterd/spare"
_Taint = dict[str, str | None]


def spare_taint(job: str) -> _Taint:
    """Its value names the job that the spare is offered to. Not every id is a valid value."""
    value = {"value": blake2b(job.encode(), digest_size=8).hexdigest()} if job else {}
    return {"key": SPARE, "effect": "NoSchedule", **value}


def _is_ours(taint: _Taint) -> bool:
    return TAINT.items() <= taint.items()


def is_tainted(node: Node) -> bool:
    return any(map(_is_ours, node.spec.taints))


class Taints:
    """Must be created before the cluster runs. It skips nodes that the core has not published."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._closed: dict[str, str] = {}  # why, or empty for an open node
        self._held: set[str] = set()  # by an operator
        self._spares: dict[str, _Taint] = {}
        self._paused = False
        self._answers: dict[str, Done] = {}  # by node, while its write is under way
        cluster.nodes.listen(self._on_node)

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            name, reason = effect.node.name, effect.node.closed
            flipped = bool(reason) != bool(self._closed.get(name))
            self._closed[name] = reason
            before = self._spares.pop(name, None)
            if effect.node.spare:
                self._spares[name] = spare_taint(effect.node.spare.job)
            flipped |= before != self._spares.get(name)
            (self._held.add if effect.node.holds else self._held.discard)(name)
            if flipped if name in self._answers else self._differs(name):
                self._submit(name)
        elif isinstance(effect, NodeForgotten):
            self._closed.pop(effect.name, None)
            self._held.discard(effect.name)
            self._spares.pop(effect.name, None)
            self._cluster.problems.set(_subject(effect.name), "")
        elif isinstance(effect, PauseChanged):
            self._paused = effect.paused
            for name, reason in self._closed.items():
                if (reason or name in self._spares) and self._differs(name):
                    self._submit(name)

    def after(self, nodes: Iterable[str], then: Done) -> None:
        """Calls `then` once each closed or spare node of these is tainted, or has failed to be."""
        ours = (name for name in nodes if self._closed.get(name) or name in self._spares)
        due = {name for name in ours if name in self._answers or self._differs(name)}
        errors: list[str] = []

        def written(name: str, error: str) -> None:
            due.remove(name)
            if error:
                errors.append(f"node {name} cannot be tainted: {error}")
            if not due:
                then(errors[0] if errors else "")

        if not due:
            then("")
        for name in list(due):
            self._submit(name, partial(written, name))

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and self._differs(new.metadata.name):
            self._submit(new.metadata.name)

    def _differs(self, name: str) -> bool:
        node = self._cluster.nodes.objects.get(name)
        return node is not None and self._needs_write(node)

    def _needs_write(self, node: Node) -> bool:
        return self._must_flip(node) or self._spare_differs(node)

    def _spare_differs(self, node: Node) -> bool:
        name = node.metadata.name
        found = next((taint for taint in node.spec.taints if taint["key"] == SPARE), None)
        if name not in self._closed or (self._paused and found is None):
            return False
        return found != self._spares.get(name)

    def _must_flip(self, node: Node) -> bool:
        """In a pause only an operator's hold adds a taint, even if the core decided earlier."""
        name = node.metadata.name
        reason = self._closed.get(name)
        if reason is None or (reason and self._paused and name not in self._held):
            return False
        return is_tainted(node) != bool(reason)

    def _submit(self, name: str, done: Done | None = None) -> None:
        writer, action = self._cluster.writer, partial(self._write, name)
        answer = self._answers.setdefault(name, partial(self._answered, name))
        for waiter in filter(None, (answer, done)):
            writer.submit(_key(name), action, Priority.EVICTION, waiter)

    def _answered(self, name: str, error: str) -> None:
        if not self._cluster.writer.holds(_key(name)):
            self._answers.pop(name, None)
        self._cluster.problems.set(_subject(name), error if name in self._closed else "")

    async def _write(self, name: str) -> None:
        cached = self._cluster.nodes.objects.get(name)
        with suppress(NotFoundError):
            # The cache may be behind, even behind our own last write.
            if cached and not await self._patch(cached):
                fresh = await self._cluster.api.get(NODES.path(name=name), Node)
                await self._patch(fresh, may_be_stale=False)

    async def _patch(self, node: Node, may_be_stale: bool = True) -> bool:
        """Returns whether it wrote. The list is replaced whole; the version guards other taints."""
        if not self._needs_write(node):
            return False
        name = node.metadata.name
        reason, flips, taints = self._closed[name], self._must_flip(node), [*node.spec.taints]
        if flips:
            taints = [taint for taint in taints if not _is_ours(taint)]
            taints += [{**TAINT}] if reason else []
        if self._spare_differs(node):
            taints = [taint for taint in taints if taint["key"] != SPARE]
            taints += [self._spares[name]] if name in self._spares else []
        patch = {
            "metadata": {"resourceVersion": node.metadata.resource_version},
            "spec": {"taints": taints},
        }
        try:
            await self._cluster.api.request("PATCH", NODES.path(name=name), patch)
        except ApiError as error:
            if may_be_stale and error.status == HTTPStatus.CONFLICT:
                return False
            raise
        about = {"kind": "Node", "name": name, "uid": name}  # as the kubelet refers to its node
        if flips and reason:
            record_event(self._cluster, about, "Isolated", f"It gets no new pods: {reason}")
        elif flips:
            message = "Nothing keeps it out of service any more."
            record_event(self._cluster, about, "Released", message, warning=False)
        return True


def _key(name: str) -> str:
    return f"{NODES.path(name=name)}#taint"


def _subject(name: str) -> str:
    return f"Node {name} taint"
