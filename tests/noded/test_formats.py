"""The parsers, on text written from the formats."""

import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from clusterd import codes
from clusterd.cli.app import app
from clusterd.noded import one_shot
from clusterd.probing.config import Config
from tests.support.probe_texts import chip_table, seen_in

NOTHING, PRE, SEPARATE = "NotHandleFault", "PreSeparateFault", "SeparateFault"
GPU = "GPU 0000:3b:00"
XID = "NVRM: Xid (PCI:0000:3b:00): "
ACTION = XID + "154, GPU recovery action changed from {:#x} (Old) to {:#x} (New)"
SXID = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, "
SWITCH = "NVSwitch 0000:05:00"
DROP = "mlx5_core 0000:0c:00.0 eth2: Link down\nmlx5_core 0000:0c:00.0 eth2: Link up\n"
CE = "EDAC MC0: {} CE memory read error on CPU_SrcID#0_DIMM#{} (channel:0 slot:0)\n"

KERNEL = [
    (XID + "79, pid='<unknown>', name=<unknown>, gone", [(GPU, "79", "SeparateNPU")]),
    ("NVRM: Xid (0000:3B:00): 48, DBE", [(GPU, "48", "RestartNPU")]),
    ("NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, pid=7, Contained", [(GPU, "94", "RestartBusiness")]),
    (XID + "999, something new", [(GPU, "999", NOTHING)]),
    (XID + "145, pid=1, name=Fatal, RLW_REMAP Nonfatal XC0 i0", [(GPU, "145", NOTHING)]),
    (f"{XID}145, RLW Fatal XC0\n{XID}145, RLW Nonfatal XC0", [(GPU, "145", "RestartNPU")]),
    (ACTION.format(0, 2), [(GPU, "154", "SeparateNPU")]),
    (f"{ACTION.format(0, 4)}\n{ACTION.format(4, 1)}", [(GPU, "154", "RestartNPU")]),
    (f"{XID}119, a\n{ACTION.format(0, 1)}\n{ACTION.format(1, 0)}", []),
    (f"{XID}119, a\n{ACTION.format(0, 3)}\n{ACTION.format(3, 0)}", [(GPU, "119", "RestartNPU")]),
    ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", [(GPU, "79", "SeparateNPU")]),
    ("NVRM: GPU at 0000:3b:00.0 has fallen off the bus.", [(GPU, "79", "SeparateNPU")]),
    *(
        (
            f"NVRM: The NVIDIA GPU 0000:3b:00.0{newline}NVRM: (PCI ID: 10de:2330) installed in "
            f"this system has{newline}NVRM: fallen off the bus and is not responding to commands.",
            [(GPU, "79", "SeparateNPU")],
        )
        for newline in ("\n", "\\x0a", "#012")
    ),
    (SXID + "Fatal, Link 30 LTSSM Fault Up", [(SWITCH, "20034", SEPARATE)]),
    (f"{SXID}Non-fatal, Link 3\n{SXID}Severity 1 Engine instance 3", [(SWITCH, "20034", NOTHING)]),
    (CE.format(60, 0) + CE.format(60, 1), [("Memory", "memory-corrected", NOTHING)]),
    (CE.format(60, 0) + CE.format(40, 0), [("Memory", "memory-corrected", PRE)]),
    ("EDAC MC0: CE page 0x283, offset 0xce0, grain 8", [("Memory", "memory-corrected", NOTHING)]),
    ("mce: Uncorrected hardware memory error at 3f2a1000", [("Memory", "memory-uncorrected", PRE)]),
    (
        "mlx5_core 0000:0c:00.0: mlx5_health_try_recover:338:(pid 9): health recovery failed",
        [("NIC 0000:0c:00", "nic-failed", SEPARATE)],
    ),
    ("EDAC MC1: 1 UE memory read error on DIMM_A1", [("Memory", "memory-uncorrected", PRE)]),
    (
        "mce: [Hardware Error]: CPU 2: Machine Check Exception: 5 Bank 4: b200000000070005",
        [("Memory", "memory-uncorrected", PRE)],
    ),
    ("{2}[Hardware Error]: event severity: fatal", [("System", "hardware-fatal", SEPARATE)]),
    (
        "mlx5_core 0000:0c:00.0: poll_health:835:(pid 0): device's health compromised",
        [("NIC 0000:0c:00", "nic-failed", SEPARATE)],
    ),
    (DROP * 2 + "mlx5_core 0000:0c:00.0 mlx5_0: Port: 1 Link DOWN", []),
    (DROP * 3, [("NIC eth2", "link-dropped", PRE)]),
    (
        "XFS (dm-0): Log I/O Error Detected. Shutting down filesystem",
        [("Disk dm-0", "mount-read-only", SEPARATE)],
    ),
    ("blk_update_request: I/O error, dev sda, sector 8", [("Disk sda", "disk-error", NOTHING)]),
    (
        "INFO: task kworker/0:1:77 blocked for more than 120 seconds.",
        [("System", "hung-task", NOTHING)],
    ),
    ("INFO: task dockerd:9 blocked for more than 120 seconds.", [("System", "hung-runtime", PRE)]),
    ("Out of memory: Killed process 9 (EDAC MC0: 1 UE)", [("System", "oom-kill", NOTHING)]),
]
PREFIXES = [
    "",
    "[ 1843.308145] ",
    "[Sun Feb 23 16:24:18 2025] ",
    "Feb 23 03:28:16 gpu-7 kernel: [1.000000] ",
    "2026-11-18T03:12:01+0000 gpu-7 kernel: ",
    "kern  :warn  : 2025-01-21T04:41:44,283302+00:00 ",
    "<4>[   12.345678][ T4242] ",
    "4,3964,206764307,-,caller=T42;",
]


@pytest.mark.parametrize(("log", "faults"), KERNEL)
def test_kernel_lines_behind_any_prefix(log, faults):
    for prefix in PREFIXES:
        text = "".join(f"{prefix}{line}\r\n" for line in log.splitlines())
        assert seen_in(text) == (set(faults), []), prefix


def sel(*records):
    return "".join(f"  {n:x} | 01/02/25 | 03:04:05 PM UTC | {r}\n" for n, r in enumerate(records))


def bmc_reply(*alarms):
    body = b"".join(struct.pack("<I4xBBB4x", code, 2, kind, unit) for code, kind, unit in alarms)
    return (b"\xdb\x07\x00" + struct.pack("<HBx", len(alarms), len(alarms)) + body).hex(" ")


def health(word, listed):
    return f"\tHealth Status : {word}\n\tError Code : {listed}\n\tError Information : text\n"


HOT = "Temperature Inlet | Upper Critical going high | "
CHIP = "queried chip"
TOOLS = [
    (health("Alarm", "80E01801"), [(CHIP, "80E01801", "RestartBusiness")]),
    (health("Warning", "0xabcd0001"), [(CHIP, "ABCD0001", NOTHING)]),
    (health("Critical", "ABCD0001"), [(CHIP, "ABCD0001", "SeparateNPU")]),
    (health("Alarm", "NA"), [(CHIP, "chip-alarm", "SeparateNPU")]),
    (health("UNKNOWN", "NA"), [(CHIP, "40F84E00", "RestartNPU")]),
    (health("Warning", "81078603"), [(f"{CHIP} network", "81078603", NOTHING)]),
    ("link status: DOWN\n", [(f"{CHIP} network", "81078603", NOTHING)]),
    ("net health status: Init\n", []),
    (
        "[devid 3]current time : Wed Aug  2 03:36:43 2023\n[devid 3]link up count : 1\n"
        "[devid 3]    Wed Aug  2 03:36:40 2023    LINK DOWN\n",
        [("chip 3 network", "81078603", NOTHING)],
    ),
    (sel("Processor CPU1 | IERR | Asserted"), [("CPU", "cpu-failed", SEPARATE)]),
    (sel("Memory #1 | Uncorrectable ECC | Asserted"), [("Memory", "memory-uncorrected", PRE)]),
    (sel(HOT + "Asserted | Reading 52 > 47"), [("Temperature", "sensor-critical", PRE)]),
    (sel(HOT + "Asserted", HOT + "Deasserted"), []),
    (
        sel(HOT + "Asserted", HOT.replace("Inlet", "CPU") + "Deasserted"),
        [("Temperature", "sensor-critical", PRE)],
    ),
    (sel("Fan 1 | Lower Non-critical going low | Asserted", "OEM record c1 | 0002a2 | 00"), []),
    (
        "   2 |  Pre-Init  |0000000031| Drive Slot / Bay 3 | Drive Fault | Asserted\n",
        [("Disk", "drive-failed", PRE)],
    ),
    (
        "   3 | Unspecified | Unspecified | Power Supply PS1 | Failure detected | Asserted\n",
        [("PSU", "power-supply", NOTHING)],
    ),
    ("SEL has no entries\n", []),
    (bmc_reply((0x01000017, 1, 4), (0x7F000001, 2, 0)), [("Memory 4", "01000017", PRE)]),
    (
        "[instidx=0]\nDPC_INTERNAL_ERROR: 0\nDPC_PROCESS_ERROR: 0\n"
        "[instidx=1]\nDPC_INTERNAL_ERROR: -12\nDPC_PROCESS_ERROR: 0\n",
        [("Storage DPC", "110001021", "SubHealthFault")],
    ),
    (
        "[instidx=0]\nDTFS_PROCESS_ERROR: 0\nDTFS_LINK_ERROR: -1\n",
        [("Storage DTFS", "110001023", "PreSeparateNPU")],
    ),
    ("mlx5_0/ports/2/state:2: INIT\n", [("NIC mlx5_0/2", "port-down", PRE)]),
    ("/sys/devices/system/edac/mc/mc0/ue_count:1\n", [("Memory", "memory-uncorrected", PRE)]),
]


@pytest.mark.parametrize(("text", "faults"), TOOLS)
def test_tool_outputs_however_they_were_saved(text, faults):
    windows = text.replace("\n", "\r\n")
    for content in (text, text.rstrip(), windows.encode("utf-8-sig")):
        assert seen_in(content) == (set(faults), [])


@pytest.mark.parametrize("text", [text for text, faults in TOOLS if faults])
def test_a_cut_inside_a_line_is_never_an_all_clear(text):
    for end in range(len(text)):
        cut = text[:end]
        whole_lines = cut.rstrip(" ").endswith("\n") or text[end] == "\n"
        assert whole_lines or seen_in(cut) != (set(), []), cut


@pytest.mark.parametrize("line", [log for log, faults in KERNEL if faults and "\n" not in log])
def test_a_cut_kernel_line_is_never_an_all_clear(line):
    for end in range(len(line)):
        assert seen_in("[1.000000] " + line[:end]) != (set(), []), line[:end]


layouts = st.sampled_from(["910", "A3", "310", "950"])
words = st.lists(st.sampled_from(["OK", "Warning", "Alarm", "Critical"]), min_size=1, max_size=16)
gaps = st.sampled_from([" ", "   ", "\t", " " * 11])


def by_word(healths):
    faults = {"Warning": ("chip-warning", NOTHING)}
    return {
        (f"chip {chip}", *faults.get(word, ("chip-alarm", "SeparateNPU")))
        for chip, word in enumerate(healths)
        if word != "OK"
    }


@given(layouts, words, gaps)
def test_chip_tables_of_any_layout_and_width(layout, healths, gap):
    text = chip_table(layout, healths, gap)
    assert seen_in(text) == (by_word(healths), [])
    assert [(d.id, d.bus) for d in one_shot.of_text(text, Config()).devices] == [
        (str(chip), f"0000:{0xC0 + chip:02x}:00.0") for chip in range(len(healths))
    ]


@given(layouts, words, st.data())
def test_a_cut_table_is_an_error_unless_it_is_a_whole_shorter_one(layout, healths, data):
    text = chip_table(layout, healths)
    cut = text[: data.draw(st.integers(0, len(text)))]
    faults, errors = seen_in(cut)
    if not errors:
        assert cut.rstrip().endswith("=+") or "Process id" in cut
        assert faults == by_word(healths[: cut.count("0000:")])


@given(st.integers(0, 0xFFFF), st.integers(0, 255), st.integers(1, 143), st.text(max_size=40))
def test_any_xid_has_its_listed_level(domain, bus, number, detail):
    gpu = f"{domain:04x}:{bus:02x}:00"
    listed = codes.lookup("xid", str(number))
    level = listed.level if listed else NOTHING
    faults, _ = seen_in(f"NVRM: Xid (PCI:{gpu.upper()}): {number}, {detail}\n")
    assert faults == {(f"GPU {gpu}", str(number), level)}


ALL = [text for text, _ in KERNEL + TOOLS] + [chip_table("A3", ["OK", "Alarm"])]


@given(st.randoms(use_true_random=False), st.binary(min_size=1, max_size=8))
def test_damage_never_crashes_a_parser(dice, junk):
    for text in dice.sample(ALL, 15):
        at = dice.randrange(len(text))
        damaged = text.encode()[:at] + junk + text.encode()[at + dice.randrange(6) :]
        assert all(error.isprintable() for error in seen_in(damaged)[1])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hello\n",
        "2025-01-01 10:00:00 step 5, loss 0.3\n",
        "dcmi module initialize failed. ret is -8005\n",
        chip_table("910", ["Splendid"]),
        XID + "7\n",
    ],
)
def test_what_is_not_understood_is_an_error(text, tmp_path):
    (tmp_path / "saved").write_text(text)
    result = CliRunner().invoke(app, ["probe", str(tmp_path / "saved"), "--json"])
    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["faults"], printed["probes"][0]["state"]) == (1, [], "error")


def test_one_bad_record_hides_no_other():
    faults, errors = seen_in(sel("Something | new", "Processor 1 | IERR | Asserted"))
    assert (faults, len(errors)) == ({("CPU", "cpu-failed", SEPARATE)}, 1)


def test_a_chip_list_with_physical_ids():
    text = (
        "\tNPU ID  Chip ID  Chip Logic ID  Chip Phy-ID  Chip Name\n\t-1  0  -  -  Mcu\n"
        "\t2  0  0  4  Ascend910\n\t2  1  1  5  Ascend 910B3\n[root@n1 ~]#\n"
    )
    found = one_shot.of_text(text, Config())
    assert [(d.id, d.model) for d in found.devices] == [("4", "Ascend910"), ("5", "Ascend 910B3")]
    assert found.is_clear


def test_a_fault_is_printed_with_its_meaning_and_remedy(tmp_path):
    (tmp_path / "saved").write_text(XID + "79, \x1b]0;title\x07\n")
    printed = CliRunner().invoke(app, ["probe", str(tmp_path / "saved")]).stdout
    assert f"{GPU}: 79 (needs repair)" in printed
    assert "fell off the bus" in printed
    assert "out of service" in printed
    assert "\x1b" not in printed
    missing = CliRunner().invoke(app, ["probe", str(tmp_path / "none")])
    assert (missing.exit_code, "No such file" in missing.stderr) == (2, True)


@pytest.mark.parametrize(
    "prefix",
    ["[  12.000001] ", "[Mon Jan  6 10:00:00] ", "Jan  6 10:00:00 n1 kernel: ", "4,7,120,-;"],
)
def test_a_kernel_log_that_has_lost_its_line_breaks(prefix):
    lines = ["usb 1-1: new device"] * 200 + [XID + "13, Graphics Exception", XID + "79, gone"]
    faults = {(GPU, "13", NOTHING), (GPU, "79", "SeparateNPU")}
    assert seen_in(" ".join(prefix + line for line in lines) + "\n") == (faults, [])


def test_an_overlong_kernel_line_is_no_all_clear():
    _, errors = seen_in(f"[1.000000] {'usb 1-1: new device ' * 200}{XID}79, gone\n")
    assert "its end was not read" in errors[0]


@pytest.mark.parametrize("processes", [True, False])
def test_every_chip_table_in_a_file_is_read(processes):
    first, second = chip_table("910", ["OK", "OK"]), chip_table("910", ["OK", "Alarm"])
    first = first if processes else first.partition("| NPU Chip")[0]
    assert seen_in(first + second) == (by_word(["OK", "Alarm"]), [])
    assert seen_in(first + second.partition("| NPU Name")[0])[1]


def test_a_healthy_chip_hides_no_invalid_card():
    healthy = "Health Status : OK\nError Code : NA\nError Information : NA\n"
    lost = ("queried chip", "40F84E00", "RestartNPU")
    assert seen_in(healthy + "Invalid card id.\n") == ({lost}, [])


def test_a_chip_list_on_one_line_is_not_one_chip():
    assert seen_in("NPU ID  Chip ID  Chip Logic ID  Chip Name 6 0 0 MiniD 6 1 1 MiniD\n")[1]
