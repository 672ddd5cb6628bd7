"""Slow nodes and networks, between a real API server, a real core and a stand-in NodeD."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from clusterd.core.health import public
from clusterd.core.model.config import Config
from clusterd.core.model.effects import NodeChanged, NodeForgotten
from clusterd.core.model.events import JobSeen, Synced
from clusterd.core.model.pods import JobSpec
from clusterd.engine.loop import Engine
from clusterd.mindcluster.slow import node_detector
from clusterd.platforms.kubernetes.mindcluster import (
    diagnosed_faults,
    ping_mesh,
    slow_nodes,
    slow_paths,
)
from clusterd.platforms.kubernetes.mindcluster.ping_folder import PingFolder
from clusterd.wire import profiling_pb2, profiling_pb2_grpc
from tests.support import kubernetes_objects as make
from tests.support.ascend_cluster import new_nodes, published
from tests.support.json_store import JsonStore
from tests.support.kubernetes import connect
from tests.support.kubernetes_server import ChartServer
from tests.support.noded_diagnoser import Pinger, RankWatcher, ask, order_of
from tests.support.services import opened, read, serving
from tests.support.waiting import eventually, running, until

ALL, LIGHT, OFF = ("on", "on"), ("off", "on"), ("off", "off")  # the operators, and the other four


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for writer in (diagnosed_faults, ping_mesh, slow_nodes):
        monkeypatch.setattr(writer, "SPACING", 0.01)
    monkeypatch.setattr(slow_nodes, "RESTART_PAUSE", 0.05)
    monkeypatch.setattr(slow_paths, "PERIOD", 0.02)
    monkeypatch.setattr(public, "MIN_LIFE", 0.05)


class Server:
    """Each start is a new server on the same store."""

    def __init__(self, plane, folder):
        self._plane, self._folder, self._store = plane, folder, JsonStore()
        self.raised, self._open = [], {}

    @asynccontextmanager
    async def start(self, *jobs):
        engine = Engine(Config(), self._store)
        engine.listen(self._on_effect)
        cluster = await connect(self._plane.kubeconfig, engine)
        self.problems = cluster.problems._open
        async with serving(engine, self._folder, cluster) as self._channel, running(engine.run()):
            for job in jobs:
                engine.post(JobSeen(JobSpec(job.uid, job.namespace, job.name, "AscendJob", 2)))
            engine.post(Synced())
            yield

    def _on_effect(self, effect):
        if isinstance(effect, NodeChanged):
            name = effect.node.name
            now = [(fault.code, name, *fault.devices) for fault in effect.node.public]
            self.raised += [fault for fault in now if fault not in self._open.get(name, ())]
            self._open[name] = now
        elif isinstance(effect, NodeForgotten):
            self._open.pop(effect.name, None)

    def faults(self):
        return sorted(fault for faults in self._open.values() for fault in faults)

    async def taskd(self, job):
        """Returns a function that waits for the next switches."""
        stub = profiling_pb2_grpc.TrainingDataTraceStub(self._channel)
        me = profiling_pb2.ProfilingClientInfo(jobId=job.uid, role="taskd")
        stream = await opened(stub.SubscribeDataTraceSwitch(me))

        async def pushed():
            got = (await read(stream)).profilingSwitch
            return got.CommunicationOperator, *{
                got.Step,
                got.SaveCheckpoint,
                got.FP,
                got.DataLoader,
            }

        return pushed


@pytest.fixture
def server(plane, tmp_path):
    return Server(plane, tmp_path)


def start_job(admin, space, nodes, name="llm", **fields):
    """Its pods have chips 2 and 3, so that no chip's id is its rank's place in the pod."""
    job = make.Job(space, name, list(nodes), 2, **fields)
    admin.create(make.pod_group(job))
    for rank in range(len(nodes)):
        run_pod(admin, job, rank)
    return job, [RankWatcher(admin, job, node) for node in nodes]


def run_pod(admin, job, rank):
    body = make.pod(job, rank)
    notes = body["metadata"]["annotations"]
    given = json.loads(notes[make.DEVICES_ANNOTATION])
    given["devices"] = [{"device_id": chip} for chip in "23"]
    notes[make.DEVICES_ANNOTATION] = json.dumps(given)
    notes["huawei.com/AscendReal"] = "Ascend910-2,Ascend910-3"
    admin.run_pod(job, rank, body)


async def test_five_slow_results_raise_one_fault_on_the_slow_chip(server, plane, space):
    admin, nodes = plane.admin, new_nodes(plane, space, 2)
    job, (first, second) = start_job(admin, space, nodes)
    ask(admin, job)
    async with server.start(job):
        await eventually(lambda: (first.ranks(), second.ranks()) == (["0", "1"], ["2", "3"]))
        pushed = await server.taskd(job)  # it is late, as a real one is
        assert await pushed() == ALL
        first.profiled()
        second.profiled()
        assert await pushed() == LIGHT
        second.result()
        assert await pushed() == ALL
        for _ in range(2):
            second.result([3])
            second.result([3], degradationLevel="NaN%")
            second.result(slow=False, isSlow=None)
            second.flash("slow-node-algo-result-cut", {"NodeSlowNodeAlgoResult": '{"isSlow'})
        second.result([3])
        first.result(slow=False)
        await asyncio.sleep(0.2)
        assert not server.raised
        second.result([3])
        assert await pushed() == LIGHT
        fault = "110001010", nodes[1].name, "3"
        await eventually(lambda: server.faults() == [fault])

        second.result([3])
        second.result(slow=False)
        await eventually(lambda: len(server.raised) == 2 and not server.faults())
        assert server.raised == [fault, ("100001011", nodes[1].name, "3")]
        ask(admin, job, SlowNode=0)
        assert await pushed() == OFF
        await eventually(lambda: not order_of(admin, job))


async def test_a_new_server_goes_on_without_making_noded_start_again(server, plane, space):
    admin, nodes = plane.admin, new_nodes(plane, space, 2)
    job, (first, second) = start_job(admin, space, nodes)
    request, fault = ask(admin, job), ("110001010", nodes[1].name, "2")

    async def taken_over(before):
        await eventually(lambda: order_of(admin, job)["data"] != before["data"])
        assert order_of(admin, job)["metadata"]["uid"] == before["metadata"]["uid"]
        return await server.taskd(job)

    async with server.start(job):
        await eventually(first.ranks)
        first.profiled()
        second.profiled()
        for _ in range(3):
            second.result([2])
        await eventually(lambda: '"profiled":true' in str(order_of(admin, job)))
    order = order_of(admin, job)
    async with server.start(job):
        pushed = await taken_over(order)
        assert await pushed() == LIGHT
        for _ in range(5):
            second.result([2])
        await eventually(server.faults)
    order = order_of(admin, job)
    async with server.start(job):
        pushed = await taken_over(order)
        second.result([2])
        first.result()
        assert [await pushed(), await pushed()] == [LIGHT, ALL]
        assert server.faults() == server.raised == [fault]
    admin.delete("ConfigMap", "mindx-dl", request)
    async with server.start(job):
        await eventually(lambda: not (server.faults() or order_of(admin, job)))
        assert await (await server.taskd(job))() == OFF


async def test_detection_starts_again_and_a_rank_that_stays_slow_blames_no_second_chip(
    server, plane, space
):
    admin, (*nodes, spare) = plane.admin, new_nodes(plane, space, 3)
    job, (_, second) = start_job(admin, space, nodes)
    ask(admin, job)

    async def starts_again(cause):
        before = (await eventually(lambda: order_of(admin, job)))["metadata"]
        cause()
        await eventually(lambda: before["uid"] not in str(now := order_of(admin, job)) and now)

    async with server.start(job):
        await starts_again(second.restart)
        await starts_again(lambda: admin.delete("ConfigMap", space, f"slow-node-job-{job.uid}"))
        for _ in range(5):
            second.result([3])
        await eventually(server.faults)
        admin.delete("Pod", space, job.pod_name(1))
        await eventually(lambda: not order_of(admin, job))
        await asyncio.sleep(0.2)
        assert server.faults()  # the scheduler has yet to place the successor

        job.nodes[1] = spare
        run_pod(admin, job, 1)
        moved = RankWatcher(admin, job, spare)
        await eventually(lambda: moved.ranks() and not server.faults())
        for _ in range(5):
            moved.result([2, 3])
        await eventually(lambda: server.faults() == [("110001010", spare.name, "2")])
        admin.delete_job(job)
        await eventually(lambda: not (server.faults() or order_of(admin, job)))


async def test_it_says_why_it_does_not_detect(server, plane, space, monkeypatch):
    monkeypatch.setattr(node_detector, "FIRST_REPORT_WAIT", 0.1)
    admin = plane.admin
    mounts = ["/user/cluster-info/datatrace-config"]
    job, _ = start_job(admin, space, new_nodes(plane, space, 1), mounts=mounts)
    name = ask(admin, job, at=space)
    ask(admin, job, nSigma=0)
    configure_mesh(admin, "on")
    async with server.start(job):
        await eventually(lambda: len(server.problems) == 3)
        assert "report_namespaces" in server.problems[f"ConfigMap {space}/{name}"]
        assert "nSigma" in server.problems[f"ConfigMap mindx-dl/{name}"]
        assert "RAS_NET_ROOT_PATH" in server.problems["ConfigMap cluster-system/pingmesh-config"]
        assert not order_of(admin, job)
        ask(admin, job)
        await eventually(lambda: "no NodeD reported" in str(server.problems))
        await eventually(
            lambda: str(admin.get("ConfigMap", space, "data-trace-llm")).count('"off"') == 5
        )
        await eventually(lambda: not order_of(admin, job))
    admin.delete("ConfigMap", "mindx-dl", name)


def configure_mesh(admin, activate, **others):
    data = {"global": activate, **others}
    data = {key: json.dumps({"activate": how, "task_interval": 1}) for key, how in data.items()}
    admin.put(make.config_map("cluster-system", "pingmesh-config", data, make.WATCHED))


async def test_one_slow_pair_raises_one_fault_despite_a_cut_row_and_a_rotation(
    server, plane, space, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAS_NET_ROOT_PATH", str(tmp_path))
    admin, nodes = plane.admin, new_nodes(plane, space, 3, super_pod=7)
    pingers = [Pinger(tmp_path / "cluster" / "super-pod-7", index) for index in (1, 2, 3)]
    slow = {("203", "303"): (40_000, "0.000")}
    faults = [("200001011", node.name, "3") for node in nodes[1:]]
    reads, read_folder = [], PingFolder.read
    monkeypatch.setattr(PingFolder, "read", lambda folder: reads.append(read_folder(folder)))

    async def read_again():
        reads.clear()
        await eventually(lambda: len(reads) > 1)

    configure_mesh(admin, "off", **{"7": "on"})
    async with server.start():
        await eventually(lambda: admin.get("ConfigMap", "cluster-system", "super-pod-7"))
        assert len(pingers[0].routes()) == 8
        for _ in range(9):
            for pinger in pingers:
                pinger.collect()
        await read_again()
        rest = pingers[1].collect(slow, cut=40)
        await read_again()
        with pingers[1].file.open("a") as file:
            file.write(rest)
        for _ in range(2):
            pingers[1].collect(slow)
        await eventually(lambda: server.faults() == faults)
    async with server.start():
        for _ in range(12):
            pingers[1].collect(slow)
            await read_again()
        assert server.faults() == sorted(server.raised) == faults
        configure_mesh(admin, "on", **{"7": "off"})
        await eventually(lambda: not (server.faults() or pingers[0].list.exists()))
        assert not [subject for subject in server.problems if "ping" in subject]


def test_under_the_charts_role_a_slow_chip_moves_a_job_only_on_request(plane, space, tmp_path):
    admin, nodes = plane.admin, new_nodes(plane, space, 2, super_pod=8)
    configure_mesh(admin, "on")
    started = [
        start_job(admin, space, [node], how.lower(), labels=labels)
        for node, how in zip(nodes, ("ignore", "forceExit"), strict=True)
        for labels in [{"fault-scheduling": "force", "subHealthyStrategy": how}]
    ]

    def is_running(name):
        pod = admin.get("Pod", space, name)
        return pod and "deletionTimestamp" not in pod["metadata"]

    process = ChartServer(tmp_path, plane)
    try:
        process.use("on", {"server": {"pingMeshPath": "/shared/ras"}})
        until((tmp_path / "mnt/ping-mesh/cluster/super-pod-8/ping_list_1.json").exists)
        for node, (job, (watcher,)) in zip(nodes, started, strict=True):
            ask(admin, job)
            until(watcher.ranks)
            for _ in range(5):
                watcher.result([1])
            until(lambda node=node: "110001010" in str(published(plane, "device", node)))
        until(lambda: not is_running("forceexit-0"))
        assert is_running("ignore-0")
        assert ["taints" in admin.get("Node", None, n.name)["spec"] for n in nodes] == [False, True]
        said = process.command_line("why", nodes[0].name).stdout
        assert f"device 3 of {nodes[0].name} reports: the node is slower" in said

        process.use("on", slow_nodes="move", isolation_cap=2, isolation_rate=2)
        until(lambda: not is_running("ignore-0"))
        assert "taints" in admin.get("Node", None, nodes[0].name)["spec"]
    finally:
        process.stop()
