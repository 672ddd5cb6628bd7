"""Teams whose namespaces the real API server's RBAC decides."""

import asyncio

import httpx
import pytest

from clusterd.access.identity import UndecidedError
from clusterd.kubeclient.api import UNREACHABLE, ApiError
from clusterd.platforms.kubernetes.accounts import TRUSTED_FOR
from clusterd.platforms.kubernetes.rbac import Rbac
from tests.support.kubernetes import connect
from tests.support.recording_engine import RecordingEngine
from tests.support.secured_cluster import PROXY, account_token
from tests.support.waiting import until

GROUP = "rbac.authorization.k8s.io"


def grant(cluster, name, namespace, subject, resource="pods/log"):
    base = f"/apis/{GROUP}/v1/" + (f"namespaces/{namespace}/" if namespace else "cluster")
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get", "list"]}]
    role = {"apiGroup": GROUP, "kind": "Role" if namespace else "ClusterRole", "name": name}
    made = {"roles": {"rules": rules}, "rolebindings": {"roleRef": role, "subjects": [subject]}}
    for kind, body in made.items():
        body["metadata"] = {"name": name}
        cluster.plane.admin.http.post(base + kind, json=body).raise_for_status()


def takes_hold(cluster, user, namespace, groups=()):
    asked = {"namespace": namespace, "verb": "get", "resource": "pods", "subresource": "log"}
    body = {"spec": {"user": user, "groups": groups, "resourceAttributes": asked}}
    path, post = "/apis/authorization.k8s.io/v1/subjectaccessreviews", cluster.plane.admin.http.post
    until(lambda: post(path, json=body).json()["status"]["allowed"], "the grant")


def seen(cluster, headers, source="127.0.0.1"):
    context = cluster.keys.authority.context(cluster.keys.client)
    with httpx.Client(transport=httpx.HTTPTransport(context, local_address=source)) as client:
        url = cluster.server.url.replace("http", "https")
        answer = client.get(f"{url}/api/v1/jobs", headers=headers, timeout=60)
    return {job["namespace"] for job in answer.json()["items"]} if answer.is_success else None


def test_a_service_account_reads_where_it_may_read_logs(cluster):
    subject = {"kind": "ServiceAccount", "namespace": "a", "name": "research"}
    grant(cluster, "only-pods", "a", subject, "pods")
    grant(cluster, "logs", "b", subject)
    takes_hold(cluster, "system:serviceaccount:a:research", "b")
    token = account_token(cluster, "a", "research")
    assert seen(cluster, {"Authorization": f"Bearer {token}"}) == {"b"}


def test_a_proxys_user_reads_by_their_groups_but_by_none_of_kubernetes_own(cluster):
    grant(cluster, "cv", "a", {"kind": "Group", "name": "cv"})
    grant(cluster, "everywhere", "", {"kind": "User", "name": "eve"})
    takes_hold(cluster, "al", "a", ["cv"])
    takes_hold(cluster, "eve", "a")
    cases = (("al", "cv", {"a"}), ("eve", "", {"a", "b"}), ("al", "system:masters", None))
    for user, groups, spaces in cases:
        headers = {"X-Forwarded-User": user, "X-Forwarded-Groups": groups}
        assert seen(cluster, headers, PROXY) == spaces


async def test_answers_are_shared_lapse_and_are_never_guessed(cluster, monkeypatch):
    ours, now, asked = await connect(cluster.plane.kubeconfig, RecordingEngine()), [0], []
    rbac, request = Rbac(ours, lambda: now[0]), ours.api.request

    async def counted(*arguments):
        asked.append(now[0])
        if now[0]:
            raise ApiError(UNREACHABLE, "away")
        return await request(*arguments)

    def ask():
        return rbac.namespaces("root", ["system:masters"], lambda: asyncio.sleep(0, ["a"]))

    monkeypatch.setattr(ours.api, "request", counted)
    assert set(await asyncio.gather(*(ask() for _ in range(20)))) == {("a",)}
    assert asked == [0]
    now[0] = TRUSTED_FOR
    with pytest.raises(UndecidedError):
        await ask()
    await ours.api.aclose()
