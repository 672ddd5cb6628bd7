"""The five services that only inform, and the Kubernetes objects behind them."""

import asyncio
import os
from pathlib import Path

from clusterd.cli.wiring import Wiring
from clusterd.kube.cluster import Cluster
from clusterd.kube.reports.jobs import JobBook
from clusterd.kube.reports.ping_mesh import PingMeshWriter
from clusterd.kube.reports.profiling import SwitchMaps
from clusterd.kube.reports.public_faults import PublicFaultMaps
from clusterd.kube.reports.scheduling import SchedulingWriter
from clusterd.kube.reports.service_tables import TableParts
from clusterd.kube.reports.statistics import StatisticsWriter
from clusterd.kube.reports.summaries import SummaryWriter
from clusterd.kube.reports.workloads import Workloads
from clusterd.rpc.core_summaries import CoreSummaries
from clusterd.rpc.directory import Directory
from clusterd.rpc.faults import FaultService
from clusterd.rpc.jobs import JobService
from clusterd.rpc.profiling import ProfilingService
from clusterd.rpc.public_fault_file import ConfigFile
from clusterd.rpc.public_faults import PublicFaultService
from clusterd.rpc.rank_tables import ConfigService
from clusterd.wire.config_pb2_grpc import add_ConfigServicer_to_server
from clusterd.wire.fault_pb2_grpc import add_FaultServicer_to_server
from clusterd.wire.job_pb2_grpc import add_JobServicer_to_server
from clusterd.wire.profiling_pb2_grpc import add_TrainingDataTraceServicer_to_server
from clusterd.wire.public_fault_pb2_grpc import add_PubFaultServicer_to_server


def attach(wiring: Wiring, cluster: Cluster) -> None:
    directory = _serve_faults(wiring)
    fault_maps = PublicFaultMaps(cluster, wiring.engine, wiring.first_start)
    intake = _serve_public_faults(wiring, directory, fault_maps.ready)

    book, workloads = JobBook(cluster), Workloads(cluster)
    summaries = SummaryWriter(cluster, book)
    book.listeners.append(_serve_jobs(wiring))

    tables = TableParts(cluster, book)
    config = ConfigService(tables)
    tables.on_change.append(config.changed)
    add_ConfigServicer_to_server(config, wiring.grpc)

    profiling = ProfilingService(directory, SwitchMaps(cluster, book, summaries))
    add_TrainingDataTraceServicer_to_server(profiling, wiring.grpc)

    statistics = StatisticsWriter(cluster, book, workloads)
    scheduling = SchedulingWriter(cluster, book, workloads, wiring.settings.pending_reason_period)
    # MindCluster's own switch for the ping mesh. Nothing is written under that folder.
    mesh_folder = os.environ.get("RAS_NET_ROOT_PATH")
    if mesh_folder and Path(mesh_folder).is_dir():
        wiring.spawn(PingMeshWriter(cluster).run())

    async def run() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(summaries.start())
            tasks.create_task(tables.start())
            tasks.create_task(statistics.run())
            tasks.create_task(scheduling.run())
            tasks.create_task(fault_maps.run(intake))

    wiring.spawn(run())


def attach_without_cluster(wiring: Wiring) -> None:
    directory = _serve_faults(wiring)
    _serve_public_faults(wiring, directory, directory.loaded)
    wiring.engine.listen(CoreSummaries(_serve_jobs(wiring)).hear)


def _serve_faults(wiring: Wiring) -> Directory:
    directory = Directory()
    service = FaultService(wiring.engine, directory)
    wiring.engine.listen(service.hear)
    wiring.engine.listen(directory.hear)
    add_FaultServicer_to_server(service, wiring.grpc)
    return directory


def _serve_public_faults(
    wiring: Wiring, directory: Directory, ready: asyncio.Event
) -> PublicFaultService:
    paths = (
        wiring.settings.site_config_dir / "publicCustomization.json",
        wiring.settings.image_config_dir / "publicFaultConfiguration.json",
    )
    config = ConfigFile(paths, wiring.engine)
    config.current()  # a broken file shows at the start, not at the first fault
    service = PublicFaultService(wiring.engine, directory, config, ready)
    add_PubFaultServicer_to_server(service, wiring.grpc)
    return service


def _serve_jobs(wiring: Wiring) -> JobService:
    service = JobService()
    add_JobServicer_to_server(service, wiring.grpc)
    return service
