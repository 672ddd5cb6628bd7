"""One peer that floods, stalls or sends too much, beside another that must still be served."""

import asyncio
import select
import socket
import struct
from contextlib import AsyncExitStack, ExitStack, closing, suppress

import grpc
import httpx
import psutil
import pytest
from grpc import StatusCode
from starlette.responses import PlainTextResponse

from clusterd.access import allowances, http_auth
from clusterd.access.addresses import Addresses
from clusterd.access.authenticator import Authenticator
from clusterd.access.refusals import Refusals
from clusterd.core.model.effects import CaughtUp, NodeForgotten
from clusterd.core.model.events import PublicFaultsSent
from clusterd.core.model.policy import Policy, Strategy
from clusterd.rpc import guard, permissions, scopes
from clusterd.rpc import server as rpc_server
from clusterd.rpc.agents import AgentService
from clusterd.rpc.launchers import LauncherService
from clusterd.web import server as web_server
from clusterd.wire import recover_pb2
from clusterd.wire.public_fault_pb2_grpc import PubFaultStub
from clusterd.wire.recover_pb2_grpc import RecoverStub
from tests.support import services
from tests.support.recording_engine import RecordingEngine
from tests.support.security import DIRECT, Keys, channel_from, connect_from, start, status
from tests.support.server import Server
from tests.support.waiting import eventually, running, until

MIB = 2**20
HEALTH = "/Recover/HealthCheck"
ATTEND = "/clusterd.v1.NodeAgents/Attend"
JOB = recover_pb2.ClientInfo(jobId="job", role="sdk")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It has tokens, and its cleartext port is open."""
    folder = tmp_path_factory.mktemp("limits")
    keys = Keys(folder)
    settings = {"token_secrets_file": keys.secrets_file, "anonymous_view": True}
    with Server(folder, call_rate=10, max_connections_per_address=3, **settings) as started:
        started.keys = keys
        started.add_job("job", Policy(process_recovery=True, strategies=frozenset({Strategy.DUMP})))
        yield started
        assert "Traceback" not in started.log


@pytest.fixture
async def direct(server):
    async with grpc.aio.insecure_channel(server.grpc, DIRECT) as channel:
        yield channel


async def test_the_open_port_serves_mindclusters_clients_and_no_orders(server, direct):
    assert "open: on the cleartext gRPC port, anyone may speak for any job, and read" in server.log
    assert "open: over HTTP, anyone may read all\n" in server.log
    for method in ("/Recover/Init", "/fault.Fault/GetFaultMsgSignal"):
        assert await status(direct, method, b"") is StatusCode.OK
    for method in (
        ATTEND,
        "/clusterd.v1.Launchers/Attend",
        "/PubFault/SendPublicFault",
        "/Recover/StressTest",
        "/Recover/SwitchNicTrack",
        "/TrainingDataTrace/ModifyTrainingDataTraceSwitch",
    ):
        assert await status(direct, method, b"") is StatusCode.UNAUTHENTICATED
    assert await status(direct, "/No/Such", b"") is StatusCode.UNIMPLEMENTED
    async with httpx.AsyncClient(trust_env=False, timeout=60) as web:
        assert (await web.post(f"{server.url}/api/v1/pause", json={})).status_code == 401


async def test_a_flood_is_refused_and_starves_neither_others_nor_its_own_reports(server):
    async with (
        channel_from("127.0.0.21", server.grpc) as noisy,
        channel_from("127.0.0.22", server.grpc) as quiet,
    ):
        # Streams cost ten calls each, so these take all that it may have for the next 5 s.
        reopened = [start(noisy, "/job.Job/SubscribeJobSummarySignal", b"") for _ in range(100)]
        flood = [start(noisy, HEALTH, b"") for _ in range(20)]
        # They arrive in any order, and a slow server earns room for some more meanwhile.
        for call in reversed(reopened):
            if (await call.details()).startswith("qps exceeded, method=/job.Job/"):
                break
        else:
            pytest.fail("none was refused")
        assert await call.code() is StatusCode.UNKNOWN
        assert await status(noisy, "/Recover/ReportProcessFault", b"") is StatusCode.OK
        ends = await asyncio.gather(*(status(quiet, HEALTH, b"") for _ in range(50)))
        assert set(ends) == {StatusCode.OK}
        for call in reopened + flood:
            call.cancel()


async def test_calls_that_stall_hold_up_only_their_caller(server, direct):
    token = server.keys.token("job", "job")
    async with channel_from("127.0.0.23", server.grpc) as stalled:
        silent = [
            stalled.stream_unary(method)()
            for method in (HEALTH, "/Recover/ReportProcessFault")
            for _ in range(allowances.MAX_OPEN_CALLS // 2 + 1)
        ]
        ends = [asyncio.ensure_future(call.details()) for call in silent]
        assert (await next(asyncio.as_completed(ends))).startswith("qps exceeded")
        assert await status(direct, HEALTH, b"") is StatusCode.OK
        assert await status(stalled, HEALTH, b"", token=token) is StatusCode.OK
        for call in silent:
            call.cancel()


@pytest.mark.parametrize("method", [ATTEND, "/clusterd.v1.Launchers/Attend"])
async def test_a_stream_that_sends_nothing_is_ended(monkeypatch, method):
    monkeypatch.setattr(guard, "FIRST_MESSAGE_WAIT", 0.05)
    policy = permissions.Policy(Authenticator(), Addresses(), scopes.Scopes())
    serving = rpc_server.make_server([guard.Guard(policy, Refusals(), 100, 100, False)])
    AgentService(RecordingEngine(), 1).add_to(serving)
    LauncherService(RecordingEngine()).add_to(serving)
    target = f"127.0.0.1:{serving.add_insecure_port('127.0.0.1:0')}"
    await serving.start()
    try:
        async with grpc.aio.insecure_channel(target, DIRECT) as channel:
            assert await channel.stream_stream(method)().code() is StatusCode.DEADLINE_EXCEEDED
    finally:
        await serving.stop(0)


def _frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def send_endless_message(target, most):
    """A real client would not begin it. Returns how many bytes the server let in."""
    headers = {":method": "POST", ":scheme": "http", ":path": HEALTH, ":authority": "a"}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    block = b"".join(
        bytes([0, len(k), *k.encode(), len(v), *v.encode()]) for k, v in headers.items()
    )
    with connect_from("127.0.0.24", target) as link, link.makefile("rb") as frames:
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(4, 0, 0) + _frame(1, 4, 1, block))
        link.sendall(_frame(0, 0, 1, struct.pack(">BI", 0, 2**31)))
        windows, sent = {0: 65_530, 1: 65_530}, 0
        while sent < most:
            if size := min(*windows.values(), 16_384):
                link.sendall(_frame(0, 0, 1, bytes(size)))
                windows, sent = {k: left - size for k, left in windows.items()}, sent + size
                continue
            head = frames.read(9)
            kind, flags, stream = struct.unpack(">BBI", head[3:]) if head else (7, 0, 0)
            payload = frames.read(int.from_bytes(head[:3]))
            if kind in (1, 3, 7):  # an answer, a reset, or the connection's end
                break
            if kind == 8:
                windows[stream] += int.from_bytes(payload)
            elif kind in (4, 6) and not flags:
                link.sendall(_frame(kind, 1, 0, payload if kind == 6 else b""))
        return sent


def peak_memory(server):
    with open(f"/proc/{server.process.pid}/status") as status_file:  # noqa: PTH123
        peaks = [int(line.split()[1]) * 1024 for line in status_file if line.startswith("VmHWM")]
    return max([*peaks, psutil.Process(server.process.pid).memory_info().rss])


async def test_oversized_input_is_refused_and_never_held(server, direct):
    server.get("/healthz")
    before = peak_memory(server)
    assert await status(direct, HEALTH, bytes(4 * MIB + 1)) is not StatusCode.OK
    assert await asyncio.to_thread(send_endless_message, server.grpc, 200 * MIB) < 16 * MIB
    with pytest.raises(grpc.aio.AioRpcError):
        await direct.unary_unary(HEALTH)(bytes(80 * MIB), compression=grpc.Compression.Gzip)
    refused = [status(direct, ATTEND, bytes(3 * MIB)) for _ in range(25)]
    assert set(await asyncio.gather(*refused)) == {StatusCode.UNAUTHENTICATED}
    assert await status(direct, HEALTH, b"\xff") is StatusCode.INVALID_ARGUMENT

    operator = {"Authorization": f"Bearer {server.keys.token('operator', 'op')}"}
    async with httpx.AsyncClient(
        base_url=server.url, headers=operator, trust_env=False, timeout=60
    ) as web:
        assert (await web.post("/api/v1/pause", json={"reason": "x" * 8 * MIB})).status_code == 413
        with suppress(httpx.TransportError):
            assert (await web.get("/", headers={"X": "x" * 8 * MIB})).status_code == 400
    assert peak_memory(server) - before < 48 * MIB


async def test_a_report_is_no_longer_than_its_job_explains(direct):
    stub = RecoverStub(direct)
    assert (await stub.Init(JOB)).code == (await stub.Register(JOB)).code == 0
    ranks = [{"rankId": "1", "faultType": "1"}] * 1537
    answer = await stub.ReportProcessFault(
        recover_pb2.ProcessFaultRequest(jobId="job", faultRanks=ranks)
    )
    assert (answer.code, answer.info) == (409, "the request lists over 1536 ranks or other entries")
    test = recover_pb2.StressTestResult(jobId="job")
    for operation in range(1537):
        test.stressResult["1"].rankResult[str(operation)].code = "0"
    assert (await stub.ReplyStressTestResult(test)).code == 409


def count_open(links):
    poller = select.poll()
    for link in links:
        poller.register(link, select.POLLRDHUP)
    return len(links) - len(poller.poll(0))


async def watch_health(channel):
    """Returns a stream that the server has begun to answer."""
    call = start(channel, "/grpc.health.v1.Health/Watch", b"")
    await call.read()
    return call


async def test_an_address_has_calls_open_on_only_so_many_connections(server):
    async with AsyncExitStack() as stack:
        *busy, extra, other = [
            await stack.enter_async_context(channel_from(address, server.grpc))
            for address in ["127.0.0.28"] * 4 + ["127.0.0.29"]
        ]
        streams = [await watch_health(channel) for channel in busy]
        assert await start(extra, HEALTH, b"").details() == "max_connections_per_address is 3"
        for channel in (busy[0], other):
            assert await status(channel, HEALTH, b"") is StatusCode.OK
        assert not any(stream.done() for stream in streams)
        streams[0].cancel()
        async with asyncio.timeout(60):
            while await status(extra, HEALTH, b"") is not StatusCode.OK:
                pass  # the server has not yet seen the cancellation


async def test_loopback_may_use_any_number_of_connections(server):
    async with AsyncExitStack() as stack:
        channels = [grpc.aio.insecure_channel(server.grpc, DIRECT) for _ in range(5)]
        streams = [await watch_health(await stack.enter_async_context(one)) for one in channels]
        assert not any(stream.done() for stream in streams)


async def test_idle_connections_are_closed_and_no_client_notices(monkeypatch):
    monkeypatch.setitem(rpc_server._OPTIONS, "grpc.max_connection_idle_ms", 300)
    monkeypatch.setitem(rpc_server._OPTIONS, "grpc.server_handshake_timeout_ms", 2000)
    serving = rpc_server.make_server()
    target = f"127.0.0.1:{serving.add_insecure_port('127.0.0.1:0')}"
    await serving.start()
    try:
        async with (
            grpc.aio.insecure_channel(target, DIRECT) as streaming,
            grpc.aio.insecure_channel(target, DIRECT) as idle,
        ):
            stream = await watch_health(streaming)
            (await watch_health(idle)).cancel()
            with connect_from("127.0.0.1", target) as silent:
                await eventually(lambda: not count_open([silent]))
            await eventually(lambda: idle.get_state() is grpc.ChannelConnectivity.IDLE)
            assert await status(idle, "/grpc.health.v1.Health/Check", b"") is StatusCode.OK
            assert not stream.done()
    finally:
        await serving.stop(0)


async def test_one_address_cannot_take_every_http_connection(server):
    target, most = server.url.removeprefix("http://"), http_auth.MAX_CONNECTIONS_OF_AN_ADDRESS
    with ExitStack() as stack:
        few = [stack.enter_context(connect_from("127.0.0.25", target)) for _ in range(5)]
        many = [stack.enter_context(connect_from("127.0.0.26", target)) for _ in range(400)]
        until(lambda: count_open(many) <= most, "the excess to be cut")
        assert count_open(few) == 5
        assert count_open(many)
        assert server.get("/healthz")["status"] == "ok"


async def test_connections_are_bounded_in_all(tmp_path):
    with Server(tmp_path, max_connections=2) as server, ExitStack() as stack:
        assert "anyone may speak for any job or node, give an operator's orders" in server.log
        async with grpc.aio.insecure_channel(server.grpc, DIRECT) as early:
            assert await status(early, HEALTH, b"") is StatusCode.OK
            links = [stack.enter_context(connect_from("127.0.0.27", server.grpc)) for _ in "abc"]
            until(lambda: count_open(links) == 1, "those over max_connections to be closed")
            assert await status(early, HEALTH, b"") is StatusCode.OK


async def test_a_request_that_never_ends_is_cut_but_a_slow_answer_is_not(monkeypatch):
    async def slow(scope, receive, send):
        while (await receive()).get("more_body"):
            pass
        await asyncio.sleep(1)
        await PlainTextResponse("late")(scope, receive, send)

    async def answer_to(request):
        reader, writer = await asyncio.open_connection(sock=sent(request))
        with closing(writer), suppress(ConnectionError):
            async with asyncio.timeout(60):
                return await reader.read()
        return b""

    def sent(request):
        link = socket.create_connection(listener.getsockname())
        link.sendall(request)
        return link

    monkeypatch.setattr(web_server, "REQUEST_WAIT", 0.3)
    listener = socket.create_server(("127.0.0.1", 0))
    head = b"POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 2\r\n\r\n"
    no_auth = http_auth.HttpAuthConfig(Authenticator(), Addresses(), None, False)
    async with running(web_server.serve(slow, [listener], no_auth)):
        answers = await asyncio.gather(*map(answer_to, (b"", head[:9], head + b"{", head + b"{}")))
    assert [answer[-4:] for answer in answers] == [b"", b"", b"", b"late"]


def test_nodes_are_bounded_in_all(monkeypatch):
    monkeypatch.setattr(scopes, "MAX_NODES", 2)
    known = scopes.Scopes()
    assert [known.introduce(node) for node in "abca"] == [True, True, False, True]
    known.hear(NodeForgotten("a"))
    assert known.introduce("c")


async def test_a_large_public_fault_reaches_the_core_whole_but_in_slices(tmp_path):
    engine = RecordingEngine()
    everywhere = [{"nodeName": f"n{number}", "deviceIds": [0]} for number in range(1000)]
    claims = [services.claim(faultId=f"fault-{n:04}", influence=everywhere) for n in range(5)]
    async with services.serving(engine, tmp_path) as channel:
        engine.issue(CaughtUp())
        assert (await PubFaultStub(channel).SendPublicFault(services.request(*claims))).code == 0
    slices = [sent.assertions for sent in engine.seen(PublicFaultsSent)]
    assert len({(node, fault.id) for each in slices for node, _, fault in each}) == 5000
    assert max(map(len, slices)) < 200
    assert sum(len({node for node, _, _ in each}) for each in slices) == 1000
