"""Writes `scheduling-exception-report`."""

import asyncio

from clusterd.kubeclient.api import CONFIG_MAPS
from clusterd.kubeclient.queue import Priority, rounds
from clusterd.mindcluster.scheduling import Entry, explain, write_report
from clusterd.platforms.kubernetes.cluster import CLUSTER_SYSTEM, Cluster
from clusterd.platforms.kubernetes.mindcluster.jobs import JobTracker

_NAME = "scheduling-exception-report"


class SchedulingWriter:
    def __init__(self, cluster: Cluster, tracker: JobTracker, period: float) -> None:
        self._cluster, self._tracker, self._period = cluster, tracker, period
        self._entries: dict[str, Entry] = {}
        self._unconfirmed: dict[str, tuple[str, str]] = {}  # new reasons that one round has seen
        self._dirty: set[str] = set()
        self._changed = asyncio.Event()
        self._stored: dict[str, str] | None = None  # None if unknown, or not there
        self._stored_keys: set[str] = set()
        tracker.on_change.append(self._enqueue)

    async def run(self) -> None:
        for found in await self._cluster.list_config_maps(CLUSTER_SYSTEM, name=_NAME):
            self._stored, self._stored_keys = found.data, set(found.data)
        await self._tracker.follow_workloads(self._enqueue)
        await self._tracker.loaded.wait()
        async for _ in rounds(self._changed, self._period):
            dirty, self._dirty = self._dirty, set()
            for job in dirty:
                self._reconcile(job)
            key = CONFIG_MAPS.path(CLUSTER_SYSTEM, _NAME)
            self._cluster.writer.submit(key, self._write, Priority.BULK)

    def _enqueue(self, job: str) -> None:
        self._dirty.add(job)
        self._changed.set()

    def _reconcile(self, job: str) -> None:
        entry = explain(self._tracker.records.get(job), self._tracker.workload_of(job))
        unconfirmed, shown = self._unconfirmed.pop(job, None), self._entries.get(job)
        if entry is None:
            self._entries.pop(job, None)
        elif shown is None or entry.cause in (shown.cause, unconfirmed):
            self._entries[job] = entry
        else:  # the scheduler's reasons flicker, so a new one must last for two rounds
            self._unconfirmed[job] = entry.cause
            self._enqueue(job)

    async def _write(self) -> None:
        data = write_report(self._entries)
        if data != self._stored:
            self._stored = None
            self._stored_keys |= data.keys()
            patch = {"data": dict.fromkeys(self._stored_keys) | data}
            await self._cluster.writer.patch_or_create(CLUSTER_SYSTEM, _NAME, patch)
            self._stored, self._stored_keys = data, set(data)
