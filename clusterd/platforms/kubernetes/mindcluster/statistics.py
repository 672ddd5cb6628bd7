"""Writes `current-job-statistic`."""

import asyncio
import copy
import logging
import time

from clusterd.kubeclient.queue import rounds
from clusterd.mindcluster.job_statistics import Statistic, read_statistics, write_statistics
from clusterd.mindcluster.job_summaries import Summary, SummaryListener
from clusterd.platforms.kubernetes.cluster import MINDX_DL, Cluster
from clusterd.platforms.kubernetes.mindcluster.jobs import JobTracker

log = logging.getLogger(__name__)
_NAME = "current-job-statistic"
SPACING = 3.0


class StatisticsWriter(SummaryListener):
    def __init__(self, cluster: Cluster, tracker: JobTracker) -> None:
        self._cluster, self._tracker = cluster, tracker
        self._statistics: dict[str, Statistic] = {}
        self._changed = asyncio.Event()

    async def run(self) -> None:
        stored = await self._cluster.config_map_data(MINDX_DL, _NAME)
        try:
            self._statistics = {one.id: one for one in read_statistics(stored.get("data", ""))}
        except ValueError as error:
            log.warning("job statistics start afresh, since %s is unreadable: %s", _NAME, error)
        await self._tracker.follow_workloads(self._update)
        self._tracker.listeners.append(self)
        for job in list(self._statistics):
            self._update(job)
        await self._tracker.loaded.wait()
        async for _ in rounds(self._changed, SPACING):
            data = await asyncio.to_thread(write_statistics, list(self._statistics.values()))
            self._cluster.writer.put_config_map(MINDX_DL, _NAME, data)

    def summarised(self, summary: Summary) -> None:
        self._update(summary.job)

    def _update(self, job: str) -> None:
        before = self._statistics.pop(job, None)
        if workload := self._tracker.workload_of(job):
            statistic = self._statistics[job] = copy.copy(before) or Statistic(job)
            statistic.custom_id = workload.metadata.annotations.get("custom-job-id", "")
            if summary := self._tracker.summaries.get(job):
                statistic.follow(summary, int(time.time()))
        if self._statistics.get(job) != before:
            self._changed.set()
