"""A peer that has frozen: its kernel still takes the data, and nothing answers."""

import asyncio
from contextlib import asynccontextmanager, suppress

import grpc
import pytest

from clusterd.access import channels
from clusterd.access.credentials import Credentials
from clusterd.client import channel
from clusterd.noded.link import Link
from clusterd.rpc import server
from tests.support.agents import listening
from tests.support.security import DIRECT
from tests.support.waiting import running

# Without its internal option gRPC waits a minute for a ping's answer, whatever else is set.
BEFORE_THE_DEFAULT = 45


def hurried(options):
    return {
        name: value // 20 if "keepalive_time" in name or "ping_timeout" in name else value
        for name, value in dict(options).items()
    }


@asynccontextmanager
async def freezing_relay(port, frozen):
    async def pump(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(65536):
                if not frozen.is_set():
                    writer.write(data)

    async def forward(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        ends.extend((writer, far_writer))
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    ends, relay = [], await asyncio.start_server(forward, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{relay.sockets[0].getsockname()[1]}"
    finally:
        for end in (relay, *ends):
            end.close()


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(server, "_OPTIONS", hurried(server._OPTIONS))
    monkeypatch.setattr(channels, "OPTIONS", tuple(hurried(channels.OPTIONS).items()))


@pytest.fixture
async def held():
    """A relay to a server whose one method freezes that relay, and the end of its call."""
    frozen, ended = asyncio.Event(), asyncio.Event()

    async def hold(request, context):
        frozen.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    serving, methods = server.make_server(), {"Hold": grpc.unary_unary_rpc_method_handler(hold)}
    serving.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", methods)])
    port = serving.add_insecure_port("127.0.0.1:0")
    await serving.start()
    async with freezing_relay(port, frozen) as target:
        yield target, ended
    await serving.stop(None)


async def test_a_client_disconnects_from_a_frozen_server(held):
    with channel.open_channel(held[0]) as opened, pytest.raises(grpc.RpcError) as caught:
        await asyncio.to_thread(opened.unary_unary("/Test/Hold"), b"", BEFORE_THE_DEFAULT)
    assert caught.value.code() is grpc.StatusCode.UNAVAILABLE


async def test_an_agent_disconnects_from_a_frozen_server(caplog):
    frozen = asyncio.Event()
    async with (
        listening() as listener,
        freezing_relay(int(listener.address.rpartition(":")[2]), frozen) as target,
        running(Link(target, "n1", Credentials()).run(None)),
    ):
        await listener.until(lambda: listener.beats)
        frozen.set()
        await listener.until(lambda: "trying again" in caplog.text, BEFORE_THE_DEFAULT)


async def test_the_server_disconnects_from_a_frozen_client(held):
    target, ended = held
    async with grpc.aio.insecure_channel(target, DIRECT) as opened:
        call = opened.unary_unary("/Test/Hold")(b"")
        async with asyncio.timeout(BEFORE_THE_DEFAULT):
            await ended.wait()
        call.cancel()
