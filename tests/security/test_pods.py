"""Callers that have no token, and are known by their pod's address."""

import asyncio

import grpc
import httpx
import pytest

from clusterd.wire.public_fault_pb2_grpc import PubFaultStub
from tests.support import kubernetes_objects as make
from tests.support import services
from tests.support.ascend_cluster import recoverable, start_noded
from tests.support.reach import LAUNCHER, OF_A_JOB, check_reach
from tests.support.secured_cluster import secured_cluster
from tests.support.security import REFUSALS, channel_from, request_about, status
from tests.support.waiting import eventually

INIT, OK = "/Recover/Init", grpc.StatusCode.OK


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its own, since the other files' callers would be among its problems."""
    with secured_cluster(tmp_path_factory.mktemp("pods")) as running:
        yield running


def problem(cluster, subject):
    keys = cluster.keys
    summary = httpx.get(
        cluster.server.url.replace("http", "https") + "/api/v1/summary",
        headers={"Authorization": f"Bearer {keys.token('viewer', 'vi')}"},
        verify=keys.authority.context(keys.client),
        trust_env=False,
        timeout=60,
    ).json()
    return {one["subject"]: one["cause"] for one in summary["problems"]}.get(subject, "")


def new_job(cluster, name, address, **changes):
    node = make.Node(f"node-{name}", address, chips=4)
    cluster.plane.admin.add_node(node)
    cluster.plane.admin.create(make.namespace(name))
    job = recoverable(name, [node])
    vars(job).update(changes)
    return job


def init(channel, job):
    return status(channel, INIT, request_about(INIT, job.uid))


async def test_a_call_that_comes_before_its_pods_address_waits_for_it(cluster):
    admin, job = cluster.plane.admin, new_job(cluster, "early", "127.0.0.31")
    admin.create(make.pod_group(job))
    admin.create(make.pod(job, 0))
    async with channel_from("127.0.0.31", cluster.server.grpc) as channel:
        call = asyncio.ensure_future(init(channel, job))
        assert await status(channel, "/Recover/HealthCheck", b"") is OK  # it came after that call
        assert not call.done()
        admin.patch("Pod", "early", "job-0/status", make.pod_status(job.nodes[0]))
        assert await call is OK


async def test_a_refusal_names_its_remedy_until_the_caller_gets_in(cluster):
    job, subject = new_job(cluster, "late", "127.0.0.32"), "Refused calls for a job"
    async with channel_from("127.0.0.32", cluster.server.grpc) as channel:
        assert await init(channel, job) is grpc.StatusCode.PERMISSION_DENIED
        await eventually(lambda: f"127.0.0.32 ({INIT})" in problem(cluster, subject))
        assert "trusted_callers" in problem(cluster, subject)
        cluster.plane.admin.start_job(job)
        assert await init(channel, job) is OK
        await eventually(lambda: "127.0.0.32" not in problem(cluster, subject))


async def test_a_pod_on_its_hosts_network_may_call_from_calicos_tunnel(cluster):
    tunnel = {"metadata": {"annotations": {"projectcalico.org/IPv4IPIPTunnelAddr": "127.0.0.33"}}}
    cluster.plane.admin.patch("Node", None, "node-a", tunnel)
    async with channel_from("127.0.0.33", cluster.server.grpc) as channel:

        async def is_admitted():
            return await init(channel, cluster.a) is OK

        await eventually(is_admitted)
        await check_reach(channel, cluster.a.uid, OF_A_JOB | LAUNCHER)
        assert await init(channel, cluster.b) in REFUSALS


async def test_a_pod_gains_nothing_by_the_id_that_it_gives_its_job(cluster):
    for number, uid in enumerate(("a/job", "-1", cluster.a.uid)):
        job = new_job(cluster, f"forger-{number}", "127.0.0.34", uid=uid)
        pod = make.pod(job, 0)
        pod["metadata"]["annotations"] = {}
        cluster.plane.admin.run_pod(job, 0, pod)
    async with channel_from("127.0.0.34", cluster.server.grpc) as channel:
        await asyncio.gather(*(check_reach(channel, s, set()) for s in (cluster.a.uid, "-1")))


async def test_noded_reports_public_faults_of_its_own_node_only(cluster):
    async def is_taken(source, *influence):
        claim = services.claim(influence=[on | {"deviceIds": [0]} for on in influence])
        async with channel_from(source, cluster.server.grpc) as channel:
            call = PubFaultStub(channel).SendPublicFault(services.request(claim))
            return await call.code() is OK and (await call).code == 0

    admin, node = cluster.plane.admin, make.Node("node-d", "127.0.0.35")
    admin.add_node(node)
    start_noded(admin, node, "127.0.0.36")
    start_noded(admin, node, "127.0.0.37", space="b")
    own, other = {"nodeName": "node-d"}, {"nodeName": "node-a"}
    assert await is_taken("127.0.0.36", own)
    refused = is_taken("127.0.0.36", own, other), is_taken("127.0.0.37", own)
    by_serial = is_taken("127.0.0.36", {"nodeSN": cluster.a.nodes[0].serial})
    assert await asyncio.gather(*refused, by_serial) == [False] * 3
    await eventually(lambda: "127.0.0.37 (/PubFault/" in problem(cluster, "Refused gRPC calls"))
    assert "trusted_callers" in problem(cluster, "Refused gRPC calls")
