import json

import msgspec
import pytest
from msgspec.structs import replace

from clusterd.core.model.faults import Level, PublicFault
from clusterd.kubeclient.objects import Condition, Owner
from clusterd.mindcluster import gojson, ping_mesh
from clusterd.mindcluster.allocations import Allocation, Chip
from clusterd.mindcluster.job_statistics import Statistic, read_statistics, write_statistics
from clusterd.mindcluster.job_summaries import Summary, summarise
from clusterd.mindcluster.public_faults import read_record, write_record
from clusterd.mindcluster.reported_jobs import ReportedGroup, ReportedJob, ReportedPod, Status
from clusterd.mindcluster.scheduling import Entry, Obstacle, explain, write_report
from clusterd.mindcluster.server_tables import PART_BYTES, Placement, server_table
from clusterd.mindcluster.service_tables import merge, read_instance
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.kinds.volcano_job import VolcanoJob

OWNER = Owner("mindxdl.gitee.com/v1", "AscendJob", "llm", "id")
MIB = 1 << 20


def place(rank, node=None, chips=1, name=None):
    devices = [Chip(str(n), f"10.1.0.{n}") for n in range(chips)]
    allocation = Allocation(f"uid-{rank}", f"host-{rank}", -1, devices)
    return Placement(name or f"llm-{rank}", rank, node or f"n{rank}", chips > 0, allocation)


def record(*phases, size=2, **group):
    job = ReportedJob("id")
    job.group, job.has_group = ReportedGroup("ns", OWNER, size, **group), True
    for rank, phase in enumerate(phases):
        job.set_pod(str(rank), ReportedPod(place(rank), phase))
    job.update_status(1)
    return job


def table(places, size, scale_out=None):
    return json.loads(server_table([(p, "SN") for p in places], size, scale_out).whole()[0])


def test_a_job_shows_failed_while_it_is_rescheduled_and_complete_stays():
    job, statuses = record("Running"), []
    unplaced = ReportedPod(Placement("llm-1", 1, needs_chips=True), "Running")
    for uid, pod in [
        ("1", unplaced),
        ("1", ReportedPod(place(1), "Running")),
        ("1", None),
        ("2", ReportedPod(place(1), "Pending")),
        ("2", ReportedPod(place(1), "Succeeded")),
        ("0", ReportedPod(place(0), "Succeeded")),
        ("0", None),
    ]:
        job.set_pod(uid, pod)
        job.update_status(1)
        statuses.append(job.status.value)
    assert " ".join(statuses) == "pending running failed failed running complete complete"


def test_pods_can_raise_the_size_of_a_deployment():
    job = record(size=1)
    job.set_pod("0", ReportedPod(place(0), "Running", least_pods=2))
    job.update_status(1)
    assert (job.size, job.status) == (2, Status.PENDING)


@pytest.mark.parametrize("order", [1, -1])
def test_a_backup_pod_joins_only_when_its_source_is_gone(order):
    job = record(size=1)
    twin = ReportedPod(place(0, "spare", name="llm-0-hot"), "Running", replaces="llm-0")
    for uid, pod in [("old", ReportedPod(place(0), "Running")), ("new", twin)][::order]:
        job.set_pod(uid, pod)
    job.update_status(1)
    assert list(job.members) == ["old"]
    job.set_pod("old", None)
    assert (job.update_status(2), list(job.members)) == (False, ["new"])
    job.set_pod("new", None)
    assert not job.members


def test_a_table_is_sorted_by_number_and_skips_pods_without_a_place():
    scheduler = place(0, chips=0, name="scheduler")
    found = table([*map(place, (10, 2, 11)), scheduler, replace(place(3), rank=None)], size=11)
    assert [server["device"][0]["rank_id"] for server in found["server_list"]] == ["2", "10"]
    assert (found["status"], found["server_list"][0]["server_id"]) == ("initializing", "host-2")

    shared = table([place(0, "n", chips=2), place(1, "n", chips=2), scheduler], size=3)
    assert [server["server_id"] for server in shared["server_list"]] == ["uid-0", "uid-1"]
    assert (shared["status"], shared["server_list"][1]["device"][1]["rank_id"]) == ("complete", "3")


def network(level, port):
    return {"level": level, "info": {port: {"net_layer": level, "net_instance_id": port}}}


@pytest.mark.parametrize(
    ("ports", "label", "expected"),
    [
        ({"ROCE": 3, "UBOE": 2}, "", [(3, "ROCE")]),
        ({"ROCE": 3, "UBG": 2}, "UBOE", [(2, "UBG")]),
        ({"UBOE": 2}, "", [(2, "UBOE")]),
        ({"UBOE": 2}, "ROCE", [(3, "CLUSTER1")]),
        ({}, "", []),
    ],
)
def test_an_ascend_950_table_picks_one_scale_out_network(ports, label, expected):
    layers = [network(1, "UB"), network(0, "UB"), *(network(n, port) for port, n in ports.items())]
    text = json.dumps({"devices": [{"device_id": "5", "levelList": layers}]})
    found = table([Placement("p", 1, "n", True, gojson.decode(text, Allocation))], 2, label)
    assert list(found)[3:] == ["total", "version", "rank_list", "rank_count"]
    (rank,) = found["rank_list"]
    assert (found["version"], rank["rank_id"], rank["local_id"]) == ("2.0", 1, 5)
    levels = [(level["net_layer"], level["net_instance_id"]) for level in rank["level_list"]]
    assert levels == [(0, "UB"), (1, "UB"), *expected]


@pytest.mark.parametrize("scale_out", [None, "ROCE"])
def test_a_large_table_is_cut_into_whole_tables(scale_out):
    large = server_table([(place(rank, chips=8), "SN") for rank in range(2000)], 2000, scale_out)
    texts, whole = large.parts(), json.loads(large.whole()[0])
    parts = [json.loads(text) for text in texts]
    assert PART_BYTES - 3000 < max(len(text.encode()) for text in texts) <= PART_BYTES
    assert {(part["server_count"], part["total"]) for part in parts} == {("2000", len(parts))}
    for key in ["server_list", "rank_list"][: 2 if scale_out else 1]:
        assert [item for part in parts for item in part[key]] == whole[key]


def test_a_summary_takes_what_the_group_lacks_from_the_pods():
    job = record(size=2, labels={"customJobKey": "mine"})
    for rank in (1, 0):
        facts = {"app": "pytorch", "sid": "s", "master_address": "svc", "shared_switch": "tor"}
        job.set_pod(str(rank), ReportedPod(place(rank), "Running", **facts))
    job.update_status(1)

    def data(**changes):
        summary = summarise(job, replace(job.group, **changes), lambda _: "", None)
        return summary.config_maps()["job-summary-llm"]

    assert {"sid": "s", "masterAddr": "svc", "sharedTorIp": '["tor"]'}.items() <= data().items()
    assert data(owner=replace(OWNER, kind="Job"))["masterAddr"] == "host-0"
    named = data(labels={"customJobKey": "k", "k": "v", "custom-job-id": "x", "framework": "tf"})
    assert (named["sid"], named["framework"], "masterAddr" in named) == ("v", "tf", False)


def test_statistics_count_each_outage_once_even_within_one_second():
    statistic, two_chips = Statistic("id"), server_table([(place(0, chips=2), "")], 1)
    for now, status in [(10, "running"), (10, "failed"), (10, "running"), (20, "failed")]:
        for _ in range(2):
            statistic.follow(Summary("id", "", "", Status(status), 1, table=two_chips), now)
            (statistic,) = read_statistics(write_statistics([statistic])["data"])
    statistic.follow(Summary("id", "", "", Status.FAILED, 1, gone=True), 30)
    assert statistic == Statistic("id", "", 2, 10, 30, last_run=11, last_fault=20, faults=2)


def test_reports_that_outgrow_a_config_map_keep_what_fits():
    times = dict.fromkeys(("first_run", "last_run", "last_fault"), 1_767_225_600)
    data = write_statistics(Statistic(f"{n:036}", stopped=n, **times) for n in range(12_000))
    kept = [one.stopped for one in read_statistics(data["data"])]
    assert (data["totalJob"], kept[:2]) == ("12000", [0, 11_999])
    assert 0.9 * MIB < len(data["data"]) < MIB

    entry = Entry("x" * 253, "Job", "ns", Obstacle("s", "r", "<a>" * 5000))
    report = write_report({f"{n:036}": entry for n in range(2000)})
    assert 0.9 * MIB < sum(len(key) + len(text) for key, text in report.items()) < MIB
    assert all(len(key) <= 253 and "u003" not in text for key, text in report.items())


@pytest.mark.parametrize(
    ("count", "id", "most"), [(4500, "a", 4500), (4501, "a", 4500), (4500, "a" * 128, 4499)]
)
def test_the_record_of_public_faults_says_when_it_is_partial(count, id, most):
    fault = PublicFault("CCAE", id, "NPU", "220001001", Level.SEPARATE, ("1", "10"), 1_767_225_600)
    data = write_record({f"n{n}": [fault] for n in range(count)})
    listed, dropped = read_record(data["PublicFaults"])
    assert ({found for _, _, found in listed}, dropped) == ({fault}, [])
    assert len(listed) <= most
    assert len(data["PublicFaults"]) < MIB
    assert bool(data["Description"]) == (len(listed) < count) == (most < count)
    assert json.loads(data["FaultNum"]) == {"publicFaultNum": count}


def unschedulable(*reasons):
    over = Condition("Unschedulable", "False", "BatchOrderFailed", "no longer so")
    return (over, *(Condition("Unschedulable", "True", reason, "why") for reason in reasons))


def job_object(phase="", conditions=()):
    """A Volcano Job if it has a phase, else an AscendJob."""
    held = [{"type": kind, "status": "True", "reason": f"as {kind}"} for kind in conditions]
    status = {
        "state": {"phase": phase},
        "conditions": [*held, {"type": "Running", "status": "False"}],
    }
    body = {"metadata": {"name": "llm", "namespace": "ns"}, "status": status}
    return msgspec.convert(body, VolcanoJob if phase else AscendJob)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (record(), ("PodGroupCreated", "PgNotInitialized")),
        (record(phase="Pending"), ("PodGroupPending", "JobEnqueueFailed")),
        (record(phase="Inqueue"), None),
        (
            record(
                phase="Inqueue", conditions=unschedulable("NotEnoughResources", "JobValidateFailed")
            ),
            ("PodGroupInqueue", "JobValidateFailed"),
        ),
        (record("Running", "Pending", phase="Running"), ("PodGroupRunning", "PodPending")),
        (record("Pending", phase="Unknown"), ("PodGroupUnknown", "PodPending")),
        (record("Pending", "Failed", phase="Running"), ("PodGroupUnknown", "PodFailed")),
        (record("Running", "Running", phase="Pending"), None),
    ],
)
def test_why_a_pod_group_waits(job, cause):
    entry = explain(job, job_object())
    assert (entry and entry.cause) == cause


@pytest.mark.parametrize(
    ("phase", "conditions", "cause"),
    [
        ("", [], ("JobEmptyStatus", "JobNoInitialized")),
        ("Pending", [], ("JobInitialized", "JobPending")),
        ("Failed", [], ("JobFailed", "JobFailed")),
        ("Completed", [], None),
        ("", ["Created"], ("JobInitialized", "as Created")),
        ("", ["Created", "Failed"], ("JobFailed", "as Failed")),
        ("", ["Created", "Succeeded"], None),
    ],
)
def test_why_a_job_has_no_pod_group(phase, conditions, cause):
    entry = explain(None, job_object(phase, conditions))
    assert (entry and entry.cause) == cause
    kind = (
        "batch.volcano.sh/v1alpha1, Kind=Job" if phase else "mindxdl.gitee.com/v1, Kind=AscendJob"
    )
    assert entry is None or entry.kind == kind


def test_a_global_table_names_a_super_pods_servers_by_address():
    device = {"device_id": "4", "device_ip": "d", "super_device_id": "9", "rank_id": "0"}
    server = {"device": [device], "server_id": "uid", "host_ip": "h", "hardware_type": "A3"}
    super_pod = {"super_pod_id": "0", "server_list": [{"server_id": "uid"}]}
    lists = {"server_list": [server], "super_pod_list": [super_pod]}
    text = json.dumps({"status": "completed", "version": "1.2", "server_count": "1", **lists})
    instance = read_instance({"grt-group/deploy-server": "2"}, text)
    assert merge([("a", "b")], [("c", "d")], [instance]).endswith(
        '{"group_id":"2","deploy_server":"2","server_count":"1","server_list":[{"device":['
        '{"device_id":"4","device_ip":"d","super_device_id":"9","device_logical_id":"0",'
        '"rank_id":"0"}],"server_id":"h","hardware_type":"A3"}],'
        '"super_pod_list":[{"super_pod_id":"0","server_list":[{"server_id":"h"}]}]}]}'
    )
    assert merge([("a", "")], [("c", "d")], [instance]) is None
    assert merge([("a", "b")], [], [instance]) is None
    with pytest.raises(ValueError, match="exactly one of the labels"):
        read_instance({}, text)


def test_an_ascend_950_node_in_the_ping_mesh_brings_its_rack_and_networks():
    chips = json.dumps({"npu-3": {"SuperDeviceID": 7, "levelList": [network(0, "UB")]}})
    notes = {"superPodID": " 2 ", "serverType": "npu", "rackID": "5", "baseDeviceInfos": chips}
    node = ping_mesh.mesh_node({"accelerator-type": "950"}, notes)
    found = json.loads(ping_mesh.write_super_pod(node, {"n": ping_mesh.node_entry("n", node)}))
    entry = found["NodeDeviceMap"]["n"]
    assert (found["Version"], found["SuperPodID"], found["AcceleratorType"]) == ("npu", "2", "950")
    assert (entry["DeviceMap"], entry["RackID"]) == ({"3": "7"}, "5")
    assert entry["NpuInfoMap"]["3"]["LevelList"][0]["net_instance_id"] == "UB"
    assert ping_mesh.mesh_node({}, notes | {"superPodID": "-1"}) is None
