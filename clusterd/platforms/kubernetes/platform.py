"""Puts the watches and the writers together, and tells the core when it sees the whole cluster."""

import asyncio
from contextlib import suppress
from pathlib import Path

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.events import PlatformLost, Synced
from clusterd.engine.port import Port
from clusterd.lint import GRACE_OVER_TIME
from clusterd.platforms.kubernetes.advice import Adviser
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.deletions import Deletions
from clusterd.platforms.kubernetes.jobs import JobWatch
from clusterd.platforms.kubernetes.mindcluster.cluster_info import ClusterInfo
from clusterd.platforms.kubernetes.mindcluster.code_rules import watch_code_rules
from clusterd.platforms.kubernetes.mindcluster.isolations import IsolationRecord, PolicyWatch
from clusterd.platforms.kubernetes.mindcluster.memory_release import sweep_releases
from clusterd.platforms.kubernetes.mindcluster.node_reports import ReportWatch
from clusterd.platforms.kubernetes.mindcluster.reschedule_records import RescheduleRecords
from clusterd.platforms.kubernetes.mindcluster.writes import Writes
from clusterd.platforms.kubernetes.nodes import NodeWatch
from clusterd.platforms.kubernetes.plugin import PluginWatch
from clusterd.platforms.kubernetes.pods import PodWatch
from clusterd.platforms.kubernetes.taints import Taints

_KINDS_WAIT = 30  # a broken CRD must not keep the server from all other jobs


class Platform:
    """Make it before the cluster runs."""

    def __init__(
        self,
        cluster: Cluster,
        engine: Port,
        config_dir: Path,
        grace_over_time: float = GRACE_OVER_TIME,
        mode: Rescheduling = Rescheduling.OFF,
    ) -> None:
        self._cluster, self._post = cluster, engine.post
        self._adviser = Adviser(cluster, engine.post, grace_over_time)
        self._config_dir = config_dir
        self._info = ClusterInfo(cluster)
        self._policy = PolicyWatch(cluster, engine.post)
        self._isolations = IsolationRecord(cluster, engine.post)
        self._plugin = PluginWatch(cluster, engine.post) if mode is Rescheduling.AUTO else None
        self._pods = PodWatch(cluster, engine.post)
        self.jobs = JobWatch(cluster, engine.post, self._pods, self._plugin)
        taints = Taints(cluster)
        deletions = Deletions(cluster, engine, self.jobs, taints, mode)
        self._writes = Writes(cluster, engine.post, deletions)
        self._records = None
        if mode is not Rescheduling.OFF:
            self._records = RescheduleRecords(cluster, self._pods, deletions, self._plugin)
            engine.listen(self._records.on_effect)
        self._essential = (cluster.nodes, cluster.pods, cluster.groups, cluster.reports)
        self._in_sync = True
        for writer in (taints, self._writes, self._info, self._isolations):
            engine.listen(writer.on_effect)

    async def run(self) -> None:
        files = watch_code_rules(self._config_dir, self._cluster.problems, self._post)
        await self._first_look()
        self._post(Synced())
        for informer in self._essential:
            informer.listen_to_status(self._on_status)
        self._on_status()
        work = [*(file.run() for file in files), self._adviser.run(), sweep_releases(self._cluster)]
        await asyncio.gather(*work, *([self._records.run()] if self._records else []))

    async def _first_look(self) -> None:
        cluster, post = self._cluster, self._post
        await cluster.reports.follow(ReportWatch(cluster, post, self._info.heard).on_report)
        await cluster.nodes.follow(NodeWatch(cluster, post).on_node)
        if self._plugin:
            await self._plugin.start()
        with suppress(TimeoutError):
            async with asyncio.timeout(_KINDS_WAIT):
                for informer in cluster.kinds.values():
                    await informer.listed.wait()
        await self.jobs.start()
        await self._pods.start()
        self._writes.start()

        await self._isolations.record.listed.wait()
        self._isolations.take_over()
        await self._policy.config.follow(self._policy.on_config)
        await self._info.published.listed.wait()
        self._info.take_over()

    def _on_status(self) -> None:
        in_sync = all(informer.current for informer in self._essential)
        if in_sync != self._in_sync:
            self._in_sync = in_sync
            self._post(Synced() if in_sync else PlatformLost())
