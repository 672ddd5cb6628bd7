"""Levels, holds and escalation, with time passed in."""

import msgspec
import pytest

from clusterd.core.model.faults import Device, Level, Part
from clusterd.noded import config, setup
from clusterd.noded.rules import Rules
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import MAX_FAULTS, FaultTracker
from clusterd.probing.readings import Family, ProbedDevice, RawFault, Reading, host_fault
from clusterd.vendors.nvidia.kernel_log import xid

DAY = 86400
LINK = RawFault("81078603", Part.NETWORK, "3", family=Family.DEVICE)
UCE = RawFault("80E01801", Part.DEVICE, "3", family=Family.DEVICE)


class Node:
    def __init__(self, site=None):
        self.rules = Rules(site or config.Config())
        self.tracker = FaultTracker(self.rules, SavedState("boot-1"))

    def at(self, now, *conditions, **rest):
        self.tracker.take("probe", Reading(conditions, **rest), now)
        return self.levels

    @property
    def levels(self):
        return [fault.level for fault in self.tracker.report().faults]

    def restart(self, boot="boot-1"):
        state = msgspec.json.decode(msgspec.json.encode(self.tracker.state), type=SavedState)
        self.tracker = FaultTracker(self.rules, state.on_boot(boot))


@pytest.fixture
def node():
    return Node()


def test_a_link_escalates_after_20_s_down_and_recovers_after_60_s_up(node):
    assert node.at(0, LINK) == node.at(19, LINK) == [Level.NOT_HANDLE]
    assert node.at(20) == []
    node.at(100, LINK)
    node.restart()
    assert node.at(120, LINK) == node.at(125) == node.at(184) == [Level.PRE_SEPARATE]
    assert node.at(185) == []


def test_an_unread_unit_neither_escalates_nor_recovers(node):
    node.at(0, LINK)
    assert node.at(500, unread=frozenset("3"), errors=("timed out",)) == [Level.NOT_HANDLE]
    assert node.tracker.report().probe_errors == (("probe", "timed out"),)


def test_five_long_outages_isolate_until_two_quiet_days_have_passed(node):
    for start in range(0, 1000, 100):  # short ones do not count
        node.at(start, LINK)
        assert node.at(start + 5) == []
    for start in range(1000, 6000, 1000):
        assert node.levels == []
        for now, faults in ((0, [LINK]), (20, [LINK]), (30, []), (90, [])):
            node.at(start + now, *faults)
    node.restart("boot-2")
    assert node.at(5020 + 2 * DAY - 1) == [Level.MANUALLY_SEPARATE]
    assert node.at(5020 + 2 * DAY) == []


def test_a_second_memory_error_in_a_day_isolates_until_released(node):
    assert node.at(0, UCE) == node.at(5, UCE) == [Level.RESTART_BUSINESS]
    node.at(10)
    assert node.at(DAY + 1, UCE) == [Level.RESTART_BUSINESS]
    node.restart("boot-2")
    assert node.at(DAY + 500, UCE) == node.at(30 * DAY) == [Level.MANUALLY_SEPARATE]
    assert node.tracker.release("4") == []
    assert node.tracker.release("3") == ["80E01801 on device 3"]
    assert node.at(30 * DAY + 1, UCE) == [Level.RESTART_BUSINESS]


def test_mild_events_end_after_a_minute_and_worse_ones_at_reboot(node):
    node.at(0, events=(xid("a", 13, ""), xid("a", 94, ""), xid("a", 119, "")))
    before = node.tracker.report()
    node.at(30, events=(xid("a", 94, "again"),))
    assert node.tracker.report() == before
    assert node.at(60) == [Level.RESTART, Level.RESTART_BUSINESS]
    node.restart()
    assert node.at(90) == node.at(DAY) == [Level.RESTART]
    node.restart("boot-2")
    assert node.levels == []


def test_a_slowdown_is_not_reported_until_it_has_lasted(node):
    slow = RawFault("gpu-slowdown", Part.DEVICE, "0")
    assert node.at(0, slow) == node.at(59, slow) == []
    assert node.at(60, slow) == [Level.SUB_HEALTH]


def test_gpus_keep_their_ids_when_one_goes_missing(node):
    def listing(*buses):
        devices = tuple(ProbedDevice(Device(str(n), bus=bus), bus) for n, bus in enumerate(buses))
        return {"devices": devices, "if_missing": RawFault("gpu-lost", Part.DEVICE)}

    node.at(0, **listing("a", "b", "c"))
    node.restart()
    node.at(5, events=(xid("c", 48, ""),), **listing("a", "c"))
    assert [(f.unit, f.code) for f in node.tracker.report().faults] == [
        ("1", "gpu-lost"),
        ("2", "48"),
    ]
    node.tracker.release("gpu-lost")
    assert node.at(10, **listing("a", "c")) == [Level.RESTART]


def test_a_flood_is_bounded_and_keeps_the_worst(node):
    node.at(0, events=(*(xid(f"gpu{n}", 13, "") for n in range(3000)), xid("last", 79, "")))
    assert len(node.tracker.state.events) == MAX_FAULTS
    assert node.levels[0] is Level.SEPARATE


def test_a_site_overrides_levels_and_rules(tmp_path):
    (tmp_path / "site.yaml").write_bytes(
        b"\xef\xbb\xbflevels:\r\n  13: restartbusiness\r\n  00000021: SeparateNPU\r\n"
        b"mounts:\r\n"
        b"durations: [{codes: [81078603], after: '5', level: SeparateNPU}]\r\n"
        b"frequencies: [{codes: [80e01801], times: 1, window: 60, level: SeparateNPU}]\r\n"
    )
    node = Node(config.load(tmp_path / "site.yaml"))
    assert node.at(0, events=(xid("a", 13, ""),)) == [Level.RESTART_BUSINESS]
    assert node.at(100, host_fault("CPU", "00000021", "")) == [Level.SEPARATE_NODE]
    node.at(200, LINK)
    assert node.at(205, LINK, UCE) == [Level.SEPARATE, Level.SEPARATE]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("levels: {79: Broken}", "'Broken' is not a level"),
        ("levels: {mount-ful: SeparateFault}", "'mount-ful' is not a fault code"),
        ("level: {}", "unknown field `level`"),
        ("mounts: [data]", "mounts"),
        ("disable: [nvidia]", "'nvidia' is not a probe"),
        ("checks: [{name: a, command: ''}]", "command is empty"),
        ("checks: [{name: a, command: x}, {name: a, command: y}]", "same name"),
        ("event_hold: -1", "event_hold"),
        ("[a", "line 1"),
        ("- a", "must be a mapping"),
    ],
)
def test_a_bad_site_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(config.ConfigError, match=cause):
        setup.machine(tmp_path / "site.yaml", tmp_path, None, None)


def test_two_vendors_devices_with_one_index_stay_apart(node):
    for probe, bus in (("nvml", "0000:10:00"), ("amdgpu", "0000:c1:00")):
        node.tracker.take(probe, Reading(devices=[ProbedDevice(Device("0", bus=bus), bus)]), 0)
    node.at(0, events=[xid("0000:10:00", 79, "off the bus")])
    report = node.tracker.report()
    assert [device.id for device in report.devices] == ["0000:10:00", "0000:c1:00"]
    assert [fault.unit for fault in report.faults] == ["0000:10:00"]
