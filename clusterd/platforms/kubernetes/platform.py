"""Assembles the watches and the writers, and tells the core when it sees the whole cluster."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Self

import msgspec

from clusterd.core.model.config import Capabilities, Rescheduling
from clusterd.core.model.effects import DeletePod, Write
from clusterd.core.model.events import PlatformLost, Synced
from clusterd.kubeclient.api import CONFIG_MAPS, NODES, Api, ApiError
from clusterd.kubeclient.objects import Object
from clusterd.platforms.base import Context, Platform, PlatformError
from clusterd.platforms.kubernetes.advice import Adviser
from clusterd.platforms.kubernetes.cluster import Cluster, credentials_of
from clusterd.platforms.kubernetes.deletions import Deletions
from clusterd.platforms.kubernetes.drain import Drains
from clusterd.platforms.kubernetes.gpu_operator import GpuClients
from clusterd.platforms.kubernetes.jobs import JobWatch
from clusterd.platforms.kubernetes.mindcluster.cluster_info import ClusterInfo
from clusterd.platforms.kubernetes.mindcluster.code_rules import watch_code_rules
from clusterd.platforms.kubernetes.mindcluster.isolations import IsolationRecord, PolicyWatch
from clusterd.platforms.kubernetes.mindcluster.memory_release import sweep_releases
from clusterd.platforms.kubernetes.mindcluster.node_reports import ReportWatch
from clusterd.platforms.kubernetes.mindcluster.reschedule_records import RescheduleRecords
from clusterd.platforms.kubernetes.mindcluster.writes import Writes
from clusterd.platforms.kubernetes.node_condition import IsolatedCondition
from clusterd.platforms.kubernetes.node_faults import NodeFaultWatch
from clusterd.platforms.kubernetes.nodes import NodeWatch
from clusterd.platforms.kubernetes.objects import Pod
from clusterd.platforms.kubernetes.plugin import PluginWatch
from clusterd.platforms.kubernetes.pod_logs import PodLogs
from clusterd.platforms.kubernetes.pods import PodWatch
from clusterd.platforms.kubernetes.replicas import FencedApi, take_leader_label
from clusterd.platforms.kubernetes.spares import Spares
from clusterd.platforms.kubernetes.taints import Taints
from clusterd.settings.node_conditions import read_conditions

_KINDS_WAIT = 30  # a broken CRD must not keep the server from all other jobs
# Kubernetes creates these ConfigMaps once and then changes them in place, so their UIDs identify
# the cluster. MindCluster's role may read them, but not the namespace itself.
_PERMANENT = ("extension-apiserver-authentication", "kube-root-ca.crt")


class Kubernetes(Platform):
    """Informers and their listeners must be added to `cluster` before `watch` starts."""

    capabilities = Capabilities()

    @classmethod
    async def create(cls, context: Context) -> Self:
        credentials, leadership = await credentials_of(context.settings), context.leadership
        api = FencedApi(credentials, leadership) if leadership.is_contested else Api(credentials)
        return cls(context, api)

    def __init__(self, context: Context, api: Api) -> None:
        super().__init__(context)
        engine, settings = context.engine, context.settings
        mode = settings.reschedule
        home = os.environ.get("POD_NAMESPACE", "")
        self.cluster = cluster = Cluster(api, engine, settings.kubernetes_write_rate, home)
        adviser = Adviser(cluster, settings.waits.grace_over_time)
        self._loops: list[Callable[[], Awaitable[None]]] = [adviser.run]  # start after `Synced`
        self._info = ClusterInfo(cluster)
        self._policy = PolicyWatch(cluster)
        self._isolations = IsolationRecord(cluster)
        self._plugin = PluginWatch(cluster) if mode.yields_to_plugin else None
        self._pods = PodWatch(cluster)
        self._jobs = JobWatch(cluster, self._pods, self._plugin, mode)
        taints, condition = Taints(cluster), IsolatedCondition(cluster)
        self._deletions = Deletions(cluster, self._jobs, taints, mode)
        clients = GpuClients(cluster)
        drains = Drains(cluster, self._pods, self._jobs, taints, clients)
        self._loops.append(drains.run)
        self._writes = Writes(cluster)
        self._held: dict[str, Write] | None = {}  # by key, until the pods are listed
        if mode is not Rescheduling.OFF:
            records = RescheduleRecords(cluster, self._pods, self._deletions, self._plugin)
            engine.listen(records.on_effect)
            self._loops.append(records.run)
        self._logs = PodLogs(cluster, context.diagnoser)
        cluster.pods.listen(self._read_logs)
        self._in_sync = True
        for writer in (taints, condition, self._writes, self._info, self._isolations):
            engine.listen(writer.on_effect)
        engine.listen(clients.on_effect)
        engine.listen(drains.on_effect)
        engine.listen(Spares(cluster, taints).on_effect)

    async def watch(self) -> None:
        await self.cluster.run()

    async def cluster_ids(self) -> Mapping[str, str]:
        # An API server that is starting refuses everyone, just as a narrow role does.
        await self.cluster.nodes.listed.wait()
        ids = {}
        for name in _PERMANENT:
            try:
                found = await self.cluster.api.get(CONFIG_MAPS.path("kube-system", name), Object)
                ids[f"kube-system/{name}"] = found.metadata.uid
            except (ApiError, msgspec.DecodeError) as error:
                if isinstance(error, ApiError) and error.may_pass:
                    raise PlatformError(str(error)) from None
        return ids

    async def select_nodes(self, selector: str) -> list[str]:
        try:
            found = await self.cluster.api.select(NODES.path(), Object, labelSelector=selector)
        except (ApiError, msgspec.DecodeError) as error:
            raise LookupError(f"cannot select nodes: {error}") from None
        return [node.metadata.name for node in found]

    async def run(self) -> None:
        if (pod := os.environ.get("POD_NAME")) and (space := os.environ.get("POD_NAMESPACE")):
            take_leader_label(self.cluster, space, pod)
        files = watch_code_rules(self.context.settings.image_config_dir, self.cluster)
        await self._report_all()
        self.context.engine.post(Synced())
        for informer in self.cluster.essential:
            informer.listen_to_status(self._on_status)
        self._on_status()
        loops = [*self._loops, *(file.run for file in files)]
        await asyncio.gather(sweep_releases(self.cluster), *(loop() for loop in loops))

    def apply(self, write: Write) -> None:
        """Holds writes back until the pods are listed, which shows those that are done already."""
        if self._held is not None:
            self._held[write.key] = write
        elif isinstance(write, DeletePod):
            self._deletions.ask(write, partial(self.answer, write))
        else:
            self._writes.carry_out(write, partial(self.answer, write))

    async def _report_all(self) -> None:
        cluster = self.cluster
        await cluster.reports.follow(ReportWatch(cluster, self._info.heard).on_report)
        nodes = NodeWatch(cluster, self.context.settings.ascend_hot_reset)
        if cluster.placeholders:
            await cluster.placeholders.listed.wait()
            cluster.placeholders.listen(nodes.on_placeholder)
        await cluster.nodes.follow(nodes.on_node)
        levels = read_conditions(self.context.settings.node_conditions or "")
        await cluster.nodes.follow(NodeFaultWatch(cluster, levels).on_node)
        if self._plugin:
            await self._plugin.start()
        with suppress(TimeoutError):
            async with asyncio.timeout(_KINDS_WAIT):
                for informer in cluster.optional:
                    await informer.listed.wait()
        await self._jobs.start()
        await self._pods.start()
        held, self._held = self._held or {}, None
        for write in held.values():
            self.apply(write)

        await self._isolations.record.listed.wait()
        self._isolations.take_over()
        await self._policy.config.follow(self._policy.on_config)
        await self._info.published.listed.wait()
        self._info.take_over()

    def _read_logs(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._jobs.spec_of(new.job):
            self._logs.on_pod(old, new)

    def _on_status(self) -> None:
        in_sync = all(informer.current for informer in self.cluster.essential)
        if in_sync != self._in_sync:
            self._in_sync = in_sync
            self.context.engine.post(Synced() if in_sync else PlatformLost())


PLATFORM = Kubernetes
