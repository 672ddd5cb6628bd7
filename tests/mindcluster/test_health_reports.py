"""Reports in, and the scheduler's entries out."""

import json

import pytest
from msgspec.structs import replace

from clusterd.core.model.faults import Fault, Finding, Health, Level, Part, Suppression
from clusterd.core.model.nodes import NodeView
from clusterd.mindcluster import device_info, gojson, node_info, switch_info
from tests.support import kubernetes_objects as make
from tests.support.kubernetes_objects import DeviceFault, NodeFault, SwitchFault

NODE = make.Node("n1", "10.0.0.1", chips=4, super_pod=0)
LINK = "[0x08520003,na,L2,na]"


def device_report(*faults):
    return device_info.read(make.device_info(NODE, faults)["data"]["DeviceInfoCfg"])[0]


def signed(lists):
    info = {"DeviceList": dict(sorted(lists.items())), "UpdateTime": 5}
    return make.compact({"DeviceInfo": info, "CheckCode": make.check_code(info)})


def view(source, report, *added, veiled=(), in_use=()):
    """What the core would make of the report, and of the `(source, fault)` pairs beside it."""

    def finding(origin, fault):
        busy = fault.unit in in_use if fault.part is Part.DEVICE else bool(in_use)
        waits = fault.level.waits_for_idle and fault.part is not Part.NETWORK and busy
        suppression = Suppression.FILTER if fault.code in veiled else None
        return Finding(
            fault, origin, 0, True, suppression, unusable=fault.level.withholds and not waits
        )

    faults = [(source, fault) for fault in report.faults] + list(added)
    findings = tuple(finding(*pair) for pair in faults)
    return NodeView("n1", Health.FAULTY, reports={source: report}, findings=findings)


def chips(report, *added, **state):
    """The free, the broken and the cut-off chips, as digits."""
    lists = device_info.entry(view(device_info.SOURCE, report, *added, **state)).device_list
    return tuple(
        lists[make.RESOURCE + suffix].replace("Ascend910-", "").replace(",", "")
        for suffix in ("", "-Unhealthy", "-NetworkUnhealthy")
    )


def test_an_entry_with_several_codes_is_split_and_joined_again():
    timings = {"A": {"fault_time": 1500, "fault_level": "NotHandleFault"}}
    entry = {"npu_name": "npu-10", "fault_level": "RestartNPU", "fault_code": "B, A"}
    faults = json.dumps([entry | {"fault_time_and_level_map": timings}])
    lists = {"huawei.com/npu-Fault": faults, "huawei.com/npu-Unhealthy": "npu-10", "other": "x"}
    report, time = device_info.read(signed(lists | {"huawei.com/npu": "npu-2,npu-11"}))
    assert time == 5
    assert report.broken == {"10"}
    assert [device.id for device in report.devices] == ["2", "10", "11"]
    assert report.faults == (
        Fault("A", Level.NOT_HANDLE, unit="10", since=1.5),
        Fault("B", Level.RESTART, unit="10"),
    )
    published = device_info.entry(view(device_info.SOURCE, report)).device_list
    assert len(published) == 5
    assert published["huawei.com/npu"] == "npu-11,npu-2"
    [joined] = json.loads(published["huawei.com/npu-Fault"])
    assert (joined["fault_code"], joined["fault_level"]) == ("A,B", "RestartNPU")
    assert joined["fault_time_and_level_map"]["A"] == timings["A"]


def test_the_device_plugins_own_isolation_survives_a_milder_code():
    entry = {"npu_name": "Ascend310P-0", "fault_level": "ManuallySeparateNPU", "fault_code": "A"}
    entry["fault_time_and_level_map"] = {"A": {"fault_level": "NotHandleFault"}}
    report, _ = device_info.read(signed({"huawei.com/Ascend310P-Fault": json.dumps([entry])}))
    assert {f.code: f.level for f in report.faults} == {
        "": Level.MANUALLY_SEPARATE,
        "A": Level.NOT_HANDLE,
    }


def test_a_report_that_differs_only_in_its_time_is_the_same_report():
    text = signed({make.RESOURCE: "Ascend910-0"})
    later = json.loads(text)
    later["DeviceInfo"]["UpdateTime"] += 300
    later |= {"CheckCode": make.check_code(later["DeviceInfo"]), "FromALaterRelease": 1}
    assert device_info.read(json.dumps(later, indent=2))[0] == device_info.read(text)[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "truncated"),
        (signed({"a": "b"}).replace('"b"', '"c"'), "CheckCode"),
        ("{}", "CheckCode"),
        (signed({"huawei.com/npu-Fault": "[1]"}), "Expected `object`"),
        (signed({"huawei.com/npu-Fault": '[{"fault_level":"MeltNPU"}]'}), "MeltNPU"),
    ],
)
def test_a_bad_device_report_names_its_cause(text, cause):
    with pytest.raises(gojson.FormatError, match=cause):
        device_info.read(text)


def test_a_suppressed_fault_frees_no_chip_and_hides_no_other_fault():
    report = device_report(
        DeviceFault(0, "A", "RestartBusiness"),
        DeviceFault(1, "A", "RestartBusiness"),
        DeviceFault(1, "B", "SeparateNPU"),
        DeviceFault(2, "A", "PreSeparateNPU", network=True),
    )
    assert chips(report) == ("23", "01", "2")
    assert chips(report, veiled={"A"}) == ("23", "1", "")


def test_a_pre_separated_chip_is_broken_only_while_idle_unless_it_has_a_worse_fault():
    faults = [DeviceFault(chip, "A", "PreSeparateNPU") for chip in range(3)]
    report = device_report(*faults, DeviceFault(2, "B", "SeparateNPU"))
    assert chips(report, in_use="12") == ("3", "02", "")


@pytest.mark.parametrize(
    ("level", "part", "in_use", "expected"),
    [
        (Level.SEPARATE, Part.DEVICE, "1", ("023", "1", "")),
        (Level.SUB_HEALTH, Part.DEVICE, "", ("0123", "", "")),
        (Level.PRE_SEPARATE, Part.DEVICE, "1", ("023", "", "")),
        (Level.PRE_SEPARATE, Part.DEVICE, "", ("023", "1", "")),
        (Level.PRE_SEPARATE, Part.NETWORK, "1", ("023", "", "1")),
    ],
)
def test_our_agents_fault_joins_the_lists(level, part, in_use, expected):
    fault = Fault("A", level, part, "1")
    assert chips(device_report(), ("agent", fault), in_use=in_use) == expected


@pytest.mark.parametrize("suppression", [Suppression.LIMIT, Suppression.OVERRIDE])
def test_an_agents_fault_past_the_limits_or_overridden_leaves_no_trace(suppression):
    sound = view(device_info.SOURCE, device_report())
    finding = Finding(
        Fault("A", Level.SEPARATE, unit="1"), "agent", 0, True, suppression, unusable=True
    )
    assert device_info.entry(replace(sound, findings=(finding,))) == device_info.entry(sound)


def test_a_closed_node_has_no_free_chip_and_no_broken_one():
    node = replace(view(device_info.SOURCE, device_report()), closed="held by an operator")
    assert set(device_info.entry(node).device_list.values()) == {"", "[]"}


def switch_view(*faults, **state):
    text = make.device_info(NODE, (), faults)["data"]["SwitchInfoCfg"]
    return view(switch_info.SOURCE, switch_info.read(text), **state)


def test_a_switchs_verdict_follows_what_is_not_hidden():
    faults = SwitchFault("[a]", "Separate", 1, 7), SwitchFault(LINK, "SubHealthFault", 2, 3)
    assert switch_info.entry(switch_view(*faults)).node_status == "UnHealthy"
    entry = switch_info.entry(switch_view(*faults, veiled={"[a]"}))
    assert (entry.fault_level, entry.node_status) == ("SubHealthFault", "SubHealthy")
    assert list(entry.fault_time_and_level_map) == [f"{LINK}_2_3"]
    assert [json.loads(code)["SwitchPortId"] for code in entry.fault_code] == [3]


@pytest.mark.parametrize(("in_use", "status"), [("0", "Healthy"), ("", "UnHealthy")])
def test_a_pre_separated_switch_waits_until_the_node_is_idle(in_use, status):
    node = switch_view(SwitchFault("[a]", "PreSeparate"), in_use=in_use)
    assert switch_info.entry(node).node_status == status


def test_a_status_that_no_code_explains_is_a_fault_of_its_own():
    report = switch_info.read('{"FaultCode":null,"FaultLevel":"Separate","NodeStatus":"UnHealthy"}')
    assert report.faults == (Fault("", Level.SEPARATE_NODE, Part.SWITCH),)
    info = {"FaultDevList": None, "NodeStatus": "UnHealthy"}
    report = node_info.read(json.dumps({"NodeInfo": info, "CheckCode": make.check_code(info)}), "?")
    entry = node_info.entry(view(node_info.SOURCE, report))
    assert (entry.node_status, entry.fault_dev_list, entry.update_time) == ("UnHealthy", [], 0)


def test_a_hosts_entry_merges_noded_and_our_agent():
    data = make.node_info(NODE, [NodeFault("0100", "NotHandleFault", "Memory", 3)])["data"]
    report = node_info.read(data["NodeInfo"], "2026-01-01T00:00:00Z")
    not_ready = "server", Fault("", Level.SEPARATE, Part.NODE)
    assert node_info.entry(view(node_info.SOURCE, report, not_ready)).node_status == "Healthy"

    disk = "agent", Fault("read-only", Level.SEPARATE_NODE, Part.HOST, "/data", "Disk")
    assert json.loads(gojson.encode(node_info.entry(view(node_info.SOURCE, report, disk)))) == {
        "FaultDevList": [
            {
                "DeviceType": "Memory",
                "DeviceId": 3,
                "FaultCode": ["0100"],
                "FaultLevel": "NotHandleFault",
            },
            {
                "DeviceType": "Disk",
                "DeviceId": 0,
                "FaultCode": ["read-only"],
                "FaultLevel": "SeparateFault",
            },
        ],
        "NodeStatus": "UnHealthy",
        "CmName": "mindx-dl-nodeinfo-n1",
        "UpdateTime": 1767225600000,
    }
