import asyncio
import json

import grpc
import pytest

from clusterd.core.model.effects import CaughtUp, NodeChanged
from clusterd.core.model.events import Assertion, ProblemSeen, PublicFaultsSent
from clusterd.core.model.faults import Health, Level, PublicFault
from clusterd.core.model.nodes import NodeFacts, NodeView
from clusterd.engine.port import UnavailableError
from clusterd.wire.public_fault_pb2_grpc import PubFaultStub
from tests.support.recording_engine import RecordingEngine
from tests.support.services import SENT, claim, request, serving


@pytest.fixture
def engine():
    return RecordingEngine()


@pytest.fixture
async def send(engine, tmp_path):
    async with serving(engine, tmp_path) as channel:
        view = NodeView("n7", Health.HEALTHY, facts=NodeFacts(serial="SN7"))
        engine.issue(NodeChanged(view), NodeChanged(NodeView("n8", Health.HEALTHY)), CaughtUp())
        yield PubFaultStub(channel).SendPublicFault


def on(**fields):
    return {"influence": [{"nodeName": "n1", "deviceIds": [0]} | fields]}


async def test_valid_faults_are_stored_and_invalid_ones_dropped(engine, send):
    places = [
        {"nodeSN": "SN7", "deviceIds": [31, 2]},
        {"nodeName": "n7", "deviceIds": [5]},
        {"nodeName": "not.yet-there", "nodeSN": "SN7", "deviceIds": [0]},
    ]
    good = claim(influence=places, assertion="once", faultTime=SENT + 999)
    assert (await send(request(claim(faultType="GPU"), good))).code == 0
    facts = ("CCAE", "fault-0001", "NPU", "220001001", Level.SEPARATE)
    assert engine.seen(PublicFaultsSent)[0].assertions == (
        ("n7", Assertion.ONCE, PublicFault(*facts, ("2", "31"), SENT // 1000)),
        ("not.yet-there", Assertion.ONCE, PublicFault(*facts, ("0",), SENT // 1000)),
    )


async def test_a_refusal_names_its_cause(engine, send):
    for cause, bad in [
        ("invalid id", request(id="message-1\n")),
        ("invalid timestamp", request(timestamp=SENT // 1000)),
        ("can not before 2025", request(timestamp=1_700_000_000_000)),
        ("invalid version", request(version="1")),
        ("invalid faults length", request(*[claim()] * 101)),
        ("faultId", request(claim(faultId="short"))),
        ("faultCode", request(claim(faultCode="999999999"))),
        ("faultTime", request(claim(faultTime=10**13))),
        ("assertion", request(claim(assertion="Occur"))),
        ("faultLocation", request(claim(faultLocation={"k" * 17: ""}))),
        ("faultLocation", request(claim(faultLocation=dict.fromkeys("abcdefghijk", "")))),
        ("description", request(claim(description="a\nb"))),
        ("description", request(claim(description="é" * 513))),
        ("influence", request(claim(influence=on()["influence"] * 1001))),
        ("nodeName", request(claim(**on(nodeName="N1")))),
        ("nodeSN", request(claim(**on(nodeName="")))),
        ("deviceIds", request(claim(**on(deviceIds=[])))),
        ("deviceIds", request(claim(**on(deviceIds=[1, 1])))),
        ("deviceIds", request(claim(**on(deviceIds=[-1])))),
        ("deviceIds", request(claim(**on(deviceIds=[*range(32), 0, 0])))),
    ]:
        reply = await send(bad)
        assert (reply.code, cause in reply.info) == (409, True), reply.info
    assert not engine.events


async def test_each_sender_has_its_own_rate(send):
    assert (await send(request(resource="stranger"))).code == 410
    codes = [reply.code for reply in await asyncio.gather(*(send(request()) for _ in range(200)))]
    assert codes.count(0) >= 100
    assert set(codes) == {0, 410}
    assert (await send(request(resource="Netmind"))).code == 0


async def test_a_fault_that_was_not_stored_is_not_acknowledged(engine, send):
    async def fail(_):
        raise UnavailableError("the database is away")

    engine.ask = fail
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await send(request())
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


async def test_the_sites_file_applies_at_once_and_a_broken_one_changes_nothing(
    engine, send, tmp_path
):
    async def level(sender, code):
        reply = await send(request(claim(faultCode=code), resource=sender))
        return reply.code or engine.seen(PublicFaultsSent)[-1].assertions[0][2].level

    lists = {"SeparateNPUCodes": ["010010001"], "subhealthfaultcodes": [10010001, "110010002"]}
    text = json.dumps({"PublicFaultResource": ["mine"], "publicFaultCode": lists}, indent=1)
    file = tmp_path / "publicCustomization.json"
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert await level("mine", "010010001") is Level.SEPARATE
    assert (await level("mine", "220001001"), await level("CCAE", "010010001")) == (409, 410)

    for broken, cause in [
        ("", "empty"),
        (text[:-5], "truncated"),
        (text.replace("110010002", "1"), "9 char"),
    ]:
        file.write_text(broken)
        assert await level("mine", "110010002") is Level.SUB_HEALTH
        problem = engine.seen(ProblemSeen)[-1]
        assert (problem.subject, cause in problem.cause) == (f"File {file}", True)

    file.rename(tmp_path / "elsewhere")
    assert await level("CCAE", "220001001") is Level.SEPARATE
    assert engine.seen(ProblemSeen)[-1].cause == ""

    (tmp_path / "publicFaultConfiguration.json").write_text(text)
    assert await level("mine", "110010002") is Level.SUB_HEALTH
