"""Keeps the Ascend plugin's ConfigMaps for the jobs that we reschedule in its place."""

import asyncio
import time
from functools import partial

from clusterd.core.model import effects
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.policy import Eviction
from clusterd.core.model.views import JobView
from clusterd.kubeclient.queue import Priority, rounds
from clusterd.mindcluster import reschedule_records as formats
from clusterd.platforms.kubernetes.cluster import MINDX_DL, VOLCANO_SYSTEM, Cluster
from clusterd.platforms.kubernetes.deletions import Deletions
from clusterd.platforms.kubernetes.objects import ConfigMap
from clusterd.platforms.kubernetes.plugin import PluginWatch
from clusterd.platforms.kubernetes.pods import PodWatch

OUR_LABEL = {"app.kubernetes.io/managed-by": "clusterd"}
_RETRIES_MAP, _RETRIES = "vcjob-fault-npu-cm", "remain-retry-times"
_HISTORY_MAP, _HISTORY = "job-reschedule-reason", "recent-reschedule-records"
_SPACING = 0.2  # between writes
_CAUSES = {
    effects.Grounds.NODE: "NodeUnhealthy",
    effects.Grounds.DEVICE: "CardUnhealthy",
    effects.Grounds.OWN_FAILURE: "pod-failed",
    effects.Grounds.SUB_HEALTH: "SubHealthFault",
}


class RescheduleRecords:
    """Must be created before the cluster runs."""

    def __init__(
        self, cluster: Cluster, pods: PodWatch, deletions: Deletions, plugin: PluginWatch | None
    ) -> None:
        self._cluster, self._pods, self._deletions, self._plugin = cluster, pods, deletions, plugin
        self._retries_map = cluster.watch_config_maps(VOLCANO_SYSTEM, name=_RETRIES_MAP)
        self._history_map = cluster.watch_config_maps(MINDX_DL, name=_HISTORY_MAP)
        self._jobs: dict[str, JobView] = {}  # those that we reschedule
        self._closed: dict[str, NodeView] = {}
        self._retries: dict[str, str] = {}  # each job's entry
        self._histories: dict[str, formats.History] = {}
        self._inherited: dict[str, formats.History] = {}  # by key
        self._faulty: dict[str, dict[str, formats.Task]] = {}  # by job, in its current attempt
        self._dirty_jobs: set[str] = set()
        self._dirty_maps = {_RETRIES_MAP, _HISTORY_MAP}
        self._caught_up, self._changed = asyncio.Event(), asyncio.Event()
        self._reporter = {name: partial(self._note_outcome, name) for name in self._dirty_maps}
        deletions.on_settled.append(self._enqueue_job)
        self._retries_map.listen(self._on_retries_map)
        self._history_map.listen(self._on_history_map)
        if plugin:
            plugin.on_change.append(partial(self._enqueue_maps, _RETRIES_MAP, _HISTORY_MAP))

    def on_effect(self, effect: effects.Effect) -> None:
        match effect:
            case effects.JobChanged(job=job):
                policy = job.spec.policy
                has_asked = policy.eviction is not Eviction.OFF and not policy.protected
                if has_asked and not job.spec.other_rescheduler:
                    self._jobs[job.spec.id] = job
                    self._enqueue_job(job.spec.id)
                else:
                    self._forget(job.spec.id)
            case effects.JobForgotten(job=job_id):
                self._forget(job_id)
            case effects.NodeChanged(node=node) if node.closed:
                self._closed[node.name] = node
                self._enqueue_maps(_RETRIES_MAP)
            case effects.NodeChanged(node=NodeView(name=name)) | effects.NodeForgotten(name=name):
                if self._closed.pop(name, None):
                    self._enqueue_maps(_RETRIES_MAP)
            case effects.DeletePod():
                self._note(effect)
            case effects.CaughtUp():
                self._caught_up.set()

    async def run(self) -> None:
        await self._caught_up.wait()
        await self._history_map.tried.wait()
        await self._retries_map.tried.wait()
        for found in self._history_map.objects.values():
            self._inherited = formats.read_histories(found.data.get(_HISTORY, ""))
        async for _ in rounds(self._changed, _SPACING):
            jobs, self._dirty_jobs = self._dirty_jobs, set()
            for job in jobs & self._jobs.keys():
                self._count(self._jobs[job])
            self._inherited = {}
            if not (self._plugin and self._plugin.sign):  # it rewrites both maps every second
                self._publish()

    def _enqueue_job(self, job: str) -> None:
        self._dirty_jobs.add(job)
        self._changed.set()

    def _enqueue_maps(self, *names: str) -> None:
        self._dirty_maps.update(names)
        self._changed.set()

    def _note_outcome(self, name: str, error: str) -> None:
        self._cluster.problems.set(f"Writing ConfigMap {name}", error)
        if error:
            self._dirty_maps.add(name)  # for the next round

    def _forget(self, job: str) -> None:
        self._jobs.pop(job, None)
        self._faulty.pop(job, None)
        if self._retries.pop(job, None):
            self._enqueue_maps(_RETRIES_MAP)
        if self._histories.pop(job, None):
            self._enqueue_maps(_HISTORY_MAP)

    def _note(self, write: effects.DeletePod) -> None:
        if write.grounds and (pod := self._pods.told(write.pod.uid)):
            rank = "" if pod.rank is None else str(pod.rank)
            task = formats.Task(_CAUSES[write.grounds], pod.name, pod.node, rank)
            self._faulty.setdefault(write.job.id, {})[pod.uid] = task

    def _count(self, job: JobView) -> None:
        """Counts an attempt only after its deletions, or the operator would end the job first."""
        spec, pending = job.spec, self._deletions.is_pending(job.spec.id)
        key = f"{spec.namespace}/{spec.group or spec.name}"
        history = self._histories.get(spec.id) or self._inherited.get(key) or formats.History(key)
        if not pending:
            tasks = self._faulty.pop(spec.id, {}).values()
            history = history.with_attempt(job.reschedulings, tasks, time.time())
        if history.reschedule_records and history != self._histories.get(spec.id):
            self._histories[spec.id] = history
            self._dirty_maps.add(_HISTORY_MAP)
        if spec.group and spec.policy.retries and job.budget:
            done = max(history.total_reschedule_times, job.reschedulings - pending)
            entry = formats.retries_entry(key, spec.id, max(job.budget - done, 0))
            if entry != self._retries.get(spec.id):
                self._retries[spec.id] = entry
                self._dirty_maps.add(_RETRIES_MAP)

    def _publish(self) -> None:
        writer = self._cluster.writer
        dirty, self._dirty_maps = self._dirty_maps, set()
        if _HISTORY_MAP in dirty and (self._histories or _is_ours(self._history_map.objects)):
            data, done = self._history_data, self._reporter[_HISTORY_MAP]
            writer.put_config_map(MINDX_DL, _HISTORY_MAP, data, labels=OUR_LABEL, done=done)
        if _RETRIES_MAP in dirty and (self._retries or _is_ours(self._retries_map.objects)):
            writer.put_config_map(
                VOLCANO_SYSTEM,
                _RETRIES_MAP,
                self._retries_data,
                labels=OUR_LABEL,
                priority=Priority.HEALTH,
                force=not self._retries_map.objects,
                done=self._reporter[_RETRIES_MAP],
            )

    def _history_data(self) -> dict[str, str]:
        return {_HISTORY: formats.write_histories(self._histories.values())}

    def _retries_data(self) -> dict[str, str]:
        text, left_out = formats.write_retries(self._retries.values())
        cause = f"it is full, so {left_out} jobs end at their first failed pod" if left_out else ""
        self._cluster.problems.set(f"ConfigMap {_RETRIES_MAP} {_RETRIES}", cause)
        return {_RETRIES: text, "fault-node": formats.write_fault_nodes(self._closed.values())}

    def _on_retries_map(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        is_foreign = new is not None and not _is_ours({"": new})
        warning = "the Ascend plugin has written it, and may still be rescheduling jobs"
        self._cluster.problems.set(f"ConfigMap {_RETRIES_MAP}", warning if is_foreign else "")
        if old is None or new is None:
            self._enqueue_maps(_RETRIES_MAP)

    def _on_history_map(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if old is None:  # it may have been listed only after our first round
            self._enqueue_maps(_HISTORY_MAP)


def _is_ours(maps: dict[str, ConfigMap]) -> bool:
    return any(OUR_LABEL.items() <= found.metadata.labels.items() for found in maps.values())
