"""Clears a node for its repair, for as long as the core's order stands. It never forces a pod."""

import asyncio
import logging
from collections import defaultdict
from datetime import datetime
from http import HTTPStatus

from msgspec import field

from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten, RepairOrdered
from clusterd.core.model.events import RepairAnswered
from clusterd.core.model.repairs import Repair, RepairOrder, Step
from clusterd.core.prose import listing
from clusterd.kubeclient.api import NODES, PODS, ApiError
from clusterd.kubeclient.objects import Slim
from clusterd.platforms.kubernetes.cluster import Cluster, concerns_us
from clusterd.platforms.kubernetes.events import record_event
from clusterd.platforms.kubernetes.gpu_operator import CLIENT_LABELS, GpuClients
from clusterd.platforms.kubernetes.jobs import JobWatch
from clusterd.platforms.kubernetes.objects import Node, Pod, PodSpec
from clusterd.platforms.kubernetes.pods import PodWatch
from clusterd.platforms.kubernetes.taints import TAINT, Taints, is_tainted

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5
_LEAVING = "to leave"


class _Toleration(Slim):
    key: str = ""
    effect: str = ""


class _Placement(PodSpec):
    node_selector: dict[str, str] = {}
    tolerations: tuple[_Toleration, ...] = ()


class _Resident(Pod):
    """A pod with the fields that only a drain reads."""

    spec: _Placement = field(default_factory=_Placement)

    @property
    def is_tied_to_node(self) -> bool:
        owner = self.metadata.controller
        is_static = "kubernetes.io/config.mirror" in self.metadata.annotations
        return is_static or bool(owner and owner.kind in ("DaemonSet", "Node"))

    def came_despite_taint(self, since: float) -> bool:
        made = datetime.fromisoformat(self.metadata.creation_timestamp or "").timestamp()
        return made >= int(since) and any(
            one.key in ("", TAINT["key"]) and one.effect in ("", TAINT["effect"])
            for one in self.spec.tolerations
        )


class Drains:
    def __init__(
        self, cluster: Cluster, pods: PodWatch, jobs: JobWatch, taints: Taints, clients: GpuClients
    ) -> None:
        self._cluster, self._pods, self._jobs = cluster, pods, jobs
        self._taints, self._clients = taints, clients
        self._repairs: dict[str, Repair] = {}
        self._committed: dict[str, RepairOrder] = {}
        self._running: dict[str, tuple[RepairOrder, asyncio.Task[None]]] = {}  # by node

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, RepairOrdered) and effect.order.step is Step.DRAIN:
            self._committed[effect.node] = effect.order
            if repair := self._repairs.get(effect.node):
                self._follow(effect.node, repair)
        elif isinstance(effect, NodeChanged):
            self._follow(effect.node.name, effect.node.repair)
        elif isinstance(effect, NodeForgotten):
            self._follow(effect.name, None)

    async def run(self) -> None:
        """Ends the drains when the server stops."""
        try:
            await asyncio.Future()
        finally:
            for name in list(self._running):
                self._follow(name, None)

    def _follow(self, name: str, repair: Repair | None) -> None:
        """A view may come before its commit, so by itself it can only end a drain."""
        if repair:
            self._repairs[name] = repair
        else:
            self._repairs.pop(name, None)
            self._committed.pop(name, None)
        order = repair.order if repair and repair.answer is None else None
        if name in self._running and self._running[name][0] != order:
            self._running.pop(name)[1].cancel()
        if repair and order and order == self._committed.get(name) and name not in self._running:
            self._running[name] = order, asyncio.create_task(self._drain(name, order, repair.began))

    async def _drain(self, name: str, order: RepairOrder, began: float) -> None:
        said, pause = "", _FIRST_PAUSE
        while True:
            try:
                waits_for = await self._pass(name, order, began)
            except ApiError as error:
                waits_for = f"the API server: {error}"
            except Exception as bug:
                log.exception("cannot drain node %s", name)
                self._cluster.post(RepairAnswered(name, order.id, repr(bug)))
                return
            if waits_for != said or not waits_for:
                self._cluster.post(RepairAnswered(name, order.id, waits_for=waits_for))
            if not waits_for:
                return
            await asyncio.sleep(pause)
            said, pause = waits_for, min(pause * 1.3, _LONGEST_PAUSE)

    async def _pass(self, name: str, order: RepairOrder, began: float) -> str:
        """Does what can be done now. Returns what the drain still waits for, or nothing."""
        api = self._cluster.api
        tainted: asyncio.Queue[str] = asyncio.Queue()
        self._taints.after([name], tainted.put_nowait)
        error = await tainted.get()
        node = await api.get(NODES.path(name=name), Node)
        if not is_tainted(node):
            return ": ".join(filter(None, ("its taint", error)))
        if order.devices:
            await self._clients.stop(node)
        waiting = defaultdict(list)
        for pod in await api.select(PODS.path(), _Resident, fieldSelector=f"spec.nodeName={name}"):
            # A dead node's kubelet will never confirm that a pod has stopped.
            is_lost = pod.metadata.deletion_timestamp and not node.ready
            if pod.status.has_ended or is_lost:
                continue
            if why := self._before_reset(pod) if order.devices else await self._clear(pod, began):
                waiting[why].append(pod.metadata.key)
        return "; ".join(f"{listing('pod', keys)} {why}" for why, keys in sorted(waiting.items()))

    def _before_reset(self, pod: _Resident) -> str:
        """The core knows which of its jobs' pods hold the devices. Any other pod with some may."""
        if pod.is_tied_to_node:
            return "to stop using the GPUs" if CLIENT_LABELS & pod.spec.node_selector.keys() else ""
        return _LEAVING if self._has_devices(pod) and not self._is_tracked(pod) else ""

    def _has_devices(self, pod: Pod) -> bool:
        return bool(pod.accelerator_limits or self._cluster.claimed_by(pod))

    def _is_tracked(self, pod: Pod) -> bool:
        told = self._pods.told(pod.metadata.uid)
        return bool(told and self._jobs.spec_of(told.job))

    def _is_of_a_job(self, pod: Pod) -> bool:
        cached = self._cluster.pods.objects.get(pod.metadata.key)
        if cached is None or cached.metadata.uid != pod.metadata.uid:
            return concerns_us(pod)  # then the cache is behind
        return self._is_tracked(pod)

    async def _clear(self, pod: _Resident, began: float) -> str:
        """Evicts the pod if that is for us to do. Returns what is awaited of it, if anything."""
        if pod.is_tied_to_node:
            return ""
        if pod.metadata.deletion_timestamp or self._is_of_a_job(pod):
            return _LEAVING
        if pod.metadata.controller is None:
            return "to end or be deleted, as no controller would replace it"
        # Its successor would come here too, so it stays, if its budget can spare it.
        stays = pod.came_despite_taint(began)
        if stays and self._has_devices(pod):
            return "to leave, though it tolerates the taint"
        try:
            await self._evict(pod, dry_run=stays)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return f"to be evicted: {error}"
            return _LEAVING
        return "" if stays else _LEAVING

    async def _evict(self, pod: Pod, dry_run: bool) -> None:
        meta = pod.metadata
        options = {"preconditions": {"uid": meta.uid}, "dryRun": ["All"] * dry_run}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
        path = f"{PODS.path(meta.namespace, meta.name)}/eviction"
        await self._cluster.api.request("POST", path, eviction | {"metadata": {"name": meta.name}})
        if not dry_run:
            about = {"kind": "Pod", "namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
            why = f"Node {pod.spec.node_name} is drained for a repair."
            record_event(self._cluster, about, "Evict", why)
