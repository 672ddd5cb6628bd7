"""Adds what only Kubernetes has: identities of pods, the managed Secret, MindCluster's reports."""

import asyncio
import os

from clusterd.access.identity import read_namespaces
from clusterd.cli.wiring import Wiring
from clusterd.cli.wiring.security import Security
from clusterd.cli.wiring.services import serve_faults, serve_jobs, serve_public_faults
from clusterd.mindcluster.hccl.table import Form
from clusterd.platforms.base import Platform
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.managed_secret import ManagedSecret
from clusterd.platforms.kubernetes.mindcluster.diagnosed_faults import DiagnosedFaults
from clusterd.platforms.kubernetes.mindcluster.jobs import JobTracker
from clusterd.platforms.kubernetes.mindcluster.ping_mesh import PingMeshWriter
from clusterd.platforms.kubernetes.mindcluster.profiling import SwitchMaps
from clusterd.platforms.kubernetes.mindcluster.public_faults import (
    SYSTEM_NAMESPACES,
    PublicFaultMaps,
)
from clusterd.platforms.kubernetes.mindcluster.rank_tables import RankTables
from clusterd.platforms.kubernetes.mindcluster.scheduling import SchedulingWriter
from clusterd.platforms.kubernetes.mindcluster.service_tables import TableParts
from clusterd.platforms.kubernetes.mindcluster.slow_nodes import SlowNodes
from clusterd.platforms.kubernetes.mindcluster.statistics import StatisticsWriter
from clusterd.platforms.kubernetes.mindcluster.summaries import SummaryWriter
from clusterd.platforms.kubernetes.platform import Kubernetes
from clusterd.rpc.profiling import ProfilingService
from clusterd.rpc.rank_tables import ConfigService
from clusterd.wire.config_pb2_grpc import add_ConfigServicer_to_server
from clusterd.wire.profiling_pb2_grpc import add_TrainingDataTraceServicer_to_server


def attach(wiring: Wiring, platform: Platform, security: Security) -> None:
    assert isinstance(platform, Kubernetes)
    security.attach_cluster(platform.cluster)
    attach_reports(wiring, platform.cluster)
    if wiring.settings.managed_secret:
        secret = ManagedSecret(wiring.settings)
        secret.watch(platform.cluster)
        wiring.standby_work.append(secret.follow(platform.cluster))
    if (settings := wiring.settings).rank_tables != "off":
        form, rate = Form(settings.rank_tables), settings.kubernetes_write_rate
        limits = settings.rank_table_job_parallelism, settings.rank_table_pod_parallelism
        wiring.spawn(RankTables(platform.cluster, form, rate, *limits).run())


def attach_reports(wiring: Wiring, cluster: Cluster) -> None:
    """Serves the five reporting services, and keeps the ConfigMaps behind them."""
    directory = serve_faults(wiring)
    listed = read_namespaces(wiring.settings.report_namespaces or "")
    fault_maps = PublicFaultMaps(cluster, wiring.engine, wiring.first_start, listed)
    intake = serve_public_faults(wiring, directory, fault_maps.ready)

    tracker = JobTracker(cluster)
    summaries = SummaryWriter(cluster, tracker)
    tracker.listeners.append(serve_jobs(wiring))

    tables = TableParts(cluster, tracker)
    config = ConfigService(tables)
    tables.on_change.append(config.changed)
    add_ConfigServicer_to_server(config, wiring.grpc)

    profiling = ProfilingService(directory, SwitchMaps(cluster, tracker, summaries))
    add_TrainingDataTraceServicer_to_server(profiling, wiring.grpc)

    statistics = StatisticsWriter(cluster, tracker)
    scheduling = SchedulingWriter(cluster, tracker, wiring.settings.pending_reason_period)

    diagnosed = DiagnosedFaults(cluster, fault_maps.ready)
    askers = {*SYSTEM_NAMESPACES, *listed}
    slow_nodes = SlowNodes(cluster, tracker, diagnosed, profiling.steer, askers)
    mesh = PingMeshWriter(cluster, diagnosed, os.environ.get("RAS_NET_ROOT_PATH", ""))

    async def run() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fault_maps.run(intake))
            await directory.loaded.wait()  # reports must not delay the first decision
            tasks.create_task(summaries.start())
            tasks.create_task(tables.start())
            tasks.create_task(statistics.run())
            tasks.create_task(scheduling.run())
            tasks.create_task(diagnosed.run(intake))
            tasks.create_task(slow_nodes.run())
            tasks.create_task(mesh.run())
            await tracker.loaded.wait()
            wiring.collector.settle()

    wiring.spawn(run())
