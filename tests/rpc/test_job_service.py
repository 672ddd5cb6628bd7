import asyncio
import json

import grpc
import pytest

from clusterd.core.model.effects import CaughtUp, JobChanged, JobForgotten
from clusterd.core.model.pods import JobSpec
from clusterd.core.model.views import JobStatus, JobView
from clusterd.mindcluster.allocations import Allocation, Chip
from clusterd.mindcluster.job_summaries import Summary
from clusterd.mindcluster.reported_jobs import Status
from clusterd.mindcluster.server_tables import Placement, server_table
from clusterd.rpc.jobs import JobService
from clusterd.wire.job_pb2 import ClientInfo
from clusterd.wire.job_pb2_grpc import JobStub, add_JobServicer_to_server
from tests.support.recording_engine import RecordingEngine
from tests.support.services import opened, read, refusal, serving
from tests.support.waiting import eventually


def summary(job, status=Status.RUNNING, pods=0):
    allocation = Allocation(devices=[Chip(str(n)) for n in range(100)])
    places = [(Placement(f"p{n}", n, f"n{n}", True, allocation), "") for n in range(pods)]
    return Summary(job, "ns", job, status, 1, table=server_table(places, pods) if pods else None)


@pytest.fixture
def service():
    service = JobService()
    service.caught_up()
    return service


@pytest.fixture
async def stub(service):
    server = grpc.aio.server()
    add_JobServicer_to_server(service, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        yield JobStub(channel)
    await server.stop(None)


async def client(stub, role="CCAgent"):
    return ClientInfo(role=role, clientId=(await stub.Register(ClientInfo(role=role))).clientId)


async def test_events_count_from_registration_and_a_burst_loses_none(service, stub):
    service.summarised(summary("before"))
    me = await client(stub)
    service.summarised(summary("between", Status.PENDING))
    stream = await opened(stub.SubscribeJobSummarySignal(me))
    for number in range(200):
        service.summarised(summary(str(number)))
    signals = [await read(stream) for _ in range(201)]
    assert [signal.jobId for signal in signals] == ["between", *map(str, range(200))]
    assert signals[0].HcclJson == '{"status":"initializing"}'


async def test_a_new_table_is_an_event_only_while_the_job_runs(service, stub):
    stream = await opened(stub.SubscribeJobSummarySignal(await client(stub)))
    for status, pods in [(Status.RUNNING, 1), (Status.RUNNING, 2), (Status.FAILED, 1)]:
        service.summarised(summary("a", status, pods))
        assert json.loads((await read(stream)).HcclJson)["server_count"] == str(pods)
    service.summarised(summary("a", Status.FAILED, 2))
    service.summarised(summary("b"))
    assert (await read(stream)).jobId == "b"


async def test_the_list_starts_with_batches_of_at_most_40_000_chips(service, stub):
    me = await client(stub, "FdAgent")
    for job, pods in {"a": 250, "b": 150, "c": 1, "huge": 401}.items():
        service.summarised(summary(job, pods=pods))
    service.summarised(summary("waiting", Status.PENDING))
    stream = stub.SubscribeJobSummarySignalList(me)
    batches = [await read(stream) for _ in range(4)]
    a, b, _, huge, waiting = (signal for batch in batches for signal in batch.jobSummarySignals)

    assert [len(batch.jobSummarySignals) for batch in batches] == [2, 1, 1, 1]
    assert len({(batch.ReportTime, batch.JobTotalNum) for batch in batches}) == 1
    assert batches[0].JobTotalNum == 5
    assert (a.total, len(json.loads(a.HcclJson)["server_list"]), b.jobId) == ("2", 250, "b")
    assert (huge.HcclJson, json.loads(waiting.HcclJson)["server_list"]) == ("", None)

    service.summarised(summary("later"))
    later = await read(stream)
    assert (later.JobTotalNum, later.jobSummarySignals[0].jobId) == (1, "later")


async def test_a_role_has_20_streams_and_a_client_id_ends_with_its_stream(stub):
    clients = [await client(stub) for _ in range(21)]
    streams = [await opened(stub.SubscribeJobSummarySignal(me)) for me in clients[:20]]
    assert "current 20, max 20" in await refusal(stub.SubscribeJobSummarySignal(clients[20]))
    wrong = ClientInfo(role="FdAgent", clientId=clients[20].clientId)
    assert "invalid role" in await refusal(stub.SubscribeJobSummarySignal(wrong))

    await asyncio.sleep(0.1)  # for the next token
    second = await opened(stub.SubscribeJobSummarySignalList(clients[0]))
    assert await read(streams[0]) is grpc.aio.EOF
    second.cancel()

    async def is_forgotten():
        me = ClientInfo(role="FdAgent", clientId=clients[0].clientId)
        return "invalid clientId" in await refusal(stub.SubscribeJobSummarySignal(me))

    await eventually(is_forgotten)


async def test_subscribing_too_often_is_refused_and_the_id_stays_good(stub):
    me = await client(stub)
    streams = [await opened(stub.SubscribeJobSummarySignal(me)) for _ in range(20)]
    streams += [stub.SubscribeJobSummarySignal(me) for _ in range(200)]
    await asyncio.gather(*map(opened, streams))
    await asyncio.sleep(0.1)
    last = await opened(stub.SubscribeJobSummarySignal(me))
    endings = {(await stream.details()).partition(",")[0] for stream in streams}
    assert endings == {"", "rate limited"}
    assert not last.done()


async def test_without_a_cluster_the_cores_jobs_are_summarised(tmp_path):
    engine, spec = RecordingEngine(), JobSpec("id", "ns", "llm", "AscendJob", size=2)
    async with serving(engine, tmp_path) as channel:
        engine.issue(CaughtUp())
        stub = JobStub(channel)
        stream = await opened(stub.SubscribeJobSummarySignalList(await client(stub)))
        seen = []
        for effects in [
            [JobView(spec, JobStatus.RUNNING, 5, pods_up=2)],
            [JobView(spec, JobStatus.RECOVERING, 5, pods_up=n) for n in (2, 1)],
            [JobView(spec, JobStatus.SUCCEEDED, 5, finished=9)],
            [],
        ]:
            engine.issue(*[JobChanged(view) for view in effects] or [JobForgotten("id")])
            seen += (await read(stream)).jobSummarySignals
    assert [(signal.jobStatus, signal.operator) for signal in seen] == [
        ("running", "add"),
        ("failed", "add"),
        ("complete", "add"),
        ("complete", "delete"),
    ]
    assert (seen[-1].jobName, seen[-1].time, seen[-1].deleteTime) == ("llm", "5", "9")
