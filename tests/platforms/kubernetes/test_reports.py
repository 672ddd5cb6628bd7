"""The reports and the services behind them, between a real API server and real gRPC clients."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import grpc
import pytest

from clusterd.core.model.effects import CaughtUp, JobChanged, NodeChanged
from clusterd.core.model.events import Assertion, ProblemSeen, PublicFaultsSent
from clusterd.core.model.faults import Health, Level, PublicFault
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.pods import JobSpec
from clusterd.core.model.views import JobStatus, JobView
from clusterd.mindcluster import server_tables
from clusterd.mindcluster.job_summaries import LABEL
from clusterd.platforms.kubernetes.mindcluster import jobs, ping_mesh, public_faults, statistics
from clusterd.wire import (
    config_pb2,
    config_pb2_grpc,
    fault_pb2,
    fault_pb2_grpc,
    profiling_pb2,
    profiling_pb2_grpc,
    public_fault_pb2_grpc,
)
from tests.support import kubernetes_objects as objects
from tests.support.ascend_cluster import broken_chips, new_nodes
from tests.support.kubernetes import connect
from tests.support.kubernetes_objects import now_ms
from tests.support.kubernetes_server import KubernetesServer
from tests.support.recording_engine import RecordingEngine
from tests.support.services import claim, message, opened, read, refusal, request, serving
from tests.support.waiting import eventually

SYSTEM = "cluster-system"
WATCHED = {"mx-consumer-cim": "true"}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for writer in (ping_mesh, public_faults, statistics):
        monkeypatch.setattr(writer, "SPACING", 0.02)
    monkeypatch.setattr(jobs, "_SETTLE_DOWN", 0.05)


@pytest.fixture
def admin(plane):
    return plane.admin


@pytest.fixture
def server(plane, tmp_path):
    @asynccontextmanager
    async def start(*effects, first_start=False, **settings):
        engine = RecordingEngine()
        cluster = await connect(plane.kubeconfig, engine)
        async with serving(engine, tmp_path, cluster, first_start, **settings) as engine.channel:
            engine.issue(*effects, CaughtUp())
            await cluster.listed()
            yield engine

    return start


@pytest.fixture
def data(admin, space):
    return lambda name, at=space: (admin.get("ConfigMap", at, name) or {}).get("data", {})


def job_of(space, name="llm", pods=2, **settings):
    nodes = [objects.Node(f"{space}-n{n}", f"192.0.2.{n + 1}") for n in range(pods)]
    return objects.Job(space, name, nodes, chips=2, **settings)


def submit(admin, job):
    """Creates the AscendJob itself, whose UID becomes the job's."""
    metadata = {"namespace": job.namespace, "name": job.name, "annotations": job.annotations}
    body = {"apiVersion": "mindxdl.gitee.com/v1", "kind": "AscendJob", "metadata": metadata}
    job.uid = admin.create(body)["metadata"]["uid"]


def problem(engine, subject):
    return {event.subject: event.cause for event in engine.seen(ProblemSeen)}.get(subject, "")


def servers(summary):
    return json.loads(summary.get("hccl.json") or "{}").get("server_list", [])


async def test_a_summary_follows_pods_and_serials_and_outlasts_a_broken_annotation(
    server, admin, space, data
):
    job = job_of(space)
    admin.start_job(job)
    async with server():
        await eventually(lambda: data("job-summary-llm").get("job_status") == "running")
        spare = objects.Node(f"{space}-spare", "192.0.2.99")
        admin.replace_pod(job, 1, spare)
        broken = {"annotations": {objects.DEVICES_ANNOTATION: "{"}}
        admin.patch("Pod", space, "llm-0", {"metadata": broken})
        await eventually(lambda: servers(data("job-summary-llm"))[-1]["host_ip"] == spare.ip)
        admin.add_node(spare)
        await eventually(lambda: servers(data("job-summary-llm"))[-1]["server_sn"] == spare.serial)
        summary = data("job-summary-llm")
        assert (summary["job_status"], len(servers(summary))) == ("running", 2)
        assert "deleteTime" not in summary


async def test_parts_come_and_go_with_the_table(server, admin, space, data, monkeypatch):
    monkeypatch.setattr(server_tables, "PART_BYTES", 500)
    monkeypatch.setattr(jobs, "GONE_FOR", 0.05)
    job, names = (
        job_of(space, pods=3),
        ["job-summary-llm", "job-summary-llm-1", "job-summary-llm-2"],
    )
    admin.start_job(job)
    async with server():
        await eventually(lambda: data(names[0]))
        parts = [(p["cm_index"], p["total"], servers(p)[0]["pod_name"]) for p in map(data, names)]
        assert parts == [("0", "3", "llm-0"), ("1", "3", "llm-1"), ("2", "3", "llm-2")]
        admin.delete("Pod", space, "llm-1")
        await eventually(lambda: data(names[0])["total"] == "2" and not data(names[2]))
        admin.delete_job(job)
        await eventually(lambda: not any(map(data, names)))


async def test_a_job_keeps_the_summary_of_an_earlier_job_of_its_name(
    server, admin, space, data, monkeypatch
):
    monkeypatch.setattr(jobs, "GONE_FOR", 0.3)
    old, new, witness = job_of(space), job_of(space), job_of(space, "witness")
    admin.start_job(old)
    admin.create(objects.pod_group(witness))
    async with server():
        await eventually(lambda: data("job-summary-llm") and data("job-summary-witness"))
        admin.create(objects.pod_group(new, "Pending"))
        admin.delete_job(old)
        await asyncio.sleep(0.2)
        admin.delete_job(witness)
        await eventually(lambda: not data("job-summary-witness"))
        summary = data("job-summary-llm")
        assert (summary["job_id"], summary["operator"]) == (new.uid, "add")


async def test_a_restart_rewrites_only_what_changed_and_clears_orphans(
    server, admin, space, data, monkeypatch
):
    calm, hurt, gone = (job_of(space, name) for name in ("calm", "hurt", "gone"))
    for job in (calm, hurt, gone):
        admin.start_job(job)
    async with server():
        await eventually(lambda: all(data(f"job-summary-{j.name}") for j in (calm, hurt, gone)))
    admin.patch("ConfigMap", space, "job-summary-hurt", {"data": {"time": "1234"}})
    before = admin.get("ConfigMap", space, "job-summary-calm")
    admin.delete("Pod", space, "hurt-1")
    admin.delete_job(gone)
    admin.create(objects.config_map(space, "foreign", {"a": "b"}, {"outside-job-info": "true"}))

    async with server():
        await eventually(lambda: data("job-summary-gone")["operator"] == "delete")
        await eventually(lambda: data("job-summary-hurt")["job_status"] == "failed")
        assert data("job-summary-hurt")["time"] == "1234"
    monkeypatch.setattr(jobs, "GONE_FOR", 0.05)
    async with server():
        await eventually(lambda: not data("job-summary-gone"))
    assert admin.get("ConfigMap", space, "job-summary-calm") == before
    assert data("foreign")


async def test_an_ascend_950_job_has_a_version_2_table_and_no_ring_label(
    server, admin, space, data
):
    job = job_of(space, labels={"scaleout-type": "roce"})
    group = objects.pod_group(job)
    group["spec"]["minResources"] = {"huawei.com/npu": "4"}
    admin.create(group)
    for rank in range(2):
        pod = objects.pod(job, rank)
        notes = pod["metadata"]["annotations"]
        chips = notes.pop(objects.DEVICES_ANNOTATION)
        notes["ascend.kubectl.kubernetes.io/ascend-npu-configuration"] = chips
        admin.run_pod(job, rank, pod)
    async with server():
        table = json.loads((await eventually(lambda: data("job-summary-llm")))["hccl.json"])
    assert (table["version"], table["rank_count"]) == ("2.0", 4)
    assert table["rank_list"][3]["level_list"][0]["net_layer"] == 3
    labels = admin.get("ConfigMap", space, "job-summary-llm")["metadata"]["labels"]
    assert labels == {"outside-job-info": "true"}


async def test_statistics_survive_a_restart_and_go_with_their_job(server, admin, space, data):
    job = job_of(space, annotations={"custom-job-id": "exp-7"})
    submit(admin, job)
    admin.start_job(job)

    def entry():
        listed = json.loads(data("current-job-statistic", "mindx-dl").get("data", "[]"))
        return next((one for one in listed if one["id"] == job.uid), {})

    async with server():
        first = await eventually(lambda: "podFirstRunTime" in entry() and entry())
        assert (first["customID"], first["cardNum"]) == ("exp-7", 4)
        admin.delete("Pod", space, "llm-1")
        await eventually(lambda: entry().get("podFaultTimes") == 1)
    async with server():
        admin.run_pod(job, 1)
        await eventually(lambda: "podLastRunTime" in entry())
        assert (entry()["podFaultTimes"], entry()["podFirstRunTime"]) == (
            1,
            first["podFirstRunTime"],
        )
        admin.delete_job(job)
        await eventually(lambda: "stopTime" in entry())
        admin.delete("AscendJob", space, "llm")
        await eventually(lambda: not entry())


async def test_the_scheduling_report_says_why_until_the_job_runs(server, admin, space, data):
    name, job = "scheduling-exception-report", job_of(space)
    admin.put(objects.config_map(SYSTEM, name, {"long.gone": "{}"}))
    submit(admin, job)

    def why():
        text = data(name, SYSTEM).get(f"llm.{job.uid}", "{}")
        return json.loads(text).get("conditions", {})

    async with server():
        await eventually(lambda: why().get("reason") == "JobNoInitialized")
        assert "long.gone" not in data(name, SYSTEM)
        group = objects.pod_group(job, "Inqueue")
        group["status"]["conditions"] = [
            {"type": "Unschedulable", "status": status, "reason": reason, "message": "2/4 <x>"}
            for status, reason in [("False", "BatchOrderFailed"), ("True", "NotEnoughResources")]
        ]
        admin.create(group)
        await eventually(lambda: why()["reason"] == "NotEnoughResources")
        assert why()["message"] == "2/4  x"
        for rank in range(2):
            admin.run_pod(job, rank)
        await eventually(lambda: not why())


async def test_the_ping_mesh_follows_its_switch_and_its_nodes(
    server, admin, space, data, monkeypatch, tmp_path
):
    def configure(**setting):
        values = {"global": json.dumps({"activate": "on", "task_interval": 5} | setting)}
        admin.put(objects.config_map(SYSTEM, "pingmesh-config", values, WATCHED | mesh))

    def members():
        text = data("super-pod-3", SYSTEM).get("superPodDevice", "{}")
        return list(json.loads(text).get("NodeDeviceMap", {}))

    monkeypatch.setenv("RAS_NET_ROOT_PATH", str(tmp_path))
    mesh = {"app": "pingmesh"}
    a, b = (objects.Node(f"{space}-{n}", f"192.0.2.{n}", chips=1, super_pod=3) for n in (1, 2))
    admin.create(objects.config_map(SYSTEM, "super-pod-9", {"superPodDevice": "{}"}, mesh))
    admin.add_node(a)
    configure(task_interval=61)
    async with server() as engine:
        assert "1 to 60" in problem(engine, f"ConfigMap {SYSTEM}/pingmesh-config")
        assert not members()
        configure()
        await eventually(lambda: members() and not data("super-pod-9", SYSTEM))
        assert data("super-pod-3", SYSTEM)["superPodDevice"] == (
            f'{{"Version":"A3","SuperPodID":"3","NodeDeviceMap":{{"{a.name}":'
            f'{{"NodeName":"{a.name}","ServerID":"1","DeviceMap":{{"0":"100"}}}}}}}}'
        )
        configure(activate="maybe")
        admin.patch("Node", None, a.name, {"metadata": {"annotations": {"baseDeviceInfos": "["}}})
        admin.add_node(b)
        await eventually(lambda: members() == [a.name, b.name])
        assert problem(engine, f"Node {a.name}, in the ping mesh")
        for node in (a, b):
            admin.delete("Node", None, node.name)
        await eventually(lambda: not data("super-pod-3", SYSTEM))


def asserted(engine):
    sent = engine.seen(PublicFaultsSent)
    return [(node, how, fault.id) for one in sent for node, how, fault in one.assertions]


def post(admin, space, name, text):
    labels = {"mc-consumer-publicfault": "true"}
    admin.put(objects.config_map(space, name, {"PublicFault": text}, labels))


async def test_mindclusters_public_faults_are_taken_over_once(server, admin, data):
    name = "statistic-fault-info"
    entry = {"resource": "CCAE", "devIds": [3], "faultId": "fault-0001", "type": "NPU"}
    entry |= {"faultCode": "220001001", "level": "SeparateNPU", "faultTime": 1767225600}
    listed = {"n1": [entry, entry | {"faultId": "fault-0002", "level": "FromTheFuture"}]}
    admin.put(objects.config_map(SYSTEM, name, {"PublicFaults": json.dumps(listed)}))
    fault = PublicFault(
        "CCAE", "fault-0001", "NPU", "220001001", Level.SEPARATE, ("3",), 1767225600
    )

    async with server() as engine:
        (sent,) = await eventually(lambda: engine.seen(PublicFaultsSent))
        assert sent.assertions == (("n1", Assertion.OCCUR, fault),)
        assert any("FromTheFuture" in event.cause for event in engine.seen(ProblemSeen))
        engine.issue(NodeChanged(NodeView("n1", Health.FAULTY, public=(fault,))))
        await eventually(lambda: json.loads(data(name, SYSTEM)["PublicFaults"]) == {"n1": [entry]})
    stale = admin.get("ConfigMap", SYSTEM, name)["data"]

    # It was withdrawn, and the server died before it could say so in the ConfigMap.
    async with server() as engine:
        await eventually(lambda: data(name, SYSTEM)["FaultNum"] == '{"publicFaultNum":0}')
        assert not asserted(engine)

    admin.put(objects.config_map(SYSTEM, name, stale))
    async with server(first_start=True) as engine:  # the database is lost
        assert await eventually(lambda: asserted(engine)) == [("n1", "occur", "fault-0001")]


async def test_a_config_map_is_one_message_and_only_missed_ones_are_replayed(
    server, admin, space, data
):
    def now(*claims):
        return json.dumps(message(*claims, timestamp=int(time.time() * 1000)))

    admin.delete("ConfigMap", SYSTEM, "statistic-fault-info")
    post(admin, space, "older", now(claim("older")))
    async with server(report_namespaces=space) as engine:
        await eventually(lambda: data("statistic-fault-info", SYSTEM))
        post(admin, space, "a", "{")
        post(admin, space, "b", json.dumps(message(resource="stranger")))
        await eventually(lambda: "configured sender" in problem(engine, f"ConfigMap {space}/b"))
        assert problem(engine, f"ConfigMap {space}/a")
        for assertion in ("occur", "recover"):
            post(admin, space, "a", json.dumps(message(claim(assertion=assertion))))
        await eventually(lambda: len(asserted(engine)) == 2)
        assert [how for _, how, _ in asserted(engine)] == ["occur", "recover"]
        assert not problem(engine, f"ConfigMap {space}/a")

    sealed = data("statistic-fault-info", SYSTEM)
    post(admin, space, "c", now(claim("missed"), claim("passing", assertion="once")))
    async with server(report_namespaces=space) as engine:
        await eventually(lambda: data("statistic-fault-info", SYSTEM) != sealed)
        assert asserted(engine) == [("missed", "occur", "fault-0001")]


async def test_a_tenants_config_map_is_no_report(server, admin, space, data):
    def send(at, node):
        post(admin, at, "report", json.dumps(message(claim(node), timestamp=now_ms())))

    admin.delete("ConfigMap", SYSTEM, "statistic-fault-info")
    async with server() as engine:
        await eventually(lambda: data("statistic-fault-info", SYSTEM))
        send(space, "by-a-tenant")
        send("mindx-dl", "by-the-system")
        await eventually(lambda: ("by-the-system", "occur", "fault-0001") in asserted(engine))
        (sent,) = engine.seen(PublicFaultsSent)
        assert sent.origin == "ConfigMap mindx-dl/report"
        await eventually(lambda: f"{space}/report" in problem(engine, "Refused ConfigMaps"))
        assert "report_namespaces" in problem(engine, "Refused ConfigMaps")

    admin.delete("ConfigMap", "mindx-dl", "report")
    sealed = data("statistic-fault-info", SYSTEM)
    send(space, "while-it-was-down")
    async with server() as engine:
        await eventually(lambda: data("statistic-fault-info", SYSTEM) != sealed)
        assert not asserted(engine)


async def test_a_tenants_summary_says_nothing_of_anothers_job(server, admin, space, data):
    job, tenant = job_of(space), f"{space}-tenant"
    admin.create(objects.namespace(tenant))
    forged = {"job_name": "x", "job_id": job.uid, "job_status": "complete", "time": "1"}
    admin.put(objects.config_map(tenant, "job-summary-x", forged, {LABEL: "true"}))
    admin.start_job(job)
    async with server():
        summary = await eventually(lambda: data("job-summary-llm"))
    assert summary["time"] != "1"


async def test_a_tenant_cannot_fill_the_table_of_anothers_service(server, admin, space):
    def serve(at, uid, *roles):
        for number, role in enumerate(roles):
            labels = {"jobID": space, "app": f"mindie-ms-{role}"}
            admin.start_job(job_of(at, role, pods=1, labels=labels, uid=f"{uid}{number}"))
        labels = WATCHED | {"jobID": space, "grt-server/deploy-server": at}
        table = {"hccl.json": '{"status":"completed"}'}
        admin.put(objects.config_map(at, "rings-config-a", table, labels))

    serve(space, "z", "server", "coordinator", "controller")
    await asyncio.sleep(1)  # Kubernetes counts ages in seconds
    admin.create(objects.namespace(f"a-{space}"))
    serve(f"a-{space}", "a", "server", "coordinator", "controller")
    async with server() as engine:
        stub, me = config_pb2_grpc.ConfigStub(engine.channel), config_pb2.ClientInfo(jobId=space)
        await stub.Register(me)
        table = json.loads((await read(stub.SubscribeRankTable(me))).rankTable)
    assert table["server_group_list"][-1]["deploy_server"] == space


async def test_a_global_table_waits_for_its_parts_and_outlasts_a_broken_one(server, admin, space):
    def instance(name, text):
        labels = WATCHED | {"jobID": space, "grt-server/deploy-server": name}
        admin.put(objects.config_map(space, f"rings-config-{name}", {"hccl.json": text}, labels))

    async def groups():
        table = json.loads((await read(stream)).rankTable)["server_group_list"]
        return [
            group.get("deploy_server") or group["server_list"][0]["server_id"] for group in table
        ]

    parts = {
        role: job_of(space, role, pods=1, labels={"jobID": space, "app": f"mindie-ms-{role}"})
        for role in ("server", "coordinator", "controller")
    }
    instance("a", '{"status":"completed"}')
    async with server() as engine:
        stub, me = config_pb2_grpc.ConfigStub(engine.channel), config_pb2.ClientInfo(jobId=space)
        await stub.Register(me)
        stream = await opened(stub.SubscribeRankTable(me))
        for job in parts.values():
            admin.start_job(job)
        assert await groups() == ["192.0.2.1", "192.0.2.1", "a"]

        instance("a", "{")
        await eventually(lambda: problem(engine, f"ConfigMap {space}/rings-config-a"))
        instance("b", '{"status":"completed"}')
        while (found := await groups())[-1] != "b":
            pass
        assert found[2:] == ["a", "b"]
        admin.replace_pod(parts["controller"], 0, objects.Node("spare", "192.0.2.99"))
        assert await groups() == ["192.0.2.1", "192.0.2.99", "a", "b"]
        await stub.Register(me)
        assert await read(stream) is grpc.aio.EOF


async def test_profiling_is_stored_only_for_jobs_that_mount_it(server, admin, space, data):
    plain, mounting = job_of(space, "plain"), job_of(space, "mounting")
    mounting.mounts = ["/user/cluster-info/datatrace-config"]
    for job in (plain, mounting):
        admin.start_job(job)
    known = JobView(JobSpec(plain.uid, space, "plain", "AscendJob", 2), JobStatus.RUNNING, 1)
    async with server(JobChanged(known)) as engine:
        stub = profiling_pb2_grpc.TrainingDataTraceStub(engine.channel)

        def modify(name, switches=(("Step", "on"),)):
            fields = {"profilingSwitch": dict(switches)} if switches else {}
            asked = profiling_pb2.DataTypeReq(jobNsName=f"{space}/{name}", **fields)
            return stub.ModifyTrainingDataTraceSwitch(asked)

        def get(name):
            asked = profiling_pb2.DataStatusReq(jobNsName=f"{space}/{name}")
            return stub.GetTrainingDataTraceSwitch(asked)

        def subscribe(job):
            return stub.SubscribeDataTraceSwitch(profiling_pb2.ProfilingClientInfo(jobId=job))

        assert "has no subscriber" in await refusal(modify("plain"))
        assert "no job" in await refusal(modify("absent"))
        assert "must be given" in await refusal(modify("mounting", None))
        assert "not registered" in await refusal(subscribe("absent"))
        older = await opened(subscribe(plain.uid))
        stream = await opened(subscribe(plain.uid))
        assert await read(older) is grpc.aio.EOF
        assert [(await modify("plain")).code for _ in range(2)] == [200, 200]
        assert [(await read(stream)).profilingSwitch.Step for _ in range(2)] == ["on", "on"]
        assert "there is no ConfigMap" in await refusal(get("plain"))

        assert (await modify("mounting")).code == 200
        (owner,) = admin.get("ConfigMap", space, "data-trace-mounting")["metadata"][
            "ownerReferences"
        ]
        assert (owner["uid"], (await get("mounting")).profilingSwitch.Step) == (mounting.uid, "on")
        admin.put(objects.config_map(space, "data-trace-mounting", {"profilingSwitch": "{"}))
        assert "cannot read" in await refusal(get("mounting"))
        admin.put(objects.config_map(space, "data-trace-mounting", {}))
        assert (await get("mounting")).code == 404
        assert "no job" in await refusal(get("x?watch=true"))


def dial(process):
    quick = [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]
    return grpc.aio.insecure_channel(process.grpc, quick)


async def test_a_real_server_keeps_public_faults_and_their_ends_across_a_kill(
    plane, admin, space, data, tmp_path
):
    def sent(assertion, chip):
        where = [{"nodeSN": node.serial, "deviceIds": [chip]}]
        return request(claim(faultId=f"fault-000{chip}", assertion=assertion, influence=where))

    def recorded():
        listed = json.loads(data("statistic-fault-info", SYSTEM).get("PublicFaults", "{}"))
        return [fault["faultId"] for fault in listed.get(node.name, [])]

    (node,) = new_nodes(plane, space, 1)
    with KubernetesServer(tmp_path, plane.kubeconfig) as process:
        async with dial(process) as channel:
            send = public_fault_pb2_grpc.PubFaultStub(channel).SendPublicFault
            for chip in (0, 1):
                assert (await send(sent("occur", chip), wait_for_ready=True, timeout=60)).code == 0
            await eventually(lambda: recorded() == ["fault-0000", "fault-0001"])
            with pytest.raises(grpc.aio.AioRpcError) as caught:
                await send(request(claim(description="x" * (4 << 20))))
            assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            assert (await send(sent("recover", 0))).code == 0
        process.restart()
        await eventually(lambda: recorded() == ["fault-0001"])
        await eventually(lambda: broken_chips(plane, node) == "Ascend910-1")


async def test_a_real_server_leaves_a_passing_fault_to_a_controller_while_it_listens(
    plane, admin, space, tmp_path
):
    (node,) = new_nodes(plane, space, 1)
    for role, chips in [("server", 2), ("controller", 0)]:
        labels = {"jobID": space, "app": f"mindie-ms-{role}"}
        admin.start_job(objects.Job(space, role, [node], chips, labels))
    me = fault_pb2.ClientInfo(jobId=space, role="mindie-ms-controller")
    with KubernetesServer(tmp_path, plane.kubeconfig) as process:
        async with dial(process) as channel:
            stub = fault_pb2_grpc.FaultStub(channel)
            await stub.Register(me, wait_for_ready=True, timeout=60)
            stream = await opened(stub.SubscribeFaultMsgSignal(me))
            passing = objects.DeviceFault(0, "80C98008", "RestartRequest")
            lasting = objects.DeviceFault(3, "80E18402", "SeparateNPU")
            admin.put(objects.device_info(node, [passing, lasting]))
            (device,) = (await read(stream)).nodeFaultInfo[0].faultDevice
            assert device.faultLevels == ["RestartRequest"]
            await eventually(lambda: broken_chips(plane, node) == "Ascend910-3")
        await eventually(lambda: broken_chips(plane, node) == "Ascend910-0,Ascend910-3", 45)
