import asyncio
import math

import grpc
import pytest

from clusterd.core.model.config import NO_PLATFORM, Config
from clusterd.core.model.events import Synced
from clusterd.engine.loop import Engine
from clusterd.rpc import launchers
from clusterd.wire.launch_pb2 import LauncherMessage, LauncherOrders
from clusterd.wire.launch_pb2_grpc import LaunchersStub
from tests.support.json_store import JsonStore

IDENTITY = {
    "job": "llm",
    "launcher": "first",
    "pods": 1,
    "ranks_per_pod": 1,
    "address": "127.0.0.1",
    "job_name": "llm",
    "node": "n1",
}
Code = grpc.StatusCode


@pytest.fixture
async def attend():
    engine, server = Engine(Config(platform=NO_PLATFORM), JsonStore()), grpc.aio.server()
    launchers.LauncherService(engine).add_to(server)
    port = server.add_insecure_port("127.0.0.1:0")
    writer = asyncio.create_task(engine.run())
    engine.post(Synced())
    await engine.started.wait()
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:

        async def attend(status=(), **identity):
            call = LaunchersStub(channel).Attend()
            status = {"port": 1000, "halted": True} | dict(status)
            await call.write(LauncherMessage(identity=IDENTITY | identity, status=status))
            return call

        yield attend
    await server.stop(None)
    engine.close()
    await writer


async def test_a_job_starts_when_every_pod_has_a_launcher(attend):
    second = await attend(pods=2, pod_rank=1, launcher="second", address="127.0.0.2")
    assert (await second.read()).kind == LauncherOrders.WAIT
    first = await attend({"port": 1234}, pods=2)
    for call in (first, second):
        orders = await call.read()
        assert (orders.kind, orders.generation) == (LauncherOrders.RUN, 1)
        assert (orders.store_address, orders.store_port) == ("127.0.0.1", 1234)


async def test_a_newer_launcher_ends_the_older_ones_stream_for_good(attend):
    older = await attend()
    await older.read()
    newer = await attend(launcher="second")
    assert (await newer.read()).generation == 2
    assert {orders.generation async for orders in _rest(older)} <= {0}
    assert await (await attend()).code() is Code.ABORTED


async def test_a_launcher_of_another_size_is_not_told_that_the_server_is_away(attend):
    first = await attend(pods=3)
    await first.read()
    second = await attend(pods=2, pod_rank=1, launcher="second")
    assert await second.code() is Code.FAILED_PRECONDITION
    assert "was turned away" in (await first.read()).reason


async def _rest(call):
    while (orders := await call.read()) is not grpc.aio.EOF:
        yield orders


async def test_a_silent_stream_is_closed(attend, monkeypatch):
    monkeypatch.setattr(launchers, "SILENCE", 0.5)
    call = await attend()
    with pytest.raises(grpc.aio.AioRpcError, match="silent for"):
        async for _ in _rest(call):
            pass


@pytest.mark.parametrize(
    ("status", "identity", "complaint"),
    [
        ({}, {"job": ""}, "is no job id"),
        ({}, {"node": "a\nb"}, "is no node name"),
        ({}, {"address": "$(reboot)"}, "is no address"),
        ({}, {"pod_rank": 1}, "below the number of pods"),
        ({}, {"pods": 10**6}, "at most 20000"),
        ({}, {"ranks_per_pod": 0}, "1 to 256 ranks"),
        ({}, {"strategies": ["pray"]}, "pray"),
        ({"port": 0}, {}, "is not a port"),
        ({"generation": 1}, {}, "lists every rank"),
        ({"generation": 1, "ranks": [{"state": "asleep"}]}, {}, "asleep"),
        ({"step_seconds": math.nan}, {}, "not a length of time"),
    ],
)
async def test_nonsense_is_refused_with_its_cause(attend, status, identity, complaint):
    call = await attend(status, **identity)
    assert await call.code() is Code.INVALID_ARGUMENT
    assert complaint in await call.details()
