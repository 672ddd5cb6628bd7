"""Writes `current-job-statistic`."""

import asyncio
import copy
import logging
import time

from clusterd.mindcluster.job_statistics import Statistic, read_statistics, write_statistics
from clusterd.mindcluster.job_summaries import Summary, SummaryListener
from clusterd.platforms.kubernetes.cluster import MINDX_DL, Cluster
from clusterd.platforms.kubernetes.mindcluster.jobs import JobBook
from clusterd.platforms.kubernetes.mindcluster.periodic import read_data, rounds
from clusterd.platforms.kubernetes.mindcluster.workloads import Workloads

log = logging.getLogger(__name__)
_NAME = "current-job-statistic"
SPACING = 3.0


class StatisticsWriter(SummaryListener):
    def __init__(self, cluster: Cluster, book: JobBook, workloads: Workloads) -> None:
        self._cluster, self._book, self._workloads = cluster, book, workloads
        self._statistics: dict[str, Statistic] = {}
        self._changed = asyncio.Event()

    async def run(self) -> None:
        stored = await read_data(self._cluster, MINDX_DL, _NAME)
        try:
            self._statistics = {one.id: one for one in read_statistics(stored.get("data", ""))}
        except ValueError as error:
            log.warning("job statistics start afresh, since %s is unreadable: %s", _NAME, error)
        await self._workloads.listed()
        self._book.listeners.append(self)
        self._workloads.on_touch.append(self._update)
        for job in self._statistics.keys() | self._workloads.by_id.keys():
            self._update(job)
        await self._book.loaded.wait()
        async for _ in rounds(self._changed, SPACING):
            data = await asyncio.to_thread(write_statistics, list(self._statistics.values()))
            self._cluster.writer.put_config_map(MINDX_DL, _NAME, data)

    def summarised(self, summary: Summary) -> None:
        self._update(summary.job)

    def _update(self, job: str) -> None:
        before = self._statistics.pop(job, None)
        if workload := self._workloads.by_id.get(job):
            statistic = self._statistics[job] = copy.copy(before) or Statistic(job)
            statistic.custom_id = workload.custom_id
            if summary := self._book.summaries.get(job):
                statistic.follow(summary, int(time.time()))
        if self._statistics.get(job) != before:
            self._changed.set()
