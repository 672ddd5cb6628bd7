"""Follows PodGroups and pods, and keeps each job's record and summary."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from clusterd.mindcluster import profiling, reported_jobs
from clusterd.mindcluster.allocations import Allocation, allocation_key, read_allocation
from clusterd.mindcluster.hccl.building import RANK_INDEX
from clusterd.mindcluster.job_summaries import StoredStatus, Summary, SummaryListener, summarise
from clusterd.mindcluster.reported_jobs import ReportedGroup, ReportedJob, ReportedPod, Status
from clusterd.mindcluster.server_tables import Placement
from clusterd.platforms.kubernetes import objects
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.pods import shares_a_chip
from clusterd.workloads.kinds import JobObject
from clusterd.workloads.policy import LEAST_PODS, whole_number

GONE_FOR = 60.0  # seconds for which readers can see that a job has been deleted
_SETTLE_RUNNING, _SETTLE_DOWN = 0.2, 2.0  # for changes that leave the status as it is
_SLICE = 50
_SERIAL = "product-serial-number"

_Past = Mapping[tuple[str, str], StoredStatus]


class JobTracker:
    def __init__(self, cluster: Cluster) -> None:
        self.records: dict[str, ReportedJob] = {}
        self.summaries: dict[str, Summary] = {}
        self.loaded = asyncio.Event()
        self.listeners: list[SummaryListener] = []
        self.on_change: list[Callable[[str], None]] = []  # gets the id of each record that changes
        self._cluster = cluster
        self._past: _Past | None = None  # None until the caches are full
        self._settling: dict[str, asyncio.TimerHandle] = {}
        self._expiring: dict[str, asyncio.TimerHandle] = {}
        self._new_serials: set[str] = set()
        cluster.nodes.listen(self._node_changed)

    async def load(self, past: _Past) -> None:
        """Builds every record. `past` has the summaries of the last run, by namespace and job."""
        await self._cluster.listed()
        await self._cluster.groups.follow(self._group_changed)
        await self._cluster.pods.follow(self._pod_changed)
        self._past = past
        for count, job in enumerate(list(self.records), 1):
            if job in self.records and job not in self.summaries:
                self._reconcile(self.records[job])
            if count % _SLICE == 0:
                await asyncio.sleep(0)
        self._past = {}
        self.loaded.set()
        for listener in self.listeners:
            listener.caught_up()

    def workload_of(self, job: str) -> JobObject | None:
        found = self._cluster.workloads.get(job)
        return found if found and found.from_mindcluster else None

    async def follow_workloads(self, changed: Callable[[str], None]) -> None:
        """Calls `changed` with the id of each AscendJob and Volcano Job, now and on each change."""

        def listener(old: JobObject | None, new: JobObject | None) -> None:
            if found := new or old:
                changed(found.metadata.uid)

        for kind, informer in self._cluster.kinds.items():
            if kind.from_mindcluster:
                await informer.follow(listener)

    def _group_changed(self, old: objects.PodGroup | None, new: objects.PodGroup | None) -> None:
        for job in {group.job for group in (old, new) if group and group.job}:
            record, found = self._record(job), self._cluster.group_of(job)
            group = _group(found) if found and not shares_a_chip(found.metadata) else None
            record.group, record.has_group = group or record.group, group is not None
            self._reconcile(record)

    def _pod_changed(self, old: objects.Pod | None, new: objects.Pod | None) -> None:
        for job, uid in {(pod.job, pod.metadata.uid) for pod in (old, new) if pod and pod.job}:
            record, member = self._record(job), None
            if new and new.job == job and not shares_a_chip(new.metadata):
                member = _member(new, record.members.get(uid))
            if record.set_pod(uid, member) or record.group is None:
                self._reconcile(record)

    def _node_changed(self, old: objects.Node | None, new: objects.Node | None) -> None:
        if new and self._past is not None and _serial(new) != _serial(old):
            if not self._new_serials:
                asyncio.get_running_loop().call_later(_SETTLE_DOWN, self._apply_serials)
            self._new_serials.add(new.metadata.name)

    def _apply_serials(self) -> None:
        nodes, self._new_serials = self._new_serials, set()
        for record in list(self.records.values()):
            if any(pod.place.node in nodes for pod in record.members.values()):
                self._reconcile(record)

    def _record(self, job: str) -> ReportedJob:
        if job not in self.records:
            self.records[job] = ReportedJob(job)
        return self.records[job]

    def _reconcile(self, record: ReportedJob) -> None:
        job = record.id
        if record.is_gone and job not in self.summaries:
            del self.records[job]
        elif record.group and self._past is not None:
            before, now = self.summaries.get(job), time.time()
            if before is None:
                new = StoredStatus(Status.PENDING, int(now), 0)
                past = self._past.get((record.group.namespace, job), new)
                record.status, record.first_seen, record.ended = past
            if record.update_status(now) or before is None or before.gone != record.is_gone:
                self._publish(record)
            elif job not in self._settling:
                delay = _SETTLE_RUNNING if record.status is Status.RUNNING else _SETTLE_DOWN
                self._settling[job] = asyncio.get_running_loop().call_later(
                    delay, self._publish, record
                )
        for listener in self.on_change:
            listener(job)

    def _publish(self, record: ReportedJob) -> None:
        assert record.group
        job, nodes = record.id, self._cluster.nodes.objects
        for timers in (self._settling, self._expiring):
            if timer := timers.pop(job, None):
                timer.cancel()
        before = self.summaries.get(job)
        summary = summarise(record, record.group, lambda node: _serial(nodes.get(node)), before)
        if summary.gone:
            self._expiring[job] = asyncio.get_running_loop().call_later(GONE_FOR, self._forget, job)
        if summary != before:
            self.summaries[job] = summary
            for listener in self.listeners:
                listener.summarised(summary)

    def _forget(self, job: str) -> None:
        if timer := self._settling.pop(job, None):
            timer.cancel()
        del self._expiring[job], self.records[job], self.summaries[job]
        for listener in self.listeners:
            listener.forgotten(job)
        for callback in self.on_change:
            callback(job)


def _serial(node: objects.Node | None) -> str:
    return node.metadata.annotations.get(_SERIAL, "") if node else ""


def _group(found: objects.PodGroup) -> ReportedGroup | None:
    meta, owner = found.metadata, found.metadata.controller
    if owner is None:
        return None
    return ReportedGroup(
        namespace=meta.namespace,
        owner=owner,
        size=found.spec.min_member,
        labels=meta.labels,
        is_950="huawei.com/npu" in found.spec.min_resources,
        phase=found.status.phase,
        conditions=found.status.conditions,
    )


def _member(pod: objects.Pod, before: ReportedPod | None) -> ReportedPod:
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    key = allocation_key(notes)
    # A broken annotation leaves the last good one standing.
    allocation = before.place.allocation if before else Allocation()
    with suppress(ValueError):
        allocation = read_allocation(notes[key]) if key else allocation
    place = Placement(
        pod=pod.metadata.name,
        rank=whole_number(notes.get(RANK_INDEX)),
        node=pod.spec.node_name,
        needs_chips=bool(pod.device_limits),
        allocation=allocation,
        containers={status.name: status.container_id for status in pod.status.container_statuses},
    )
    is_backup = notes.get("podType") == "backup"
    mounts = (mount for container in pod.spec.containers for mount in container.volume_mounts)
    return ReportedPod(
        place=place,
        phase=pod.status.phase,
        least_pods=whole_number(notes.get(LEAST_PODS)) or 0,
        replaces=notes.get("backupSourcePodName", "") if is_backup else "",
        app=labels.get("app", ""),
        sid=reported_jobs.site_id(labels),
        master_address=pod.variable("MASTER_ADDR"),
        shared_switch=notes.get("sharedTorIp", "") if notes.get("isSharedTor") == "1" else "",
        reads_profiling=any(mount.mount_path == profiling.MOUNT for mount in mounts),
        host_ip=pod.status.host_ip,
        pod_ip=pod.status.pod_ip,
    )
