"""Deletes the pods that the core asks for. Their nodes are tainted first, and each goes once."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.events import CheckDeletion, Status
from clusterd.engine.port import UnavailableError
from clusterd.kubeclient.api import PODS, ApiError
from clusterd.kubeclient.objects import DISRUPTION_TARGET, Object
from clusterd.kubeclient.queue import Done, NotYetError, Priority, RefusedError
from clusterd.kubeclient.writer import is_gone
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.events import record_event
from clusterd.platforms.kubernetes.jobs import JobWatch
from clusterd.platforms.kubernetes.taints import Taints


class Deletions:
    def __init__(
        self, cluster: Cluster, jobs: JobWatch, taints: Taints, mode: Rescheduling
    ) -> None:
        self.on_settled: list[Callable[[str], None]] = []  # each gets a job with no deletion left
        self._cluster, self._jobs, self._taints, self._mode = cluster, jobs, taints, mode
        self._unanswered: set[str] = set()  # pods whose deletion was sent, and not answered
        self._asked: dict[str, list[tuple[DeletePod, Done]]] = {}
        self._pending: Counter[str] = Counter()

    def is_pending(self, job: str) -> bool:
        return job in self._pending

    def ask(self, write: DeletePod, done: Done) -> None:
        # The nodes that were closed in the same step come later in this batch of effects.
        if not self._asked:
            asyncio.get_running_loop().call_soon(self._await_taints)
        self._pending[write.job.id] += 1
        self._asked.setdefault(write.job.id, []).append((write, partial(self._end, write, done)))

    def _await_taints(self) -> None:
        """Waits for taints on all the job's nodes, as any new pod could land on a broken one."""
        asked, self._asked = self._asked, {}
        for job, deletions in asked.items():
            nodes = {pod.spec.node_name for pod in self._cluster.pods_of(job).values()}
            self._taints.after(nodes, partial(self._submit, deletions))

    def _submit(self, deletions: list[tuple[DeletePod, Done]], taint_error: str) -> None:
        for write, done in deletions:
            if taint_error:
                done(f"pod {write.pod.name} is not deleted, because {taint_error}")
            else:
                action = partial(self._delete, write)
                self._cluster.writer.submit(write.key, action, Priority.EVICTION, done)

    def _end(self, write: DeletePod, done: Done, error: str) -> None:
        job = write.job.id
        self._unanswered.discard(write.pod.uid)
        done(error)
        self._pending[job] -= 1
        if not self._pending[job]:
            del self._pending[job]
            for listener in self.on_settled:
                listener(job)

    def _is_needed(self, write: DeletePod) -> bool:
        """Checks the caches, since the job or the pod may have changed after the decision."""
        spec = self._jobs.spec_of(write.job.id)
        pod = self._cluster.pods_of(write.job.id).get(write.pod.uid)
        if spec is None or spec.controller.halt or pod is None:
            return False
        meta = pod.metadata
        if meta.deletion_timestamp and not (write.force and meta.deletion_grace_period_seconds):
            return False
        is_off = self._mode is Rescheduling.OFF
        if why := "the server runs with --reschedule off" if is_off else spec.other_rescheduler:
            raise RefusedError(f"pod {meta.name} is not deleted, because {why}")
        return True

    async def _may_delete(self, write: DeletePod) -> bool:
        """Asks the core whether the cause still holds, and whether an operator has paused it."""
        if not self._is_needed(write):
            return False
        try:
            reply = await self._cluster.engine.ask(CheckDeletion(write))
        except UnavailableError as error:
            raise NotYetError(str(error)) from None
        if reply.status is not Status.OK:
            raise (RefusedError if reply.status is Status.BUSY else NotYetError)(reply.text)
        return self._is_needed(write)

    async def _was_deleted(self, write: DeletePod) -> bool:
        """Returns whether an unanswered deletion took effect. Our role may allow only `list`."""
        pod, api = write.pod, self._cluster.api
        by_name = f"metadata.name={pod.name}"
        found = await api.select(PODS.path(pod.namespace), Object, fieldSelector=by_name)
        return not any(
            one.metadata.uid == pod.uid and (write.force or not one.metadata.deletion_timestamp)
            for one in found
        )

    async def _delete(self, write: DeletePod) -> None:
        pod, api = write.pod, self._cluster.api
        path = PODS.path(pod.namespace, pod.name)
        if pod.uid in self._unanswered and await self._was_deleted(write):
            return
        if not await self._may_delete(write):
            return
        if await self._mark_disrupted(write, path) and not await self._may_delete(write):
            return
        grace = {"gracePeriodSeconds": 0} if write.force else {}
        self._unanswered.add(pod.uid)
        try:
            await api.request("DELETE", path, {"preconditions": {"uid": pod.uid}, **grace})
        except ApiError as error:
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return
            raise
        about = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        record_event(self._cluster, about, "ForceEvict" if write.force else "Evict", write.reason)

    async def _mark_disrupted(self, write: DeletePod, path: str) -> bool:
        """Marks the pod as disrupted, or its Job might count a failure. Returns whether it did."""
        workload = self._cluster.workloads.get(write.job.id)
        pod = self._cluster.pods_of(write.job.id)[write.pod.uid]
        if not (workload and workload.excuses_disruptions()) or pod.status.phase == "Failed":
            return False
        condition = {"type": DISRUPTION_TARGET, "status": "True", "reason": "DeletionByClusterd"}
        patch = {"metadata": {"uid": write.pod.uid}, "status": {"conditions": [condition]}}
        try:
            await self._cluster.api.request("PATCH", f"{path}/status", patch)
        except ApiError as error:
            if not is_gone(error):
                raise
        return True
