import asyncio

import grpc
import pytest

from clusterd.core.model.effects import (
    CaughtUp,
    JobChanged,
    JobFaultsChanged,
    JobForgotten,
    NodeChanged,
)
from clusterd.core.model.events import ServiceWatched
from clusterd.core.model.faults import Fault, Finding, Health, Level, Part, Report, Suppression
from clusterd.core.model.nodes import NodeFacts, NodeView
from clusterd.core.model.pods import JobSpec
from clusterd.core.model.views import JobFaults, JobStatus, JobView
from clusterd.rpc import directory, faults
from clusterd.wire.fault_pb2 import ClientInfo
from clusterd.wire.fault_pb2_grpc import FaultStub
from tests.support.recording_engine import RecordingEngine
from tests.support.services import opened, read, refusal, serving
from tests.support.waiting import eventually

CONTROLLER = "mindie-ms-controller"
JOB = "job-00001"


def job(id, service="", role=""):
    spec = JobSpec(id, "ns", id, "AscendJob", 1, service=service, service_role=role)
    return JobChanged(JobView(spec, JobStatus.RUNNING, created=1))


def found(code="A", level=Level.SEPARATE, unit="0", suppression=None, stops=True, **more):
    return Finding(Fault(code, level, unit=unit, **more), "test", 1, stops, suppression)


def node(name, address, *findings, in_use=(), reports=True):
    facts, said = NodeFacts(address=address, serial=f"sn-{name}"), {"test": Report()}
    view = NodeView(
        name,
        Health.FAULTY,
        facts=facts,
        reports=said if reports else {},
        findings=findings,
        in_use=frozenset(in_use),
    )
    return NodeChanged(view)


def hit(id, **by_node):
    return JobFaultsChanged(JobFaults(id, {name: tuple(all) for name, all in by_node.items()}))


def codes(signal):
    return [c for n in signal.nodeFaultInfo for device in n.faultDevice for c in device.faultCodes]


@pytest.fixture
def engine():
    return RecordingEngine()


@pytest.fixture
async def stub(engine, tmp_path):
    async with serving(engine, tmp_path) as channel:
        engine.issue(job(JOB), node("n1", "10.0.0.9"), node("n2", "10.0.0.10"), CaughtUp())
        yield FaultStub(channel)


async def subscribe(stub, id, role="watcher"):
    client = ClientInfo(jobId=id, role=role)
    assert (await stub.Register(client)).code == 0
    return await opened(stub.SubscribeFaultMsgSignal(client))


async def test_a_jobs_view_is_grouped_and_sorted_as_text(engine, stub):
    switch = {"part": Part.SWITCH, "since": 1767225600.123}
    on_n1 = [
        found("B", Level.NOT_HANDLE, unit="2"),
        found("B", Level.PRE_SEPARATE, unit="2", part=Part.NETWORK),
        found("", Level.MANUALLY_SEPARATE, unit="10"),
        found("C", Level.FREE_RESTART, unit="3", stops=False),
        found("[a,b]", Level.NOT_HANDLE, unit="2/7", **switch),
        found("[c,d]", Level.PRE_SEPARATE_NODE, unit="1/4", **switch),
    ]
    engine.issue(hit(JOB, n1=on_n1, n2=[found("lost", Level.SEPARATE_NODE, "", part=Part.NODE)]))
    second, first = (await read(await subscribe(stub, JOB))).nodeFaultInfo

    assert (second.nodeName, second.nodeIP, second.nodeSN) == ("n2", "10.0.0.10", "sn-n2")
    assert [(d.deviceType, d.faultCodes) for d in second.faultDevice] == [("Node", [])]
    assert first.faultLevel == "UnHealthy"
    assert [(d.deviceId, d.faultLevel, d.faultCodes, d.faultLevels) for d in first.faultDevice] == [
        ("-1", "SubHealthy", ["[a,b]", "[c,d]"], ["PreSeparate", "PreSeparate"]),
        ("10", "UnHealthy", [], []),
        ("2", "SubHealthy", ["B"], ["PreSeparateNPU"]),
    ]
    link = first.faultDevice[0].switchFaultInfos[0]
    assert (link.switchChipId, link.switchPortId, link.faultTime) == ("2", "7", "1767225600123")


async def test_filtered_faults_are_on_the_stream_and_nowhere_else(engine, stub):
    findings = [
        found(suppression.value, suppression=suppression)
        for suppression in (Suppression.FILTER, Suppression.IN_PLACE, Suppression.RETRY)
    ]
    engine.issue(hit(JOB, n1=findings), node("n1", "10.0.0.9", *findings))
    assert codes(await read(await subscribe(stub, JOB))) == ["filter", "in-place"]
    assert codes((await stub.GetFaultMsgSignal(ClientInfo(jobId=JOB))).faultSignal) == ["in-place"]
    assert (await stub.GetFaultMsgSignal(ClientInfo())).faultSignal.signalType == "normal"


async def test_only_changes_are_sent_and_a_forgotten_job_ends_normal(engine, stub):
    stream = await subscribe(stub, "")
    engine.issue(hit(JOB, n1=[found()]))
    assert (await read(stream)).jobId == JOB
    engine.issue(
        hit(JOB, n1=[found(), found("B", suppression=Suppression.RETRY)]),
        hit("other", n2=[found()]),
    )
    assert (await read(stream)).jobId == "other"
    engine.issue(node("n1", "10.0.0.77", found()))
    assert (await read(stream)).nodeFaultInfo[0].nodeIP == "10.0.0.77"
    engine.issue(JobForgotten(JOB))
    last = await read(stream)
    assert (last.jobId, last.signalType, codes(last)) == (JOB, "normal", [])


async def test_a_service_gets_the_union_and_the_core_learns_who_watches(engine, stub):
    engine.issue(job("c", "svc", CONTROLLER), job("s1", "svc", "mindie-ms-server"))
    engine.issue(hit("s1", n1=[found("A")]), hit("c", n1=[found("A"), found("B")]))
    assert "not exist" in await refusal(stub.Register(ClientInfo(jobId="svc", role="stranger")))
    older = await subscribe(stub, "svc", CONTROLLER)
    signal = await read(older)
    assert (signal.jobId, codes(signal)) == ("svc", ["A", "B"])

    client = ClientInfo(jobId="svc", role=CONTROLLER)
    newer = await opened(stub.SubscribeFaultMsgSignal(client))
    assert await read(older) is grpc.aio.EOF
    assert codes(await read(newer)) == ["A", "B"]
    engine.issue(JobForgotten("c"))
    assert codes(await read(newer)) == ["A"]
    assert all(event.watched for event in engine.seen(ServiceWatched))

    newer.cancel()
    await eventually(lambda: engine.events[-1] == ServiceWatched("svc", watched=False))
    assert "not registered" in await refusal(stub.SubscribeFaultMsgSignal(client))


async def test_registering_again_ends_the_older_stream_but_keeps_the_registration(engine, stub):
    older = await subscribe(stub, JOB)
    await stub.Register(ClientInfo(jobId=JOB, role="watcher"))
    assert await read(older) is grpc.aio.EOF
    engine.issue(hit(JOB, n1=[found()]))
    assert codes(await read(stub.SubscribeFaultMsgSignal(ClientInfo(jobId=JOB, role="watcher"))))


async def test_the_cluster_view_shows_what_the_scheduler_sees(engine, stub):
    due = [
        found("H", Level.PRE_SEPARATE_NODE, part=Part.HOST, component="CPU"),
        found("D", Level.PRE_SEPARATE),
        found("E", Level.SUB_HEALTH),
    ]
    engine.issue(node("busy", "1", *due, in_use=["0"]), node("idle", "2", *due))
    engine.issue(node("no-devices", "3", *due, reports=False))

    async def states():
        nodes = (await stub.GetFaultMsgSignal(ClientInfo())).faultSignal.nodeFaultInfo
        return {n.nodeName: [(d.deviceType, d.faultLevel) for d in n.faultDevice] for n in nodes}

    assert await states() == {
        "busy": [("NPU", "UnHealthy"), ("CPU", "Healthy")],
        "idle": [("NPU", "UnHealthy"), ("CPU", "UnHealthy")],
    }
    engine.issue(node("idle", "2"))
    assert list(await states()) == ["busy"]


@pytest.mark.parametrize("id", ["-1", "x" * 129, "训练训练训练", "x" * 1_000_000], ids=len)
async def test_a_query_for_a_malformed_id_is_refused(stub, id):
    assert (await refusal(stub.GetFaultMsgSignal(ClientInfo(jobId=id)))).startswith(
        "job with jobId"
    )


async def test_a_flood_of_queries_is_refused_once_the_queue_is_full(stub, monkeypatch):
    monkeypatch.setattr(faults, "_QUERY_WAIT", 0.2)
    calls = [stub.GetFaultMsgSignal(ClientInfo(jobId=JOB)) for _ in range(300)]
    replies = await asyncio.gather(*calls, return_exceptions=True)
    refused = [reply.details() for reply in replies if isinstance(reply, Exception)]
    assert 0 < len(refused) <= 288
    assert all(text.startswith("rate limited") for text in refused)


async def test_a_server_that_is_still_loading_calls_nothing_healthy(engine, tmp_path, monkeypatch):
    async with serving(engine, tmp_path) as channel:
        stub = FaultStub(channel)
        with monkeypatch.context() as patch, pytest.raises(grpc.aio.AioRpcError) as caught:
            patch.setattr(directory, "_LOADING_WAIT", 0.05)
            await stub.GetFaultMsgSignal(ClientInfo())
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE

        held = stub.Register(ClientInfo(jobId=JOB, role="watcher"))
        await subscribe(stub, "")
        engine.issue(job(JOB), CaughtUp())
        assert (await held).code == 0
