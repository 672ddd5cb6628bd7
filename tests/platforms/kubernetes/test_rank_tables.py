"""The server as HCCL-Controller, and as the linter of live jobs, on a real API server."""

import itertools
import json
from contextlib import asynccontextmanager

import pytest

from clusterd.core.model.events import JobAdvised, JobSeen
from clusterd.mindcluster.hccl.table import Form
from clusterd.platforms.kubernetes.mindcluster.rank_tables import RankTables
from tests.support import kubernetes_objects as make
from tests.support.kubernetes import connect
from tests.support.kubernetes_server import KubernetesServer
from tests.support.manifests import deployment, template, volcano_job
from tests.support.platforms import running_platform
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running

ATLAS = {"ring-controller.atlas": "ascend-910"}
INITIALIZING = {"status": "initializing"}
NODES = [make.Node(f"n{n}", f"10.0.0.{n}") for n in range(1, 5)]


@pytest.fixture
def server(plane, tmp_path):
    flags = ("-json=v2", "-podParallelism=2", f"-kubeConfig={plane.kubeconfig}")
    files = {"log_file": tmp_path / "clusterd.log", "database": f"sqlite:///{tmp_path}/clusterd.db"}
    with KubernetesServer(tmp_path, tmp_path / "no-such-kubeconfig", flags, **files) as server:
        yield server


@asynccontextmanager
async def filling(plane, form):
    engine = RecordingEngine()
    cluster = await connect(plane.kubeconfig, engine)
    async with running(RankTables(cluster, form, 200, 1, 1).run(), cluster.run()):
        yield engine


def submit(plane, space, name="llm", labels=ATLAS, **data):
    """A Volcano Job of two pods with chips and one without, and its ConfigMap. No pod yet."""
    data = {"hccl.json": json.dumps(INITIALIZING), **data}
    plane.admin.create(make.config_map(space, f"rings-config-{name}", data, ATLAS))
    body = volcano_job() | {"metadata": {"name": name, "namespace": space, "labels": labels}}
    body["spec"]["tasks"].append({"name": "chipless", "template": template(chips=0)})
    uid = plane.admin.create(body)["metadata"]["uid"]
    return make.Job(space, name, NODES[:2], chips=2, kind="Job", uid=uid)


def table(plane, job):
    found = plane.admin.get("ConfigMap", job.namespace, f"rings-config-{job.name}")
    return json.loads(found["data"]["hccl.json"])


def hosts(plane, job):
    """The last byte of each server's address, in the order of ranks."""
    return [int(server["server_id"][7:]) for server in table(plane, job).get("server_list", [])]


def unranked(job, n, **metadata):
    body = make.pod(job, n)
    del body["metadata"]["annotations"]["hccl/rankIndex"]
    body["metadata"] |= metadata
    return body


async def test_the_table_follows_a_rescheduled_pod(plane, space, server):
    job = submit(plane, space)
    plane.admin.run_pod(job, 1)
    plane.admin.run_pod(job, 0)
    await eventually(lambda: hosts(plane, job) == [1, 2])

    plane.admin.delete("Pod", space, job.pod_name(0))
    await eventually(lambda: table(plane, job) == INITIALIZING)
    job.nodes[0] = NODES[2]
    plane.admin.run_pod(job, 0, unranked(job, 0))
    await eventually(lambda: hosts(plane, job) == [3, 2])
    chips = [chip for server in table(plane, job)["server_list"] for chip in server["device"]]
    assert [(chip["rank_id"], chip["device_ip"][8:]) for chip in chips] == [
        ("0", "3.1"),
        ("1", "3.2"),
        ("2", "2.1"),
        ("3", "2.2"),
    ]
    successor = plane.admin.get("Pod", space, job.pod_name(0))
    assert successor["metadata"]["annotations"]["hccl/rankIndex"] == "0"

    plane.admin.patch("ConfigMap", space, "rings-config-llm", {"data": {"hccl.json": "{}"}})
    await eventually(lambda: hosts(plane, job) == [3, 2])
    plane.admin.delete("Job", space, "llm")
    await eventually(lambda: table(plane, job) == INITIALIZING)


async def test_tables_of_others_are_left_alone(plane, space):
    operators = submit(plane, space, "operators", version="1767225600")
    unlabelled = submit(plane, space, "unlabelled", labels={})
    ascend = submit(plane, space, "ascend")
    ascend.kind = "AscendJob"
    ours = submit(plane, space, "ours")
    async with filling(plane, Form.V2):
        for job in (operators, unlabelled, ascend, ours):
            for rank in (0, 1):
                plane.admin.run_pod(job, rank)
        await eventually(lambda: hosts(plane, ours))
    assert [table(plane, job) for job in (operators, unlabelled, ascend)] == [INITIALIZING] * 3


async def test_a_live_job_gets_its_findings(plane, space, tmp_path):
    job = submit(plane, space, labels={"pod-rescheduling": "on", "fault-scheduling": "Grace"})
    plane.admin.create(make.pod_group(job, "Pending"))
    engine = RecordingEngine()

    def rules():
        return {one.rule for seen in engine.seen(JobAdvised)[-1:] for one in seen.advice}

    async with running_platform("kubernetes", engine, tmp_path, kubeconfig=plane.kubeconfig):
        await eventually(lambda: rules() == {5, 19, 24, 35})  # the template names no image
        plane.admin.create(make.reset_config(job))
        plane.admin.set_group_phase(job, "Running")
        await eventually(lambda: rules() == {5, 19, 24})
    assert engine.seen(JobSeen)[0].spec.advice == ()  # the job did not wait for them


async def test_a_restart_catches_up_and_rewrites_nothing_else(plane, space):
    steady, moved = submit(plane, space, "a"), submit(plane, space, "b")
    for job, rank in itertools.product((steady, moved), (0, 1)):
        plane.admin.run_pod(job, rank)
    async with filling(plane, Form.V2):
        await eventually(lambda: hosts(plane, steady) and hosts(plane, moved))
    written = plane.admin.get("ConfigMap", space, "rings-config-a")
    plane.admin.replace_pod(moved, 1, NODES[3])
    async with filling(plane, Form.V2):
        await eventually(lambda: hosts(plane, moved) == [1, 4])
    assert plane.admin.get("ConfigMap", space, "rings-config-a") == written


async def test_a_deployment_in_groups_and_a_chip_without_an_address(plane, space):
    labels = {"ring-controller.atlas": "ascend-910b"}
    job, own = make.Job(space, "llm", NODES[:2], chips=2), {"deploy-name": "llm"}
    body = deployment(2) | {"metadata": {"name": "llm", "labels": labels}}
    body["spec"]["selector"] = {"matchLabels": own}
    body["spec"]["template"] = template(image="training") | {"metadata": {"labels": own}}
    path = f"/apis/apps/v1/namespaces/{space}/deployments"
    plane.admin.http.post(path, json=body).raise_for_status()
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "llm-5d", "uid": job.uid}
    pods = [
        unranked(job, n, labels=own, ownerReferences=[owner | {"controller": True}]) for n in (0, 1)
    ]
    sound = pods[1]["metadata"]["annotations"][make.DEVICES_ANNOTATION]
    pods[1]["metadata"]["annotations"][make.DEVICES_ANNOTATION] = sound.replace("192.168.2.2", "-1")
    for n, pod in enumerate(pods):
        plane.admin.run_pod(job, n, pod)
    plane.admin.create(make.config_map(space, "rings-config-llm", {"hccl.json": "{}"}, labels))

    async with filling(plane, Form.V1) as engine:
        await eventually(lambda: any("device_ip '-1'" in event.cause for event in engine.events))
        await eventually(lambda: table(plane, job) == INITIALIZING)
        mended = {"metadata": {"annotations": {make.DEVICES_ANNOTATION: sound}}}
        plane.admin.patch("Pod", space, job.pod_name(1), mended)
        (group,) = await eventually(lambda: table(plane, job).get("group_list"))
    assert (group["group_name"], group["device_count"], group["instance_count"]) == (
        "llm",
        "4",
        "2",
    )
    assert [one["pod_name"] for one in group["instance_list"]] == ["llm-0", "llm-1"]
    assert [e.cause for e in engine.events if e.subject == f"Rank table of {space}/llm"][-1] == ""
