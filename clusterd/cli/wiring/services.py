"""Serves the reporting services that work on every platform: faults, public faults and jobs."""

import asyncio

from clusterd.access.watched import OptionalFile
from clusterd.cli.wiring import Wiring
from clusterd.kubeclient.problems import Problems
from clusterd.mindcluster.public_fault_config import PublicFaultConfig, built_in, read_config
from clusterd.rpc.core_summaries import CoreSummaries
from clusterd.rpc.directory import Directory
from clusterd.rpc.faults import FaultService
from clusterd.rpc.jobs import JobService
from clusterd.rpc.public_faults import PublicFaultService
from clusterd.wire.fault_pb2_grpc import add_FaultServicer_to_server
from clusterd.wire.job_pb2_grpc import add_JobServicer_to_server
from clusterd.wire.public_fault_pb2_grpc import add_PubFaultServicer_to_server


def attach_without_cluster(wiring: Wiring) -> None:
    directory = serve_faults(wiring)
    serve_public_faults(wiring, directory, directory.loaded)
    wiring.engine.listen(CoreSummaries(serve_jobs(wiring)).hear)


def serve_faults(wiring: Wiring) -> Directory:
    directory = Directory()
    service = FaultService(wiring.engine, directory)
    wiring.engine.listen(service.hear)
    wiring.engine.listen(directory.hear)
    add_FaultServicer_to_server(service, wiring.grpc)
    return directory


def serve_public_faults(
    wiring: Wiring, directory: Directory, ready: asyncio.Event
) -> PublicFaultService:
    paths = (
        wiring.settings.site_config_dir / "publicCustomization.json",
        wiring.settings.image_config_dir / "publicFaultConfiguration.json",
    )
    problems, default = Problems(wiring.engine.post), built_in()
    files = [OptionalFile(path, read_config, problems.set) for path in paths]

    def config() -> PublicFaultConfig:
        """Checks the files for each message, so a change applies at once, with no polling."""
        for file in files:
            file.refresh()
        return next((file.value for file in files if file.value), default)

    config()  # a broken file shows at the start, not at the first fault
    service = PublicFaultService(wiring.engine, directory, config, ready)
    add_PubFaultServicer_to_server(service, wiring.grpc)
    return service


def serve_jobs(wiring: Wiring) -> JobService:
    service = JobService()
    add_JobServicer_to_server(service, wiring.grpc)
    return service
