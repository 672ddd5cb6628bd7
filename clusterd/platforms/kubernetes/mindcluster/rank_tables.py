"""Fills the `rings-config-*` of Volcano Jobs and Deployments, in place of HCCL-Controller."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from clusterd.kubeclient.api import CONFIG_MAPS, PODS, ApiError, NotFoundError
from clusterd.kubeclient.informer import Informer, Selection
from clusterd.kubeclient.objects import Object, Resource
from clusterd.kubeclient.queue import Priority, WriteQueue
from clusterd.mindcluster import gojson
from clusterd.mindcluster.hccl import building
from clusterd.mindcluster.hccl.building import RANK_INDEX, IncompleteError, Member
from clusterd.mindcluster.hccl.table import INITIALIZING, Form, TableError, render
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap, Pod
from clusterd.workloads.kinds import JobObject
from clusterd.workloads.kinds.deployment import Deployment
from clusterd.workloads.kinds.volcano_job import VolcanoJob

_SERVED = "ring-controller.atlas in (ascend-910,ascend-910b)"
_PREFIX, _KEY = "rings-config-", "hccl.json"
_IS_INITIALIZING = re.compile(r'"status"\s*:\s*"initializing"')


def _fingerprint(table: str) -> str:
    return "" if _IS_INITIALIZING.search(table) else gojson.digest(table)


class _Rings(ConfigMap):
    """A table may be a megabyte long, so only its fingerprint is kept."""

    def __post_init__(self) -> None:
        self.data = {key: _fingerprint(text) for key, text in self.data.items()}


def _job_key(pod: Pod | None) -> str:
    """Returns `namespace/name` of the Volcano Job or Deployment that the pod would belong to."""
    if pod is None or not pod.device_limits or (owner := pod.metadata.controller) is None:
        return ""
    name = pod.metadata.labels.get("deploy-name") if owner.kind == "ReplicaSet" else owner.name
    return f"{pod.metadata.namespace}/{name}" if name else ""


def _member(pod: Pod) -> Member:
    meta, status = pod.metadata, pod.status
    return Member(
        name=meta.name,
        uid=meta.uid,
        labels=meta.labels,
        annotations=meta.annotations,
        node=pod.spec.node_name,
        host_ip=status.host_ip,
        is_live=status.phase != "Failed" and meta.deletion_timestamp is None,
    )


class RankTables:
    """Keeps the tables up to date. Create it before the cluster runs."""

    def __init__(
        self, cluster: Cluster, form: Form, write_rate: float, jobs_at_once: int, pods_at_once: int
    ) -> None:
        self._cluster, self._form = cluster, form
        # A queue of its own, so that waiting for these limits holds up no other write.
        self._queue = WriteQueue(write_rate)
        self._job_slots = asyncio.Semaphore(jobs_at_once)
        self._pod_slots = asyncio.Semaphore(pods_at_once)
        self._maps = cluster.watch(
            Selection(CONFIG_MAPS, labels=_SERVED),
            _Rings,
            keep=lambda found: found.metadata.name.startswith(_PREFIX),
        )
        self._jobs: list[Informer[JobObject]] = [
            cluster.watch(Selection(kind.resource, labels=_SERVED), kind)
            for kind in (VolcanoJob, Deployment)
        ]
        self._pods = cluster.pods.index(lambda pod: [_job_key(pod)])
        self._served: set[str] = set()  # jobs whose table is ours, until it is reset after them
        self._reporters: dict[str, Callable[[str], None]] = {}
        self._maps.listen(self._on_map)
        for informer in self._jobs:
            informer.listen(self._on_job)
        cluster.pods.listen(self._on_pod)

    async def run(self) -> None:
        # Before that, every job would seem to have lost its pods.
        await self._cluster.pods.listed.wait()
        await self._queue.run()

    def _on_map(self, old: _Rings | None, new: _Rings | None) -> None:
        found = new or old
        assert found
        key = f"{found.metadata.namespace}/{found.metadata.name.removeprefix(_PREFIX)}"
        if new is None:
            self._served.discard(key)
            self._reporters.pop(key, None)
            self._cluster.problems.set(f"Rank table of {key}", "")
            self._cluster.problems.set(f"Write of the rank table of {key}", "")
        self._enqueue(key)

    def _on_job(self, old: JobObject | None, new: JobObject | None) -> None:
        if not (old and new and old.roles() == new.roles()) and (job := new or old):
            self._enqueue(job.metadata.key)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not (old and new and _member(old) == _member(new)):
            for job in {_job_key(old), _job_key(new)} - {""}:
                self._enqueue(job)

    def _map_of(self, key: str) -> _Rings | None:
        return self._maps.objects.get(key.replace("/", f"/{_PREFIX}", 1))

    def _enqueue(self, key: str) -> None:
        if self._map_of(key):
            # The same callback each time, or the queue would keep one for every event.
            done = self._reporters.setdefault(key, partial(self._written, key))
            self._queue.submit(key, partial(self._reconcile, key), Priority.RECOVERY, done)

    def _written(self, key: str, error: str) -> None:
        cause = error if self._map_of(key) else ""
        self._cluster.problems.set(f"Write of the rank table of {key}", cause)

    async def _reconcile(self, key: str) -> None:
        async with self._job_slots:
            rings = self._map_of(key)
            job = next((jobs.objects[key] for jobs in self._jobs if key in jobs.objects), None)
            pods = list(self._pods.get(key, {}).values())
            if rings is None or _is_the_operators(rings, pods):
                self._served.discard(key)
                self._cluster.problems.set(f"Rank table of {key}", "")
                return
            if job is None and key not in self._served:
                return
            self._served.add(key)
            table, members = self._table(key, job, pods)
            await self._record_ranks(members, pods)
            if rings.data.get(_KEY) != _fingerprint(table):
                await self._patch(CONFIG_MAPS, rings, {"data": {_KEY: table}})
            if job is None:
                self._served.discard(key)

    def _table(self, key: str, job: JobObject | None, pods: list[Pod]) -> tuple[str, list[Member]]:
        table, members, cause = INITIALIZING, list[Member](), ""
        size = sum(role.replicas for role in job.roles() if role.is_ascend) if job else 0
        if job and 0 < size <= len(pods):
            # A job of the same name may have left pods behind.
            own = [pod for pod in pods if job.is_only_an_owner or pod.job == job.metadata.uid]
            try:
                ranked = building.assign_ranks(map(_member, own), size)
                table, members = render(building.build(ranked, self._form, {}), self._form), ranked
            except IncompleteError:
                pass
            except TableError as error:
                cause = str(error)
        self._cluster.problems.set(f"Rank table of {key}", cause)
        return table, members

    async def _record_ranks(self, members: list[Member], pods: list[Pod]) -> None:
        """Annotates the pods before the table is published, so no later table can move one."""
        by_uid = {pod.metadata.uid: pod for pod in pods}

        async def record(rank: int, member: Member) -> None:
            async with self._pod_slots:
                change = {"metadata": {"annotations": {RANK_INDEX: str(rank)}}}
                await self._patch(PODS, by_uid[member.uid], change)

        unranked = (record(*pair) for pair in enumerate(members) if pair[1].index is None)
        for outcome in await asyncio.gather(*unranked, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _patch(self, kind: Resource, seen: Object, change: dict[str, Any]) -> None:
        """Raises a conflict if the cache is behind, so that the table is built again."""
        meta = seen.metadata
        metadata = {**change.get("metadata", {}), "resourceVersion": meta.resource_version}
        path = kind.path(meta.namespace, meta.name)
        try:
            await self._cluster.api.request("PATCH", path, change | {"metadata": metadata})
        except NotFoundError as error:
            raise ApiError(HTTPStatus.CONFLICT, str(error)) from None


def _is_the_operators(rings: _Rings, pods: list[Pod]) -> bool:
    owners = (pod.metadata.controller for pod in pods)
    return "version" in rings.data or any(one and one.kind == "AscendJob" for one in owners)
