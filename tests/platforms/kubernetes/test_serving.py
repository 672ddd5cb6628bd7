"""The whole server on a real API server, where MindCluster's recordings say nothing."""

import json

import pytest

from tests.support import kubernetes_objects as make
from tests.support import loopback
from tests.support.agents import append, noded
from tests.support.ascend_cluster import broken_chips, new_nodes, outcome, published, recoverable
from tests.support.kubernetes_objects import DeviceFault, SwitchFault
from tests.support.kubernetes_server import KubernetesServer
from tests.support.taskd import Leader, ranks
from tests.support.waiting import eventually

SWITCH_LINK = "[0x08520003,na,L2,na]"


@pytest.fixture(scope="module")
def server(plane, tmp_path_factory):
    # A job that waited for memory to be released would run into the tests' time limit.
    with KubernetesServer(
        tmp_path_factory.mktemp("server"), plane.kubeconfig, memory_release_wait=600
    ) as server:
        yield server


@pytest.fixture
async def lead(plane, server):
    """Starts a job, and connects its leader."""
    leaders = []

    async def start(job):
        plane.admin.start_job(job)
        leaders.append(Leader(server, job))
        return await leaders[-1].connect()

    yield start
    for leader in leaders:
        await leader.close()


def marks(plane, job, name, part):
    return plane.admin.get("Pod", job.namespace, name)["metadata"][part]


def problems(server, about):
    summary = loopback.get(f"{server.url}/api/v1/summary")
    return " ".join(p["cause"] for p in summary.json()["problems"] if about in p["subject"])


async def test_a_platform_drives_a_recovery(plane, space, lead):
    def answer(**notes):
        plane.admin.patch("PodGroup", space, job.group_name, {"metadata": {"annotations": notes}})

    def question():
        group = plane.admin.get("PodGroup", space, job.group_name)
        return group["metadata"]["annotations"].get("ProcessConfirmFault")

    nodes = new_nodes(plane, space, 3)
    job = recoverable(space, nodes, "recover,dump", annotations={"ProcessRecoverStrategy": ""})
    leader = await lead(job)
    await leader.fault(2)
    answer(ProcessRecoverStrategy="recover")
    await leader.signal("stopTrain")
    await leader.stopped()
    await eventually(lambda: question() == "2:1")
    answer(ProcessConfirmFault=None, ProcessResultFault="4:1")
    assert ranks(await leader.signal("globalFault")) == [2, 3, 4, 5]
    await leader.offer("recover", "dump", "exit")
    answer(RankTableReady="false", ProcessRecoverStrategy="dump")
    await leader.signal("dump")
    await leader.result("dump")
    await eventually(lambda: outcome(plane, job) == "dump-success")


@pytest.mark.parametrize(
    ("trigger", "chips", "switch", "blame"),
    [
        ("8C1F8609", [DeviceFault(0, "81078603", "NotHandleFault", network=True)], [], "SubHealth"),
        ("8C1F860B", [], [SwitchFault(SWITCH_LINK, "NotHandle")], "Separate"),
    ],
)
async def test_a_communication_error_blames_the_link_that_is_down(
    plane, space, server, trigger, chips, switch, blame
):
    nodes = new_nodes(plane, space, 2, super_pod=0)
    job = make.Job(space, "job", nodes, chips=2)
    plane.admin.start_job(job)
    plane.admin.put(make.device_info(nodes[1], chips, switch))
    plane.admin.put(make.device_info(nodes[0], [DeviceFault(1, trigger, "NotHandleFault")]))
    await eventually(lambda: marks(plane, job, "job-1", "labels").get("fault-type") == blame)
    assert "fault-type" not in marks(plane, job, "job-0", "labels")


async def test_a_jobs_filter_hides_a_fault_for_as_long_as_it_says(plane, space, lead):
    def filter_for(seconds):
        return {"huawei.com/schedule.filter.faultCode": f"80E18402:{seconds},[a,b]:{seconds}"}

    [node] = new_nodes(plane, space, 1, super_pod=0)
    job = recoverable(space, [node], annotations=filter_for(600))
    await lead(job)
    ours, idle = (DeviceFault(chip, "80E18402", "SeparateNPU") for chip in (0, 3))
    plane.admin.put(make.device_info(node, [ours, idle], [SwitchFault("[a,b]", "Separate")]))
    await eventually(lambda: broken_chips(plane, node) == "Ascend910-3")
    assert published(plane, "switch", node)["NodeStatus"] == "Healthy"

    change = {"metadata": {"annotations": filter_for(1)}}
    plane.admin.patch("PodGroup", space, job.group_name, change)
    await eventually(lambda: broken_chips(plane, node) == "Ascend910-0,Ascend910-3")
    await eventually(lambda: published(plane, "switch", node)["NodeStatus"] == "UnHealthy")


async def test_an_ascend_950_job_releases_no_memory_and_keeps_its_chips_names(plane, space, server):
    def as_950(body):
        text = json.dumps(body).replace("ascend-910-conf", "ascend-npu-conf")
        return json.loads(text.replace("Ascend910", "npu").replace('"A3"', '"npu"'))

    def report(node, *faults):
        body = as_950(make.device_info(node, faults))
        config = json.loads(body["data"]["DeviceInfoCfg"])
        config |= {"RackID": 7, "CheckCode": make.check_code(config["DeviceInfo"])}
        body["data"]["DeviceInfoCfg"] = json.dumps(config)
        plane.admin.put(body)

    nodes = [make.Node(f"{space}-n{i}", f"10.0.0.{i + 1}", 4, super_pod=1) for i in range(2)]
    job = recoverable(space, nodes)
    plane.admin.create(as_950(make.pod_group(job)))
    for rank, node in enumerate(nodes):
        plane.admin.create(as_950(make.node_object(node)))
        report(node)
        plane.admin.run_pod(job, rank, as_950(make.pod(job, rank)))
    leader = await Leader(server, job).connect()
    report(nodes[1], DeviceFault(1, "80E18402", "SeparateNPU"))
    await eventually(lambda: broken_chips(plane, nodes[1], "npu") == "npu-1")
    assert published(plane, "device", nodes[1])["RackID"] == 7
    await leader.fault(3)
    await leader.signal("stopTrain")
    await leader.stopped()
    assert ranks(await leader.signal("globalFault")) == [2, 3]
    assert plane.admin.get("ConfigMap", "cluster-system", "fault-job-info") is None
    await leader.close()


async def test_our_agents_fault_reaches_the_scheduler_and_only_it_clears_it(
    plane, space, server, tmp_path
):
    [node] = new_nodes(plane, space, 1)
    log = tmp_path / "kernel.log"
    flags = ["--server", server.grpc, "--node", node.name, "--state-dir", tmp_path / "state"]
    with noded(*flags, "--virtual-devices", 4, "--kernel-log", log):

        def host_is_out():
            append(log, "{1}[Hardware Error]: event severity: fatal")
            return (published(plane, "node", node) or {}).get("NodeStatus") == "UnHealthy"

        await eventually(host_is_out)
        plane.admin.put(make.node_info(node, [make.NodeFault("0100", "NotHandleFault")]))
        await eventually(lambda: len(published(plane, "node", node)["FaultDevList"]) == 2)
        plane.admin.delete("ConfigMap", "mindx-dl", f"mindx-dl-nodeinfo-{node.name}")
        await eventually(lambda: len(published(plane, "node", node)["FaultDevList"]) == 1)
        assert host_is_out()


async def test_a_bad_report_changes_nothing_even_across_a_restart(plane, space, server):
    bad, other = new_nodes(plane, space, 2)
    plane.admin.put(make.device_info(bad, [DeviceFault(1, "80E18402", "SeparateNPU")]))
    await eventually(lambda: broken_chips(plane, bad) == "Ascend910-1")

    healthy = make.device_info(bad)
    text = healthy["data"]["DeviceInfoCfg"]
    for body, cause in [
        (healthy | {"data": {"DeviceInfoCfg": text[:-9]}}, "truncated"),
        (healthy | {"data": {"DeviceInfoCfg": text.replace("910-0", "910-9")}}, "CheckCode"),
        (healthy | {"data": {}}, "DeviceInfoCfg is missing"),
        (make.device_info(bad, [DeviceFault(2, "80E18402", "MeltNPU")]), "MeltNPU"),
    ]:
        plane.admin.put(body)
        await eventually(lambda cause=cause: cause in problems(server, bad.name))
    server.restart()
    plane.admin.put(make.device_info(other, [DeviceFault(0, "80E18402", "SeparateNPU")]))
    await eventually(lambda: broken_chips(plane, other) == "Ascend910-0")
    assert broken_chips(plane, bad) == "Ascend910-1"
    assert "MeltNPU" in problems(server, bad.name)

    plane.admin.put(healthy)
    await eventually(lambda: broken_chips(plane, bad) == "")
    await eventually(lambda: not problems(server, bad.name))


async def test_a_recovery_resumes_and_spares_a_pod_that_was_replaced_meanwhile(
    plane, space, server, lead
):
    *nodes, spare = new_nodes(plane, space, 3)
    job = recoverable(space, nodes)
    leader = await lead(job)
    await leader.fault(2)
    await leader.signal("stopTrain")
    await leader.stopped()
    before = await leader.signal("globalFault")
    assert before.nodeRankIds == ["1"]

    server.restart(meanwhile=lambda: plane.admin.replace_pod(job, 1, spare))
    await leader.connect()
    again = await leader.signal("globalFault")
    assert (again.uuid, ranks(again), again.nodeRankIds) == (before.uuid, [2, 3], [])
    await leader.offer("recover", "exit")
    assert (await leader.signal("recover")).nodeRankIds == []
    await leader.result("recover")
    await eventually(lambda: outcome(plane, job) == "recover-success")


async def test_a_hot_switch_resumes(plane, space, server, lead):
    def operator_answers():
        job.nodes[1] = spare
        twin = make.pod(job, 1, name="job-1-hot")
        twin["metadata"]["annotations"] |= {"podType": "backup", "inHotSwitchFlow": "true"}
        answered = {"needOperatorOpe": None, "backupNewPodName": "job-1-hot"}
        plane.admin.patch("Pod", space, "job-1", {"metadata": {"annotations": answered}})
        plane.admin.run_pod(job, 1, twin)

    *nodes, spare = new_nodes(plane, space, 3)
    job = recoverable(space, nodes, labels={"subHealthyStrategy": "hotSwitch"})
    leader = await lead(job)
    plane.admin.put(make.device_info(nodes[1], [DeviceFault(0, "81A3880C", "SubHealthFault")]))
    assert (await leader.signal("hot-switch")).actions == ["hot switch"]
    await eventually(lambda: "needOperatorOpe" in marks(plane, job, "job-1", "annotations"))

    server.restart(meanwhile=operator_answers)
    await leader.connect()
    assert (await leader.signal("hot-switch")).actions == ["new pod running"]
    await leader.offer("migration")
    await eventually(lambda: "needVolcanoOpe" in marks(plane, job, "job-1", "annotations"))
    assert "needOperatorOpe" not in marks(plane, job, "job-1", "annotations")
    plane.admin.delete("Pod", space, "job-1")
    await leader.signal("migration")
    await leader.result("migration")
    await eventually(lambda: "inHotSwitchFlow" not in marks(plane, job, "job-1-hot", "annotations"))


async def test_a_scaled_in_job_grows_back_after_a_restart(plane, space, server, lead):
    *nodes, spare = new_nodes(plane, space, 3)
    job = recoverable(space, nodes, "elastic-training")
    leader = await lead(job)
    await leader.fault(2)
    await leader.signal("stopTrain")
    await leader.stopped()
    await leader.signal("globalFault")
    await leader.offer("downgrade", "exit")
    await leader.signal("downgrade")
    await leader.result("downgrade", 201, isolateRankIds=["2", "3"])
    await leader.signal("faultNodesExit")
    await leader.result("downgrade")

    server.restart()
    await leader.connect()
    await leader.signal("faultNodesExit")  # had it been lost, the client would drop the next one
    plane.admin.replace_pod(job, 1, spare)
    assert ranks(await leader.signal("upgrade")) == [2, 3]
