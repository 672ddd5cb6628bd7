"""Opens a spare to the job that the core has offered it to, and frees one that is out of service.

A spare's taint keeps everyone off it, the next placeholder too. For an offer the taint's value
names the job, and that job's waiting pods are made to tolerate just that value.
"""

from functools import partial

from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten
from clusterd.core.model.events import SpareRefused
from clusterd.core.model.spares import Spare, SpareState
from clusterd.kubeclient.api import PODS
from clusterd.kubeclient.queue import NotYetError, Priority
from clusterd.kubeclient.writer import ignore_gone
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import Pod
from clusterd.platforms.kubernetes.placement import Unplaced
from clusterd.platforms.kubernetes.taints import SPARE, Taints, spare_taint


class Spares:
    def __init__(self, cluster: Cluster, taints: Taints) -> None:
        self._cluster, self._taints = cluster, taints
        self._due: dict[str, Spare] = {}  # the nodes whose placeholder is to go
        self._offered: set[str] = set()  # the jobs among them
        cluster.pods.listen(self._on_pod)
        if cluster.placeholders:
            cluster.placeholders.listen(self._on_placeholder)

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            self._follow(effect.node.name, effect.node.spare)
        elif isinstance(effect, NodeForgotten):
            self._follow(effect.name, None)

    def _follow(self, name: str, spare: Spare | None) -> None:
        if spare and spare.state not in (SpareState.OFFERED, SpareState.LEAVING):
            spare = None
        if spare == self._due.get(name):
            return
        self._due.pop(name, None)
        self._cluster.problems.set(_subject(name), "")
        if spare:
            self._due[name] = spare
            self._free(name)
        before, self._offered = self._offered, {one.job for one in self._due.values() if one.job}
        for job in self._offered - before:
            for pod in self._cluster.pods_of(job).values():
                self._on_pod(None, pod)

    def _on_placeholder(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.spec.node_name in self._due:
            self._free(new.spec.node_name)

    def _on_pod(self, old: Pod | None, pod: Pod | None) -> None:
        if pod and self._offered and pod.job in self._offered and _waits(pod):
            key = f"{PODS.path(pod.metadata.namespace, pod.metadata.name)}#toleration"
            action, done = partial(self._admit, pod), partial(self._admitted, pod.job)
            self._cluster.writer.submit(key, action, Priority.RECOVERY, done)

    async def _read(self, pod: Pod) -> Unplaced | None:
        meta = pod.metadata
        found = await self._cluster.api.select(
            PODS.path(meta.namespace), Unplaced, fieldSelector=f"metadata.name={meta.name}"
        )
        return next((one for one in found if one.metadata.uid == meta.uid), None)

    async def _admit(self, pod: Pod) -> None:
        """The list is replaced whole; the version guards the tolerations that others add."""
        found, taint = await self._read(pod), spare_taint(pod.job)
        if found is None or found.tolerates(taint) or pod.job not in self._offered:
            return
        meta, tolerations = found.metadata, [*found.spec.tolerations, taint | {"operator": "Equal"}]
        patch = {
            "metadata": {"resourceVersion": meta.resource_version},
            "spec": {"tolerations": tolerations},
        }
        with ignore_gone():
            await self._cluster.api.request("PATCH", PODS.path(meta.namespace, meta.name), patch)

    def _admitted(self, job: str, error: str) -> None:
        for name, spare in self._due.items() if error else ():
            if spare.job == job:
                self._cluster.post(SpareRefused(name, job, f"a pod cannot be changed: {error}"))

    def _free(self, name: str) -> None:
        """The taint comes first, or the next placeholder would take the node back."""
        spare = self._due[name]

        def done(error: str) -> None:
            if self._due.get(name) != spare:
                return
            if error and spare.job:
                self._cluster.post(SpareRefused(name, spare.job, error))
            else:
                self._cluster.problems.set(_subject(name), error)

        def tainted(error: str) -> None:
            if error:
                done(error)
            else:
                action = partial(self._remove_placeholder, name)
                self._cluster.writer.submit(_subject(name), action, Priority.RECOVERY, done)

        self._taints.after([name], tainted)

    async def _objection(self, name: str, job: str) -> str:
        """Returns why none of the job's waiting pods can go there. Pods of one role are alike."""
        cluster, objection = self._cluster, ""
        workload = cluster.workloads.get(job)
        waiting = filter(_waits, cluster.pods_of(job).values())
        roles = {workload.locate(pod.metadata)[0] if workload else "": pod for pod in waiting}
        for pod in roles.values():
            if (found := await self._read(pod)) and (node := cluster.nodes.objects.get(name)):
                if not (why := found.objection(node, SPARE)):
                    return ""
                objection = f"pod {pod.metadata.name} cannot go there, as {why}"
        if not objection:
            raise NotYetError  # none waits just now, and the offer may soon be withdrawn
        return objection

    async def _remove_placeholder(self, name: str) -> None:
        cluster, spare = self._cluster, self._due.get(name)
        if spare is None or not cluster.placeholders_on(name):
            return
        if spare.job and (why := await self._objection(name, spare.job)):
            cluster.post(SpareRefused(name, spare.job, why))
            return
        for pod in cluster.placeholders_on(name) if self._due.get(name) == spare else ():
            meta = pod.metadata
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
            with ignore_gone():
                await cluster.api.request("DELETE", PODS.path(meta.namespace, meta.name), options)


def _waits(pod: Pod) -> bool:
    return pod.is_unschedulable and bool(pod.accelerator_limits)


def _subject(name: str) -> str:
    return f"Node {name} placeholder"
