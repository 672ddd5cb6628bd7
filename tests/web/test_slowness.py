"""What people are shown of a slow node, from times that a client reports."""

import grpc
import pytest

from clusterd.wire.launch_pb2 import JobTimes, StepTimes
from clusterd.wire.launch_pb2_grpc import LaunchersStub
from tests.support import loopback
from tests.support.server import Server
from tests.support.status_view import RECOVERS, SETTINGS, channel_to, client_of, latest_incident


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("slowness"), **SETTINGS) as running:
        yield running


def test_the_api_why_and_the_page_tell_of_a_slow_node_alike(server):
    server.get("/healthz")  # the status view keeps heat maps only once it has loaded
    with client_of(server, "llm") as client:
        for step in range(60):
            own = [15 if rank == 11 and step >= 40 else 10 for rank in range(16)]
            client.report_step(step, max(own) + 1, own, 8)
        incident = latest_incident(server, job="llm")
    said = "rank 11 on llm-n1 takes 1.50 times as long as its peers"
    assert (incident["cause"], incident["category"]) == (said, "slow node")
    assert (incident["stopped_job"], incident["slowed_job"]) == (False, True)
    job = server.get("/api/v1/jobs/llm")
    assert (job["status"], job["reason"], job["throughput_lost"]) == ("running", said, 5 / 16)
    assert job["slowdowns"][0]["accelerator_hours_lost"] == pytest.approx(16 * 16 * 5 / 3600, 0.3)
    summary = server.get("/api/v1/summary")
    assert summary["headline"].startswith("A job is slowed")
    assert [each["cause"] for each in summary["slowdowns"]] == [said]
    why = " ".join(server.get("/api/v1/why", subject="llm")["sentences"])
    for part in (said, "Node llm-n1 is blamed", "31% of its throughput", "No fault has stopped"):
        assert part in why
    page = loopback.get(f"{server.url}/jobs/llm").text
    assert "rank 11, " in page
    assert "rank 10, " not in page
    assert "Last stopped" not in page


def test_times_of_an_unknown_job_or_of_no_sense_stop_nothing(server):
    server.add_job("odd", RECOVERS)
    with channel_to(server) as channel:
        for job in ("odd", "nobody"):
            times = StepTimes(world_size=2**32 - 1, steps=[1], own=[float("nan")], stages=[0])
            _, call = LaunchersStub(channel).ReportTimes.with_call(JobTimes(job=job, times=times))
            assert call.code() is grpc.StatusCode.OK
    assert server.get("/api/v1/jobs/odd")["slowdowns"] == []
