"""The informing services on a real gRPC socket, with an engine that a test plays."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest

from clusterd.cli.wiring import Wiring, kubernetes, services
from clusterd.settings import Settings
from clusterd.wire import public_fault_pb2
from tests.support.waiting import running

SENT = 1_767_225_600_000


@asynccontextmanager
async def serving(engine, folder, cluster=None, first_start=False, **chosen):
    """Gives a channel. `folder` stands for both folders of configuration files."""
    server, tasks = grpc.aio.server(), []
    folders = {"site_config_dir": folder, "image_config_dir": folder}
    settings = Settings(**folders, pending_reason_period=0.02, **chosen)
    wiring = Wiring(engine, settings, server, tasks.append, first_start=first_start)
    if cluster:
        kubernetes.attach_reports(wiring, cluster)
        tasks.append(cluster.run())
    else:
        services.attach_without_cluster(wiring)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        async with running(*tasks), grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            yield channel
    finally:
        await server.stop(None)


async def opened(stream):
    await stream.initial_metadata()
    return stream


async def read(stream):
    async with asyncio.timeout(60):
        return await stream.read()


async def refusal(call):
    """The text of the error that a call or a stream's first read ends in."""
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await (read(call) if isinstance(call, grpc.aio.UnaryStreamCall) else call)
    assert caught.value.code() == grpc.StatusCode.UNKNOWN
    return caught.value.details()


def claim(node="n1", **changes):
    return {
        "faultId": "fault-0001",
        "faultType": "NPU",
        "faultCode": "220001001",
        "faultTime": SENT,
        "assertion": "occur",
        "influence": [{"nodeName": node, "deviceIds": [3]}],
    } | changes


def message(*claims, **changes):
    head = {"id": "message-1", "timestamp": SENT, "version": "1.0", "resource": "CCAE"}
    return head | {"faults": list(claims) or [claim()]} | changes


def request(*claims, **changes):
    return public_fault_pb2.PublicFaultRequest(**message(*claims, **changes))
