"""Deletes the pods that the core asks for. Their nodes are tainted first, and each goes once."""

import asyncio
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.events import CheckDeletion, Status
from clusterd.engine.port import UnavailableError
from clusterd.kubeclient.api import PODS, ApiError
from clusterd.kubeclient.objects import DISRUPTION_TARGET, Object
from clusterd.kubeclient.queue import Done, NotYetError, Priority, RefusedError
from clusterd.kubeclient.writer import Json, ignore_gone
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.events import record_event
from clusterd.platforms.kubernetes.jobs import JobWatch
from clusterd.platforms.kubernetes.objects import Pod
from clusterd.platforms.kubernetes.taints import Taints

# A Job counts only the pods that have it, and takes it off those that it deletes itself.
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"


class Deletions:
    def __init__(
        self, cluster: Cluster, jobs: JobWatch, taints: Taints, mode: Rescheduling
    ) -> None:
        self.on_settled: list[Callable[[str], None]] = []  # each gets a job with no deletion left
        self._cluster, self._jobs, self._taints, self._mode = cluster, jobs, taints, mode
        self._unanswered: set[str] = set()  # pods whose deletion was sent, and not answered
        self._untracked: set[str] = set()  # pods without their Job's finalizer, and not deleted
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
        if taint_error:
            for write, done in deletions:
                done(f"pod {write.pod.name} is not deleted, because {taint_error}")
            return
        # A disruption budget must be charged for the faulty pods before it is asked for more.
        later = [one for one in deletions if one[0].within_budget]
        first = {write.key for write, _ in deletions if not write.within_budget}

        def answered(write: DeletePod, done: Done, error: str) -> None:
            done(error)
            if write.key in first:
                first.remove(write.key)
                if later and not first:
                    self._submit(later, "")

        for write, done in [one for one in deletions if not one[0].within_budget] or later:
            action, then = partial(self._delete, write, bool(later)), partial(answered, write, done)
            self._cluster.writer.submit(write.key, action, Priority.EVICTION, then)

    def _end(self, write: DeletePod, done: Done, error: str) -> None:
        job = write.job.id
        self._unanswered.discard(write.pod.uid)
        if write.pod.uid in self._untracked:  # its Job would not learn that it has succeeded
            self._untracked.remove(write.pod.uid)
            track = partial(self._patch, write, "", {"finalizers": [_JOB_TRACKING]})
            self._cluster.writer.submit(f"{write.key}#finalizer", track, Priority.RECOVERY)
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
        lingers = meta.deletion_grace_period_seconds or _is_tracked(write, pod)
        if meta.deletion_timestamp and not (write.force and lingers):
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

    async def _delete(self, write: DeletePod, evicts: bool) -> None:
        pod = write.pod
        if pod.uid in self._unanswered and await self._was_deleted(write):
            self._untracked.discard(pod.uid)
            return
        if not await self._may_delete(write):
            return
        if await self._excuse(write) and not await self._may_delete(write):
            return
        self._unanswered.add(pod.uid)
        was_there = await self._send(write, evicts)
        self._untracked.discard(pod.uid)
        if was_there:
            about = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
            reason = "ForceEvict" if write.force else "Evict"
            record_event(self._cluster, about, reason, write.reason)

    async def _send(self, write: DeletePod, evicts: bool) -> bool:
        """Returns False if the pod has gone, or its name has passed to another."""
        pod, api = write.pod, self._cluster.api
        path = PODS.path(pod.namespace, pod.name)
        grace = {"gracePeriodSeconds": 0} if write.force else {}
        options = {"preconditions": {"uid": pod.uid}, **grace}
        try:
            if evicts:
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
                await api.request(
                    "POST", f"{path}/eviction", eviction | {"metadata": {"name": pod.name}}
                )
            else:
                await api.request("DELETE", path, options)
        except ApiError as error:
            if evicts and not write.within_budget:
                return await self._send(write, evicts=False)
            if evicts and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise RefusedError(str(error)) from None
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return False
            raise
        return True

    async def _excuse(self, write: DeletePod) -> bool:
        """Keeps the pod's Job from counting a failure. Returns whether that took a request."""
        workload = self._cluster.workloads.get(write.job.id)
        pod = self._cluster.pods_of(write.job.id)[write.pod.uid]
        # A Job holds every failed pod against its `podFailurePolicy`, tracked or not.
        marks = workload and workload.excuses_disruptions() and pod.status.phase != "Failed"
        if marks:
            # The disruption controller takes an undated condition for stale, and resets it.
            now = datetime.now(UTC).isoformat(timespec="seconds")
            condition = {"type": DISRUPTION_TARGET, "status": "True", "lastTransitionTime": now}
            conditions = [condition | {"reason": "DeletionByClusterd"}]
            await self._patch(write, "/status", {}, status={"conditions": conditions})
        if untracks := _is_tracked(write, pod):
            if not pod.metadata.deletion_timestamp:
                self._untracked.add(write.pod.uid)
            await self._patch(write, "", {"$deleteFromPrimitiveList/finalizers": [_JOB_TRACKING]})
        return bool(marks or untracks)

    async def _patch(self, write: DeletePod, part: str, metadata: Json, **rest: Json) -> None:
        pod = write.pod
        patch = {"metadata": {"uid": pod.uid, **metadata}, **rest}
        with ignore_gone():
            await self._cluster.api.request(
                "PATCH", PODS.path(pod.namespace, pod.name) + part, patch
            )


def _is_tracked(write: DeletePod, pod: Pod) -> bool:
    """Returns whether a Job would count the deletion, or hold up the pod, and is not to."""
    owner = pod.metadata.controller
    of_job = owner is not None and (owner.api_version, owner.kind) == ("batch/v1", "Job")
    return of_job and not pod.status.has_ended and write.uncounted
