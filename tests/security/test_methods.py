"""Each kind of caller against each gRPC method of a server on Kubernetes."""

import asyncio

import grpc
import pytest

from clusterd.access.addresses import Addresses
from clusterd.access.authenticator import Authenticator
from clusterd.access.identity import Role, TokenError, UndecidedError
from clusterd.kubeclient.api import UNREACHABLE, ApiError
from clusterd.platforms.kubernetes import accounts
from clusterd.rpc.permissions import RULES, Caller, Policy, RefusedError
from clusterd.rpc.scopes import Scopes
from tests.support import kubernetes_objects as make
from tests.support.kubernetes import connect
from tests.support.reach import (
    AGENT,
    FOLLOW,
    LAUNCHER,
    OF_A_JOB,
    ORDER,
    PUBLIC,
    QUERY,
    READ,
    check_reach,
)
from tests.support.recording_engine import RecordingEngine
from tests.support.secured_cluster import account_token
from tests.support.security import DIRECT, METHODS, REFUSALS, channel_from, request_about, status
from tests.support.waiting import eventually


def test_every_method_has_a_rule_and_is_tested():
    assert RULES.keys() == METHODS.keys() - {"/grpc.health.v1.Health/List"}  # grpcio lacks it
    assert METHODS.keys() == PUBLIC | AGENT | LAUNCHER | OF_A_JOB | READ | ORDER


@pytest.mark.parametrize(
    ("role", "name", "subject", "allowed"),
    [
        ("viewer", "vi", "JOB", READ | QUERY),
        ("viewer", "node-a", "node-a", READ | QUERY),
        ("operator", "op", "JOB", READ | QUERY | FOLLOW | ORDER),
        ("operator", "node-a", "node-a", READ | QUERY | FOLLOW | ORDER),
        ("agent", "node-a", "node-a", AGENT),
        ("agent", "node-a", "node-b", set()),
        ("agent", "JOB", "JOB", AGENT),
        ("job", "JOB", "JOB", OF_A_JOB | LAUNCHER),
        ("job", "a/job", "JOB", OF_A_JOB | LAUNCHER),
        ("job", "b/job", "JOB", set()),
        ("job", "default/new", "new", set()),
        ("job", "a/job", "", set()),
        ("job", "a/job", "-1", set()),
        ("job", "node-a", "node-a", OF_A_JOB | LAUNCHER),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_token_reaches_only_what_is_its_own(cluster, role, name, subject, allowed):
    name, subject = (text.replace("JOB", cluster.a.uid) for text in (name, subject))
    token = cluster.keys.token(role, name)
    async with (
        cluster.keys.channel(cluster.tls) as tls,
        grpc.aio.insecure_channel(cluster.server.grpc, DIRECT) as cleartext,
    ):
        await asyncio.gather(*(check_reach(c, subject, allowed, token) for c in (tls, cleartext)))


def test_no_method_takes_a_teams_token():
    assert not any(Role.TEAM in rule.roles for rule in RULES.values())


@pytest.mark.parametrize("over_tls", [False, True])
@pytest.mark.parametrize(("operator_token", "closed"), [(None, set()), ("s3cret", ORDER)])
def test_an_operator_token_alone_closes_only_orders(operator_token, closed, over_tls):
    policy, refused = Policy(Authenticator(operator_token), Addresses(), Scopes()), set()
    for method in RULES:
        try:
            policy.check_method(method, Caller(None, "192.0.2.1", over_tls))
        except RefusedError:
            refused.add(method)
    assert refused == closed


async def test_over_tls_a_certificate_is_no_token(cluster):
    async with cluster.keys.channel(cluster.tls) as channel:
        await check_reach(channel, cluster.a.uid, set())


@pytest.mark.parametrize(
    ("source", "allowed"),
    [
        ("127.0.0.11", OF_A_JOB | LAUNCHER),
        ("127.0.0.12", set()),
        ("127.0.0.1", set()),
        ("127.0.9.5", OF_A_JOB | READ | ORDER),
    ],
    ids=["own pod", "other job's pod", "stranger", "trusted"],
)
async def test_without_a_token_the_address_decides(cluster, source, allowed):
    async with channel_from(source, cluster.server.grpc) as channel:
        await check_reach(channel, cluster.a.uid, allowed)


async def test_a_service_label_opens_its_faults_but_no_other_job(cluster):
    admin, node = cluster.plane.admin, make.Node("node-c", "127.0.0.13")
    admin.add_node(node)
    jobs = [
        make.Job("b", name, [node], 1, {"jobID": service, "app": "mindie-ms-controller"})
        for name, service in (("member", "service-1"), ("impostor", cluster.a.uid))
    ]
    for job in jobs:
        admin.start_job(job)

    async def refused(subject):
        query = next(iter(QUERY))
        return await status(channel, query, request_about(query, subject)) in REFUSALS

    async def known():
        return not (await refused("service-1") or await refused(jobs[1].uid))

    async with channel_from(node.ip, cluster.server.grpc) as channel:
        await eventually(known)
        await check_reach(channel, "service-1", FOLLOW | QUERY)
        await check_reach(channel, cluster.a.uid, set())
        admin.patch("Pod", "b", "member-0/status", make.pod_status(node, "Failed"))
        await eventually(lambda: refused(jobs[0].uid))


async def test_service_accounts_speak_for_their_node_or_job(cluster):
    daemons = make.Job("a", "daemons", cluster.a.nodes)
    other = make.Job("b", "other", cluster.b.nodes)
    agent = account_token(cluster, "a", "noded", daemons)
    abroad = make.Job("b", "job", cluster.b.nodes, uid=cluster.a.uid)
    impostor = account_token(cluster, "b", "impostor", abroad)
    trainer = account_token(cluster, "b", "trainer", other)
    viewer, operator = (account_token(cluster, "a", name) for name in ("monitor", "admin"))
    useless = [
        impostor,
        account_token(cluster, "a", "unlisted"),
        account_token(cluster, "a", "noded"),
        account_token(cluster, "b", "trainer"),
        account_token(cluster, "a", "admin", audience="https://127.0.0.1"),
        operator[:-8] + "A" * 8,
        cluster.plane.token,
    ]
    init = "/Recover/Init", request_about("/Recover/Init", other.uid)
    async with cluster.keys.channel(cluster.tls) as channel:

        async def pod_is_known():
            return await status(channel, *init, token=trainer) is grpc.StatusCode.OK

        await eventually(pod_is_known)
        await check_reach(channel, other.uid, OF_A_JOB | LAUNCHER, trainer)
        await check_reach(channel, cluster.b.uid, set(), trainer)
        await check_reach(channel, "node-b", set(), trainer)
        await check_reach(channel, "node-a", AGENT, agent)
        await check_reach(channel, "node-b", set(), agent)
        await check_reach(channel, cluster.a.uid, READ | QUERY, viewer)
        await check_reach(channel, cluster.a.uid, READ | QUERY | FOLLOW | ORDER, operator)
        for token in useless:
            assert await status(channel, *init, token=token) is grpc.StatusCode.UNAUTHENTICATED
    log = cluster.server.log
    assert "operator a/admin (127.0.0.1) called /Recover/StressTest" in log
    assert not any(token[-20:] in log for token in (agent, trainer, viewer, operator, *useless))


async def test_a_token_that_names_no_node_speaks_for_that_of_its_pod(cluster):
    """As before Kubernetes 1.30. Here it names none because its pod had none yet."""
    daemons = make.Job("a", "old", cluster.a.nodes)
    token = account_token(cluster, "a", "noded", daemons, bound=False)
    binding = {"metadata": {"name": "old-noded"}, "target": {"name": "node-a"}}
    path = "/api/v1/namespaces/a/pods/old-noded/binding"
    cluster.plane.admin.http.post(path, json=binding).raise_for_status()
    async with cluster.keys.channel(cluster.tls) as channel:
        await check_reach(channel, "node-a", AGENT, token)
        await check_reach(channel, "node-b", set(), token)


async def test_reviews_are_shared_kept_and_outlast_an_outage(cluster, monkeypatch):
    token, now, asked = account_token(cluster, "a", "monitor"), [0], []
    ours = await connect(cluster.plane.kubeconfig, RecordingEngine())
    reviewer = accounts.ServiceAccounts(ours, {"a/*": Role.VIEWER}, lambda: now[0])
    request = ours.api.request

    async def counted(*arguments):
        asked.append(now[0])
        if now[0]:
            raise ApiError(UNREACHABLE, "away")
        return await request(*arguments)

    monkeypatch.setattr(ours.api, "request", counted)
    monkeypatch.setattr(accounts, "MAX_REJECTED", 1)
    found = await asyncio.gather(*(reviewer.review(token) for _ in range(20)))
    assert set(found) == {reviewer.recall(token)} == {(Role.VIEWER, "a/monitor", ())}
    assert asked == [0]
    for wrong in ("a.b.c", "d.e.f"):
        with pytest.raises(TokenError):
            await reviewer.review(wrong)
    assert reviewer.recall("a.b.c") is None

    now[0] = accounts.TRUSTED_FOR
    assert reviewer.recall(token) is None
    assert await reviewer.review(token) == found[0]
    now[0] = accounts.TRUSTED_IN_AN_OUTAGE_FOR
    with pytest.raises(UndecidedError):
        await reviewer.review(token)
    await ours.api.aclose()
