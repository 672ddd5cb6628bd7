"""Failed pods on a real API server, which fetches their logs from a stand-in for the kubelet."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web

from clusterd.core.model.events import PodDiagnosed
from clusterd.diagnosis.live import Diagnoser, FailedPod
from clusterd.diagnosis.rules import load_rules
from clusterd.platforms.kubernetes.pod_logs import PodLogs
from tests.support import kubernetes_objects as make
from tests.support.kubernetes import (
    connect,
    plane,  # noqa: F401
    space,  # noqa: F401
)
from tests.support.logs import steps
from tests.support.ports import free_port
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running


def stock_role(control, name):
    """A kubeconfig that may watch everything, but read no log."""
    admin, metadata = control.admin, {"name": name}
    admin.create({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": name}})
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}
    admin.create({"kind": "ClusterRole", "metadata": metadata, "rules": [rule]})
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": name}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    binding = {"metadata": metadata, "subjects": subjects, "roleRef": role}
    admin.create({"kind": "ClusterRoleBinding", **binding})
    path = f"/api/v1/namespaces/{name}/serviceaccounts/{name}/token"
    token = admin.http.post(path, json={"spec": {}}).json()["status"]["token"]
    return control.write_kubeconfig(name, {"token": token})


@pytest.fixture
async def world(plane, space, request):  # noqa: F811
    """`logs` holds each pod's current and previous log, by name."""
    logs, asked = {}, []

    async def container_log(request):
        asked.append(request.match_info["pod"])
        text = logs[asked[-1]][request.query.get("previous") == "true"]
        tail = "".join(text.splitlines(True)[-int(request.query["tailLines"]) :])
        return web.Response(body=tail.encode()[: int(request.query["limitBytes"])])

    app, port = web.Application(), free_port()
    app.router.add_get("/containerLogs/{space}/{pod}/{container}", container_log)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.ca, plane.ca.with_suffix(".key"))
    kubelet = web.AppRunner(app)
    await kubelet.setup()
    await web.TCPSite(kubelet, "127.0.0.1", port, ssl_context=tls).start()

    node = make.Node(f"{space}-node", "127.0.0.1")
    body = make.node_object(node)
    body["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
    plane.admin.create(body)
    job = make.Job(space, "llm", [node] * 4)
    for rank in range(4):
        plane.admin.run_pod(job, rank)

    def report(rank, **container):
        status = make.pod_status(node)
        status["status"]["containerStatuses"][0] |= container
        plane.admin.patch("Pod", space, f"llm-{rank}/status", status)

    engine = RecordingEngine()
    stock = getattr(request, "param", "") == "stock role"
    cluster = await connect(stock_role(plane, space) if stock else plane.kubeconfig, engine)
    diagnoser = Diagnoser(load_rules(), engine.post)
    cluster.pods.listen(PodLogs(cluster, diagnoser).on_pod)

    async def causes(count):
        await eventually(lambda: len(engine.seen(PodDiagnosed)) >= count)
        assert {event.job for event in engine.seen(PodDiagnosed)} == {job.uid}
        return sorted((e.diagnosis.pod, e.diagnosis.cause) for e in engine.seen(PodDiagnosed))

    async with running(cluster.run(), diagnoser.run()):
        await cluster.listed()
        yield SimpleNamespace(logs=logs, asked=asked, report=report, causes=causes)
    await kubelet.cleanup()


def ended(code=1, **details):
    return {"terminated": {"exitCode": code, **details}}


async def test_each_failure_is_diagnosed_once_from_the_end_of_its_own_log(world):
    long_lines = ("x" * 5000 + "\n") * 1000
    world.logs["llm-0"] = long_lines + "CUDA out of memory\n", ""
    world.logs["llm-1"] = steps(3), "KeyError: 'x'\n"
    world.logs["llm-2"] = steps(3), ""
    world.report(3, state=ended(0))
    world.report(0, state=ended())
    world.report(1, state={"waiting": {}}, lastState=ended())
    world.report(1, state={"running": {}}, lastState=ended(), restartCount=1)
    world.report(2, state=ended(137, reason="OOMKilled"))
    found = [("llm-0", "device_oom"), ("llm-1", "user_code"), ("llm-2", "host_oom")]
    assert await world.causes(3) == found
    world.report(1, state=ended(), lastState=ended(), restartCount=1)
    assert await world.causes(4) == sorted([*found, ("llm-1", "unknown")])
    assert (world.asked.count("llm-1"), world.asked.count("llm-3")) == (2, 0)


@pytest.mark.parametrize("world", ["stock role"], indirect=True)
async def test_without_the_right_the_termination_message_serves(world, caplog):
    caplog.set_level("INFO", "clusterd.platforms.kubernetes.pod_logs")
    world.report(0, state=ended())
    world.report(1, state=ended(message="OSError: [Errno 28] No space left on device"))
    world.report(2, state=ended(message="Loss is nan, stopping"))
    assert await world.causes(2) == [("llm-1", "storage_full"), ("llm-2", "nan_loss")]
    assert caplog.text.count("pods/log") == 1


async def test_a_failing_job_leaves_room_for_another():
    posted, reading, release = [], [], asyncio.Event()

    async def read():
        reading.append(None)
        await release.wait()
        return b"KeyError: 1"

    diagnoser = Diagnoser(load_rules(), posted.append)
    for job, pods in (("large", 1000), ("small", 1)):
        for number in range(pods):
            diagnoser.submit(FailedPod(job, f"pod-{number}", "node", read))
    async with running(diagnoser.run()):
        await eventually(lambda: reading)
        assert len(reading) == 4
        release.set()
        await eventually(lambda: len(posted) >= 17)
    assert sorted(event.job for event in posted) == ["large"] * 16 + ["small"]
