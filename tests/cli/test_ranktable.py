import itertools
import json

import pytest
import yaml
from typer.testing import CliRunner

from clusterd.cli.app import app
from tests.support.kubernetes_objects import DEVICES_ANNOTATION, config_map

FABRIC = {"net_layer": 0, "net_instance_id": "r", "net_type": "TOPO_FILE_DESC", "net_attr": ""}
FABRIC["rank_addr_list"] = [{"addr_type": "EID", "addr": "e", "ports": ["0/1"], "plane_id": "0"}]
UBOE = FABRIC | {"net_layer": 2}
LEVELS = [{"level": 0, "info": {"UB": FABRIC}}, {"level": 2, "info": {"UBOE": UBOE}}]


def pod(n, rank=..., host=None, chips=(1, 0), notes=None, resource="Ascend910", **chip):
    host = n if host is None else host
    devices = [
        {"device_id": str(i), "device_ip": f"10.1.{host}.{i}", "super_device_id": f"{host + 1}0{i}"}
        | chip
        for i in chips
    ]
    allocation = {"server_id": f"uid-{n}", "host_ip": f"192.0.2.{host}", "devices": devices}
    notes = {DEVICES_ANNOTATION: json.dumps(allocation), **(notes or {})}
    if rank is not None:
        notes["hccl/rankIndex"] = str(n if rank is ... else rank)
    labels = {"volcano.sh/job-name": "llm", "volcano.sh/task-spec": "main"}
    container = {"resources": {"limits": {f"huawei.com/{resource}": str(len(chips))}}}
    return {
        "kind": "Pod",
        "metadata": {"name": f"llm-{n}", "uid": f"uid-{n}", "labels": labels, "annotations": notes},
        "spec": {"nodeName": f"n{host}", "containers": [container]},
        "status": {"phase": "Running", "podIP": f"10.244.0.{n}"},
    }


def run(command, data, *options):
    data = data if isinstance(data, str | bytes) else json.dumps(data)
    return CliRunner().invoke(app, ["ranktable", command, "-", *options], data, None, False)


def output(command, data, *options):
    result = run(command, data, *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def build(pods, form=None):
    return output("build", {"kind": "List", "items": pods}, *(["--format", form] if form else []))


def test_hccl_controllers_two_templates():
    pods = [pod(1, rank=0, chips=[3])]
    chip = '"device_id":"3","device_ip":"10.1.1.3"'
    assert run("build", pods, "--format", "v2", "--json").stdout == (
        f'{{"status":"completed","server_list":[{{"device":[{{{chip},"rank_id":"0"}}],'
        '"server_id":"192.0.2.1"}],"server_count":"1","version":"1.0"}\n'
    )
    assert run("build", pods, "--format", "v1", "--json").stdout == (
        f'{{"status":"completed","group_list":[{{"instance_list":[{{"devices":[{{{chip}}}],'
        '"pod_name":"llm-1","server_id":"192.0.2.1"}],"group_name":"main","device_count":"1",'
        '"instance_count":"1"}],"group_count":"1"}\n'
    )


def test_servers_and_chips_are_in_the_order_of_numbers():
    table = build([pod(n, chips=(10, 9)) for n in reversed(range(12))])
    assert (table["version"], table["server_count"]) == ("1.0", "12")
    assert table["server_list"][10] == {
        "device": [
            {"device_id": "9", "device_ip": "10.1.10.9", "rank_id": "20"},
            {"device_id": "10", "device_ip": "10.1.10.10", "rank_id": "21"},
        ],
        "server_id": "192.0.2.10",
        "host_ip": "192.0.2.10",
        "container_ip": "10.244.0.10",
    }


def test_pods_that_share_a_node_go_by_their_uid():
    table = build([pod(0), pod(1, host=0, chips=(2, 3))])
    assert [server["server_id"] for server in table["server_list"]] == ["uid-0", "uid-1"]


def test_who_gets_a_rank():
    failed = pod(5, rank=1) | {"status": {"phase": "Failed"}}
    backup = pod(6, rank=1, notes={"podType": "backup"})
    chipless = {"kind": "Pod", "metadata": {"name": "llm-scheduler"}}
    table = build([pod(10, None), failed, backup, pod(2, None), pod(7, rank=1), chipless])
    assert [server["host_ip"][8:] for server in table["server_list"]] == ["2", "7", "10"]


def super_pods(table):
    listed = table["super_pod_list"]
    return {one["super_pod_id"]: [s["server_id"][8:] for s in one["server_list"]] for one in listed}


def test_super_pods():
    job = {"kind": "AscendJob", "metadata": {"annotations": {"sp-block": "4"}}}
    table = build([job, *map(pod, range(4))])
    assert (table["version"], super_pods(table)) == ("1.2", {"0": ["0", "1"], "1": ["2", "3"]})
    assert table["server_list"][1]["device"][0]["super_device_id"] == "200"
    assert build([job, pod(0, device_ip="-1"), pod(1)])["version"] == "1.2"
    assert "device_ip '-1'" in run("build", [job, pod(0, device_ip="-1"), pod(1), pod(2)]).stderr

    job["metadata"]["labels"] = {"super-pod-affinity": "soft"}
    pods = [pod(n, notes={"super-pod-rank": str(n % 2)}) for n in range(4)]
    assert super_pods(build([job, *pods])) == {"0": ["0", "2"], "1": ["1", "3"]}
    job["metadata"]["annotations"]["huawei.com/schedule_policy"] = "chip8-node8"
    assert build([job, *pods])["version"] == "1.0"


def test_ascend_950():
    pods = [pod(n, resource="npu", levelList=LEVELS) for n in range(2)]
    table = build(pods)
    assert (table["version"], table["rank_count"]) == ("2.0", 4)
    last = {"rank_id": 3, "local_id": 1, "device_id": 1, "level_list": [FABRIC, UBOE]}
    assert table["rank_list"][3] == last
    assert output("check", table, "--json") == {"format": "2.0", "ranks": 4, "findings": []}
    assert output("convert", table | {"rank_count": "4"}, "--format", "2.0") == table
    assert "from the pods" in run("convert", table, "--format", "1.0").stderr
    pods[0]["metadata"]["labels"]["scaleout-type"] = "ROCE"
    assert build(pods)["rank_list"][0]["level_list"][1]["net_instance_id"] == "CLUSTER1"


@pytest.mark.parametrize(
    "save",
    [
        lambda pods: json.dumps(pods).encode("utf-16"),
        lambda pods: json.dumps(pods, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda pods: "\n".join(map(json.dumps, pods)),
        lambda pods: yaml.dump({"kind": "List", "items": pods}),
    ],
)
def test_pods_as_people_save_them(save):
    pods = [pod(0), pod(1)]
    assert output("build", save(pods)) == build(pods)


OTHER_JOB = pod(1)
OTHER_JOB["metadata"]["namespace"] = "other"


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ([pod(0), pod(2)], [], "no live pod for rank 1"),
        ([pod(0)], ["--pods", "2"], "no live pod for rank 1"),
        ([pod(0), pod(1, rank=0)], [], "both have rank 0"),
        ([pod(0, rank="x")], [], "not a rank"),
        ([pod(0), pod(1, chips=[0])], [], "has 1 chips"),
        ([pod(0, device_ip="-1")], [], "device_ip '-1'"),
        ([pod(0, notes={DEVICES_ANNOTATION: "{"})], [], "pod llm-0: annotation"),
        ([pod(0)], ["--format", "2.0"], "levelList"),
        ([pod(0), OTHER_JOB], [], "jobs default/llm, other/llm"),
        ([], [], "no pod"),
        ('{\n"items": [}', [], "line 2"),
        ("[" * 100_000, [], "nested"),
        ({"metadata": []}, [], "metadata"),
    ],
    ids=itertools.count(),
)
def test_no_table_is_built(data, options, cause):
    result = run("build", data, *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.parametrize("source", ["v1", "v2", "1.0", "1.2"])
def test_conversion_agrees_with_building(source):
    pods = [pod(0), pod(1)]
    table = build(pods, source)
    assert output("check", table, "--json") == {"format": source, "ranks": 4, "findings": []}
    assert output("convert", table, "--format", source) == table
    saved = yaml.dump(config_map("train", "rings-config-llm", {"hccl.json": json.dumps(table)}))
    assert output("convert", saved, "--format", "v2") == build(pods, "v2")
    assert (run("convert", table, "--format", "1.2").exit_code == 0) == (source == "1.2")


@pytest.mark.parametrize(
    ("old", "new", "complaint", "fixable"),
    [
        ('"completed"', '"complete"', "status must be completed", True),
        ('"server_count": "2"', '"server_count": "3"', "server_count must be '2'", True),
        ('"rank_id": "3"', '"rank_id": 3', "device[1].rank_id must be a string", True),
        ('"rank_id": "3"', '"rank_id": "2"', "repeats rank 2", False),
        ('"rank_id": "3"', '"rank_id": "4"', "skips rank 3", False),
        ("10.1.1.1", "10.1.0.0", "device_ip repeats 10.1.0.0", False),
        ("10.1.1.1", "-1", "rank 3 has device_ip '-1'", False),
        ('"device_id": "1"', '"device_id": "0"', "device_id repeats 0 on 192.0.2.0", False),
        ('[{"server_id": "192.0.2.1"}]', '[{"server_id": "x"}]', "leaves out server", False),
        ('"device": [', '"device": [7, ', "must be a list of one or more objects", False),
    ],
)
def test_flaws(old, new, complaint, fixable):
    sound = build([pod(0), pod(1)], "1.2")
    text = json.dumps(sound).replace(old, new)
    result = run("check", text)
    assert result.exit_code == 1
    assert complaint in result.stdout
    if fixable:
        assert output("convert", text, "--format", "1.2") == sound
    else:
        assert run("convert", text, "--format", "1.2").exit_code == 1


def test_an_unfinished_table():
    result = run("check", {"status": "initializing"})
    assert (result.exit_code, result.stdout.count("\n")) == (1, 1)
    assert "waits for a pod" in result.stdout


@pytest.mark.parametrize(("address", "status"), [("10.1.0.1", 0), ("-1", 0), ("10.1.0", 1)])
def test_a_super_pod_needs_no_chip_address_but_takes_no_broken_one(address, status):
    chip = {"device_id": "0", "device_ip": address, "super_device_id": "4", "rank_id": "0"}
    table = {
        "status": "completed",
        "version": "1.2",
        "server_count": "1",
        "server_list": [{"server_id": "192.0.2.1", "device": [chip]}],
        "super_pod_list": [{"super_pod_id": "0", "server_list": [{"server_id": "192.0.2.1"}]}],
    }
    coloured = f"\x1b[1;39m{json.dumps(table)}\x1b[0m"
    assert CliRunner().invoke(app, ["ranktable", "check", "-"], coloured).exit_code == status
