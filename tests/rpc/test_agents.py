import asyncio
import math

import grpc
import pytest

from clusterd.core.model.events import AgentBeat, AgentDisconnected, AgentReported
from clusterd.core.model.faults import Device, Fault, Level, Part, Report
from clusterd.wire.agent_pb2 import AgentMessage, AgentOrders, AgentReport
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.agents import listening

FAULT = {"code": "79", "level": "SeparateNPU", "part": "device", "unit": "0", "since": 5}


@pytest.fixture
async def server():
    async with (
        listening(heartbeat=7) as listener,
        grpc.aio.insecure_channel(listener.address) as channel,
    ):
        listener.attend = NodeAgentsStub(channel).Attend
        yield listener


async def greet(server, node="n1", **report):
    call = server.attend()
    await call.write(AgentMessage(node=node, report=AgentReport(**report)))
    return call, await call.read()


async def test_reports_and_beats_are_posted_and_so_is_a_close(server):
    call, orders = await greet(server, devices=[{"id": "0", "virtual": True}])
    await call.write(AgentMessage())
    await call.write(AgentMessage(report={"faults": [FAULT | {"message": "a\x1b\nb"}]}))
    await call.write(AgentMessage(report={}))
    await call.done_writing()
    assert await call.code() is grpc.StatusCode.OK
    assert orders.heartbeat_seconds == 7
    fault = Fault("79", Level.SEPARATE, Part.DEVICE, "0", since=5, message="a  b")
    assert server.events == [
        AgentReported("n1", Report(devices=(Device("0", virtual=True),)), "127.0.0.1"),
        AgentBeat("n1"),
        AgentReported("n1", Report(faults=(fault,)), "127.0.0.1"),
        AgentReported("n1", Report(), "127.0.0.1"),
        AgentDisconnected("n1"),
    ]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"node": "", "report": {}}, "not a node name"),
        ({"node": "a/b", "report": {}}, "not a node name"),
        ({"node": "n"}, "must hold a report"),
        *(
            ({"node": "n", "report": report}, cause)
            for report, cause in [
                ({"faults": [FAULT | {"level": "Bad"}]}, "not a valid Level"),
                ({"faults": [FAULT | {"part": "node"}]}, "only the server"),
                ({"faults": [FAULT | {"unit": ""}]}, "unit"),
                ({"faults": [FAULT | {"code": "x" * 300}]}, "fault code"),
                ({"faults": [FAULT | {"since": math.nan}]}, "Unix seconds"),
                ({"faults": [FAULT] * 1025}, "1024 items"),
                ({"faults": [FAULT | {"message": "x" * (1 << 20)}]}, "bytes"),
                ({"devices": [{"id": "0"}, {"id": "0"}]}, "same id"),
            ]
        ),
    ],
)
async def test_a_bad_report_is_refused_whole(server, message, cause):
    call = server.attend(iter([AgentMessage(**message)]))
    assert await call.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert cause in await call.details()
    assert server.events == []


async def test_an_agent_that_lists_no_step_gets_no_order(server):
    call, _ = await greet(server, boot="b")
    await server.report()
    server.order("a", "check")
    await call.write(AgentMessage())
    await server.until(lambda: server.beats)
    await call.done_writing()
    assert await call.read() is grpc.aio.EOF


async def test_an_answer_follows_its_report_and_unknown_steps_are_dropped(server):
    report = {"steps": ["check", "reflash", "power-cycle"], "serial": "a\nb", "boot": "b"}
    call, _ = await greet(server, **report)
    assert (await server.report()) == Report(boot="b", steps=frozenset({"check"}), serial="a b")
    server.order("a", "reset", "0")
    assert (await call.read()).repair == AgentOrders.Repair(
        id="a", step="reset", boot="b", devices=["0"]
    )
    await call.write(AgentMessage(report={"boot": "c"}, repair={"order": "a", "error": "no"}))
    assert await server.result("a") == ("no", Report(boot="c"))


async def test_an_old_stream_cannot_undo_a_newer_report(server):
    old, _ = await greet(server)
    new, _ = await greet(server, faults=[FAULT])
    await old.write(AgentMessage(report={}))
    assert await old.code() is grpc.StatusCode.ABORTED
    await new.write(AgentMessage())
    await server.until(lambda: server.beats)
    assert server.reports[-1].faults


async def test_nothing_is_posted_while_the_engine_is_full(server):
    server.has_room.clear()
    _call, _ = await greet(server)
    await asyncio.sleep(0.05)
    assert server.events == []
    server.has_room.set()
    await server.report()
