"""The services that only inform, as far as they need no Kubernetes."""

import asyncio

from clusterd.cli.wiring import Wiring
from clusterd.rpc.core_summaries import CoreSummaries
from clusterd.rpc.directory import Directory
from clusterd.rpc.faults import FaultService
from clusterd.rpc.jobs import JobService
from clusterd.rpc.public_fault_file import ConfigFile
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
    config = ConfigFile(paths, wiring.engine)
    config.current()  # a broken file shows at the start, not at the first fault
    service = PublicFaultService(wiring.engine, directory, config, ready)
    add_PubFaultServicer_to_server(service, wiring.grpc)
    return service


def serve_jobs(wiring: Wiring) -> JobService:
    service = JobService()
    add_JobServicer_to_server(service, wiring.grpc)
    return service
