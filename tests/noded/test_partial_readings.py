"""A query that fails or hangs hides nothing that another query has read."""

import os

import pytest

from clusterd.noded import probes
from clusterd.noded.probes import storage
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine
from clusterd.probing.readings import ProbeError
from clusterd.vendors.ascend.probes import _common, hccn_tool, npu_smi
from tests.noded.test_formats import bmc_reply, health, sel
from tests.support.probe_texts import chip_table

DCMI = "usr/local/dcmi/libdcmi.so"
CRITICAL = ("7", "chip-alarm", "SeparateNPU")
# Prints the file named after its arguments, then hangs or fails if a file beside that says so.
TOOL = """#!/bin/sh
PATH=/usr/bin:/bin
cat "$0 $*"
[ -e "$0 $*.hang" ] && exec sleep 60
[ ! -e "$0 $*.fail" ]
"""


@pytest.fixture
def machine(host, monkeypatch):
    monkeypatch.setenv("PATH", host.env["PATH"])
    for module in (hccn_tool, npu_smi, storage):
        monkeypatch.setattr(module, "QUERY_LIMIT", 2)
    for tool in ("npu-smi", "hccn_tool", "ipmitool"):
        host.write(f"bin/{tool}", TOOL).chmod(0o755)
    machine = Machine(Config(), host.root)
    yield machine
    machine.stop_tools()


def found(faults):
    return {(fault.unit, fault.code) for fault in faults}


async def test_a_network_check_that_blocks_or_fails_hides_no_chips_health(host, build):
    host.install(build("dcmi"), DCMI)
    host.set(4, network_hang=1)
    host.set(5, network=3)
    host.set(7, health=3, network_status=-8006)
    unreachable = ("5", "chip-network-check", "NotHandleFault")
    async with host.agent("dcmi") as server:
        await server.complains("dcmi:network", "chip 4: no answer")
        assert "dcmi" not in dict((await server.shows(CRITICAL, unreachable)).probe_errors)
        host.set(4, health=3)
        host.set(7, health=0)
        await server.shows(("4", *CRITICAL[1:]), unreachable)
        host.set(4, network_hang=0)
        host.set(7, network_status=0)
        await server.report(lambda report: not report.probe_errors)
    assert (host.root / "knobs/blocked.4").read_text() == "x"


@pytest.mark.parametrize(
    ("device", "knob", "value"),
    [
        (4, "hang", 1),
        (10, "card_hang", 1),
        (6, "id_status", -8006),
        (7, "codes_hang", 1),
        (7, "codes_status", -8006),
        (7, "info_hang", 1),
    ],
)
async def test_no_other_call_hides_a_critical_chip(host, build, device, knob, value):
    host.install(build("dcmi"), DCMI)
    host.set(7, health=3)
    host.set(device, **{knob: value})
    async with host.agent("dcmi") as server:
        await server.shows(CRITICAL)
    assert server.process.returncode == 0


async def test_codes_that_can_no_longer_be_read_make_a_known_fault_no_worse(host, build):
    host.install(build("dcmi"), DCMI)
    host.set(5, health=2, code=0x80C98002)
    async with host.agent("dcmi") as server:
        before = await server.shows(("5", "80C98002", "RestartRequest"))
        host.set(5, codes_status=-8006)
        assert (await server.complains("dcmi", "chip 5")).faults == before.faults


def test_npu_smi_hangs_on_a_missing_chip(host, machine):
    host.answer("npu-smi info", chip_table("910", ["Alarm"]))
    host.answer("npu-smi info -t health -i 0 -c 0", health("Alarm", "80C98002"))
    host.answer("npu-smi info -t health -i 1 -c 0.hang", "")
    probe, state = npu_smi.NpuSmi(machine), {"1": ["1", "0"]}
    reading = probe.read(state)
    assert (found(reading.conditions), reading.unread) == ({("0", "80C98002")}, {"1"})
    host.answer("npu-smi info -t health -i 0 -c 0", "busy\n")
    reading = probe.read(state)
    assert (reading.conditions, reading.unread) == ([], {"0", "1"})


def test_hccn_tool_hangs_on_one_chip_and_has_no_history_of_another(host, machine):
    machine.devices = [_common.seen(chip, "910B") for chip in "01"]
    host.answer("hccn_tool -i 0 -link -g.hang", "")
    host.answer("hccn_tool -i 1 -link -g", "link status: DOWN\n")
    host.answer("hccn_tool -i 1 -net_health -g", "net health status: Fault\n")
    reading = hccn_tool.HccnTool(machine).read({"1": {"cabled": True}})
    assert found(reading.conditions) == {("1", "81078603"), ("1", "chip-network-check")}
    assert (reading.unread, len(reading.errors)) == ({"0"}, 2)


def test_a_bmc_fails_on_the_second_page(host, machine):
    host.answer("ipmitool mc info", "Manufacturer ID : 2011\n")
    first_of_two = bmc_reply((0x01000017, 1, 4)).replace("00 01 00 01", "00 02 00 01", 1)
    host.answer("ipmitool raw 0x30 0x94 0xdb 0x07 0x00 0x40 0x00 0x00 0x00 0x0e 0xff", first_of_two)
    reading = probes.find("huawei-bmc", machine)[0].read({})
    assert (found(reading.conditions), len(reading.errors)) == ({("4", "01000017")}, 1)
    assert "9" in reading.unread


@pytest.mark.parametrize("fails", [True, False])
def test_a_cut_off_event_log_counts_but_is_not_taken_for_the_history(host, machine, fails):
    listing = sel("Processor CPU1 | IERR | Asserted")
    host.answer("ipmitool sel elist", listing if fails else listing + "  2 | 01/0")
    if fails:
        host.answer("ipmitool sel elist.fail", "")
    (probe,) = probes.find("ipmi-sel", machine)
    with pytest.raises(ProbeError, match="cut off"):
        probe.read({})
    reading = probe.read({"known": []})
    assert (found(reading.events), len(reading.errors)) == ({("", "cpu-failed")}, 1)


def test_a_memory_counter_cannot_be_read(host, machine):
    counter = host.write("sys/devices/system/edac/mc/mc0/ue_count", "1\n")
    counter.with_name("ce_count").mkdir()
    reading = probes.find("edac", machine)[0].read({"mc0/ue_count": 0})
    assert (found(reading.events), len(reading.errors)) == ({("", "memory-uncorrected")}, 1)


def test_a_file_system_that_has_shut_down_gives_no_usage(host):
    host.write("proc/1/mountinfo", "1 0 8:1 / /data rw - ext4 /dev/sda1 rw,shutdown\n")
    (probe,) = probes.find("mounts", Machine(Config(mounts=("/data",)), host.root))
    assert found(probe.read({}).conditions) == {("/data", "mount-read-only")}


def test_one_storage_client_hangs_and_the_other_has_a_bad_value(host, machine):
    status = "[instidx=0]\nDTFS_PROCESS_ERROR: ?\nDTFS_LINK_ERROR: -1\n"
    host.write("user/mind-cluster/dtfsstatus/dtfs_status_check", status)
    stuck = host.write("user/mind-cluster/dpcstatus/dpc_status_check", "")
    stuck.unlink()
    os.mkfifo(stuck)
    reading = storage.Status(machine).read({})
    stuck.write_text("")  # lets the reader go
    assert (found(reading.conditions), reading.unread) == ({("DTFS", "110001023")}, {"DPC", "DTFS"})
