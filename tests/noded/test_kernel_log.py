"""Who may speak in the kernel log, what the drivers say there, and floods."""
# ruff: noqa: E501

import itertools
import socket
import time

import pytest

from clusterd.core.model.faults import Part
from clusterd.noded import tail
from clusterd.noded.probes import kernel_log
from clusterd.noded.rules import Rules
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine
from tests.noded.test_formats import (
    ACTION,
    GPU,
    KERNEL,
    NOTHING,
    PRE,
    PREFIXES,
    SEPARATE,
    SWITCH,
    XID,
)
from tests.support.agents import append
from tests.support.probe_texts import seen_in

GONE = XID + "79, GPU has fallen off the bus."
LOST = {(GPU, "79", "SeparateNPU")}
FAULTY = [log for log, faults in KERNEL if faults and "\n" not in log]


class Follower:
    """The probe and the tracker, on a file."""

    def __init__(self, root):
        self.log = root / "kern.log"
        self.log.touch()
        self.probe = kernel_log.KernelLog(Machine(Config(), root, self.log))
        self.tracker, self.state = FaultTracker(Rules(Config()), SavedState()), {}
        self.read()

    def read(self, *lines):
        append(self.log, *lines)
        self.reading = self.probe.read(self.state)
        self.tracker.take("kernel-log", self.reading, 1e9)
        return self.tracker.report()


@pytest.fixture
def follower(tmp_path):
    return Follower(tmp_path)


@pytest.fixture
def kmsg(monkeypatch):
    """Reads records, each a priority, flags and a text, from a stand-in for /dev/kmsg."""
    kernel, reader = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    reader.setblocking(False)
    monkeypatch.setattr(tail, "follow", lambda _: tail.Kmsg(reader.fileno()))

    def read(*records):
        for sequence, (priority, flags, text) in enumerate(records):
            kernel.send(
                f"{priority},{sequence},{int(time.monotonic() * 1e6)},{flags};{text}\n".encode()
            )
        return kernel_log.KernelLog(Machine(Config())).read({})

    with kernel, reader:
        yield read


@pytest.mark.parametrize(
    "carrier",
    [
        "python[4242]: segfault at 0 ip 00007f00 sp 00007ffc error 4 in {}.so[7f0000+1000]",
        "traps: python[7] general protection fault ip:7f00 sp:7ffc error:0 in {}[7f0000+1000]",
        'audit: type=1400 audit(1.5:9): apparmor="DENIED" operation="open" name="/tmp/{}" pid=7',
    ],
)
@pytest.mark.parametrize("lead", ["", "x kernel: ", "x [1.000000] ", "\u2028", "\x0c", "\\x0a"])
def test_a_file_name_raises_nothing(carrier, lead, follower):
    for quoted in FAULTY:
        lines = [prefix + carrier.format(lead + quoted) for prefix in PREFIXES]
        for text in (*lines, "\n".join(lines)):
            assert seen_in(text + "\n")[0] == set(), text
        report = follower.read(*lines)
        assert (report.faults, report.probe_errors) == ((), ()), quoted


@pytest.mark.parametrize("name", ["EDAC MC0: 1 UE ", "EDAC MC0: UE", "NVRM: Xid", "mlx5_core"])
@pytest.mark.parametrize(
    "rest",
    [
        "[42]: segfault at 0 ip 7f00 sp 7ffc error 4 in High Temperature[7f0000+1000]",
        " invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        " (42): drop_caches: 3",
        "/42: potentially unexpected fatal signal 11.",
    ],
)
def test_a_process_name_that_begins_a_message_raises_nothing(name, rest, kmsg):
    assert seen_in(f"[1.000000] {name}{rest}\n") == (set(), [])
    reading = kmsg((6, "-", name + rest))
    assert (reading.events, reading.errors) == ([], [])


@pytest.mark.parametrize(
    "prefix",
    [
        "12,7,120,-;",
        "4,7,120,+;",
        "<12>[    1.000000] ",
        "user  :warn  : [    1.000000] ",
        "Feb 23 03:28:16 gpu-7 alice: ",
        "Feb 23 03:28:16 gpu-7 kernel[4242]: ",
        "Feb 23 03:28:16 gpu-7 python[7]: kernel: [1.000000] ",
    ],
)
def test_a_line_that_a_program_logged_raises_nothing(prefix, follower):
    assert seen_in(f"{prefix}{GONE}\n")[0] == set()
    report = follower.read(prefix + GONE)
    assert (report.faults, report.probe_errors) == ((), ())


def test_only_whole_records_of_the_kernel_count_and_the_others_leave_no_gap(kmsg):
    forged = [(12, "-", GONE), (4, "+", GONE), (4, "-", f"[1.000000] {GONE}")]
    reading = kmsg(*forged, (4, "-", XID + "48, DBE"))
    assert ([event.code for event in reading.events], reading.errors) == (["48"], [])


@pytest.mark.parametrize("prefix", PREFIXES[1:])
def test_the_further_line_of_a_record_is_no_message(prefix):
    first, indent = (
        f"{prefix}python[7]: segfault at 0 ip 7f00 sp 7ffc error 4 in a",
        " " * len(prefix),
    )
    assert seen_in(f"{first}\n{indent}{GONE}\n{indent}{prefix}{GONE}\n")[0] == set()
    assert seen_in(f"{first}\n{indent}b\n{prefix}{GONE}\n") == (LOST, [])


@pytest.mark.parametrize(
    "prefix",
    [
        "    [Feb23 16:24] ",
        "> [  +0.000012] ",
        "[日 2月 23 16:24:18 2025] ",
        "2月 23 03:28:16 gpu-7 kernel: ",
        "gpu-7: [ 12.000001] ",
        "/var/log/kern.log:12:Feb  3 03:28:16 gpu-7.example.org kernel: [1.000000] ",
        "Mon 2025-01-06 10:00:00 UTC gpu-7 kernel: ",
        "1736157600.123456 gpu-7 kernel: ",
        "[   12.000001] gpu-7 kernel: ",
        "Jan  6 10:00:00 gpu-7 kern.warn kernel: ",
        "<4>1 2025-01-06T10:00:00Z gpu-7 kernel - - - ",
        "10.5.0.2: kern: warning: [2025-01-06T10:00:00.1Z]: ",
    ],
)
def test_further_prefixes(prefix):
    assert seen_in(f"{prefix}usb 1-1: new device\n{prefix}{GONE}\n") == (LOST, [])


@pytest.mark.parametrize("prefix", ["day 6 | gpu-7 | ", "[1.000000] usb 1-1: new [2.000000] "])
def test_a_fault_behind_an_unknown_prefix_is_no_all_clear(prefix, follower):
    faults, errors = seen_in(f"[0.500000] usb 1-1: new device\n{prefix}{GONE}\n")
    assert (faults, "cannot tell" in errors[0]) == (set(), True)
    assert follower.read(prefix + GONE).probe_errors


@pytest.mark.parametrize(
    ("process", "named"),
    [
        ("Uid:\t0\t0\t0\t0\nNSpid:\t9\nNSpgid:\t9\n", "hung-runtime"),
        ("Uid:\t1000\t1000\t1000\t1000\nNSpid:\t9\n", "hung-task"),
        ("Uid:\t0\t0\t0\t0\nNSpid:\t9\t1\n", "hung-task"),
    ],
)
def test_a_users_process_is_not_the_kubelet(process, named, follower, tmp_path):
    (tmp_path / "proc/9").mkdir(parents=True)
    (tmp_path / "proc/9/status").write_text(process)
    report = follower.read("INFO: task kubelet:9 blocked for more than 120 seconds.")
    assert [fault.code for fault in report.faults] == [named]


def record(severity, *sections, number="{1}"):
    lines = [f"event severity: {severity}"]
    for index, (own, kind) in enumerate(sections):
        lines += [
            f" Error {index}, type: {own}",
            " fru_text: memory riser",
            f"  {kind}",
            "  slot: 0",
        ]
    return "\n".join(f"{number}[Hardware Error]: {line}" for line in lines)


def sxid(text):
    return f"nvidia-nvswitch0: SXid (PCI:0000:05:00.0): {text}"


MEMORY, PCIE = "section_type: memory error", "section_type: PCIe error"
NVRM = "NVRM: GPU 0000:3b:00.0: "
FAILED = f"{NVRM}RmInitAdapter failed! (0x62:0x40:2028)\n{NVRM}rm_init_adapter failed, device minor number 2"
UNUSABLE, IMEX = (GPU, "gpu-init-failed", "RestartNPU"), ("IMEX", "imex-recovery", PRE)
DRIVER = ("GPU driver", "gpu-driver-error", NOTHING)
MESSAGES = [
    (XID + "145, pid=1, name=a, Nonfatal, RLW Fatal XC0 i0", [(GPU, "145", "RestartNPU")]),
    (XID + "145, pid=1, name=a, Fatal, RLW Nonfatal XC0 i0", [(GPU, "145", NOTHING)]),
    (XID + "145, pid=1, name=\\x01\\x01\\x01\\x01,Fatal, RLW Nonfatal", [(GPU, "145", NOTHING)]),
    (
        ACTION.format(0, 2).replace("154, ", "154, pid=1, name=from 0x1 to 0x0, "),
        [(GPU, "154", "SeparateNPU")],
    ),
    (XID + "13, pid=1, name=EDAC MC0: 1 UE, Graphics Exception", [(GPU, "13", NOTHING)]),
    ('EXT4-fs (loop0): Unrecognized mount option "Remounting filesystem read-only"', []),
    ("XFS (loop0): unknown mount option [detected Shutting down filesystem].", []),
    (
        "XFS (sda1): Corruption of in-memory data (0x8) detected at xfs_trans_cancel+0x1/0x2 [xfs] "
        "(fs/xfs/xfs_trans.c:1).  Shutting down filesystem.",
        [("Disk sda1", "mount-read-only", SEPARATE)],
    ),
    (XID + "79", LOST),
    (XID + "119", [(GPU, "119", "RestartNPU")]),
    (XID + "109, pid=1, name=a, errorString CTX SWITCH TIMEOUT", [(GPU, "109", "RestartBusiness")]),
    (XID + "173, C2C", [(GPU, "173", "RestartNPU")]),
    (XID + "175, Timeout", [(GPU, "175", "RestartNPU")]),
    (ACTION.format(0, 5), [IMEX]),
    (f"{ACTION.format(0, 3)}\n{ACTION.format(3, 5)}", [IMEX]),
    (f"{ACTION.format(0, 5)}\n{ACTION.format(5, 1)}", [IMEX, (GPU, "154", "RestartNPU")]),
    (f"{ACTION.format(0, 5)}\n{ACTION.format(5, 0)}", []),
    (ACTION.format(0, 99), [(GPU, "154", NOTHING)]),
    (f"{ACTION.format(0, 1)}\n{ACTION.format(1, 99)}", [(GPU, "154", "RestartNPU")]),
    (sxid("10006, TSENSE OVERT Threshold reached. Shutting Down"), [(SWITCH, "10006", SEPARATE)]),
    (sxid("10004, PMGR OVERT Threshold reached. Shutting Down"), [(SWITCH, "10004", SEPARATE)]),
    (sxid("10004, Thermal Slowdown Engaged"), [(SWITCH, "10004", NOTHING)]),
    (sxid("26006, SOE HALTED"), [(SWITCH, "26006", SEPARATE)]),
    (sxid("10010, Failed to disable non-fatal/legacy interrupts"), [(SWITCH, "10010", NOTHING)]),
    (sxid("12021, Correctable, Link 03 ECC"), [(SWITCH, "12021", NOTHING)]),
    (sxid("20034, Data {0x00000000, 0x00000000}"), []),
    (FAILED, [UNUSABLE]),
    (FAILED.replace("0x40", "0x51"), [(GPU, "gpu-init-failed", NOTHING)]),
    (f"{FAILED}\n{NVRM}RmInitAdapter succeeded!", []),
    (f"{FAILED}\nNVRM: GPU 0000:3b:00.0 is already bound to vfio-pci.", []),
    ("NVRM: The NVIDIA probe routine was not called for 8 device(s).", []),
    (NVRM + "GPU does not have the necessary power cables connected.", [UNUSABLE]),
    (
        "NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\n"
        "NVRM: BAR0 is 0M @ 0x0 (PCI:0000:3b:00.0)",
        [UNUSABLE],
    ),
    ("NVRM: RmInitAdapter failed! (0x26:0xffff:1113)", [DRIVER]),
    ("nvidia: probe of 0000:3b:00.0 failed with error -1", [DRIVER]),
    (f"NVRM: The NVIDIA GPU 0000:01:00.0\n{GONE}", LOST),
    (record("recoverable", ("recoverable", MEMORY)), [("Memory", "memory-uncorrected", PRE)]),
    (record("recoverable", ("recoverable", PCIE)), [("PCIe Card", "hardware-error", NOTHING)]),
    (record("corrected", ("corrected", PCIE)), [("PCIe Card", "hardware-error", NOTHING)]),
    (
        record(
            "recoverable",
            ("corrected", MEMORY),
            ("recoverable", "section_type: ARM processor error"),
        ),
        [("Memory", "memory-corrected", NOTHING), ("CPU", "cpu-uncorrected", PRE)],
    ),
    (
        record("recoverable", ("recoverable", "section type: unknown, 0-0")),
        [("System", "hardware-error", NOTHING)],
    ),
    (record("recoverable"), [("System", "hardware-error", NOTHING)]),
    *(
        (f"Kernel panic - not syncing: Fatal {cause}", [("System", "hardware-fatal", SEPARATE)])
        for cause in ("machine check", "local machine check", "hardware error!")
    ),
    (
        "BERT: Error records from previous boot:\n" + record("fatal", ("fatal", MEMORY), number=""),
        [("System", "hardware-fatal", NOTHING), ("Memory", "memory-uncorrected", NOTHING)],
    ),
    (f"{record('fatal', number='')}\n{record('fatal')}", [("System", "hardware-fatal", SEPARATE)]),
    (
        "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 5: be00000000800400",
        [("Memory", "memory-uncorrected", NOTHING)],
    ),
    (
        "[Hardware Error]: CPU:0 (19:1:1) MC17_STATUS[-|UE|MiscV|AddrV]: 0xbc002800000c0135",
        [("Memory", "memory-uncorrected", PRE)],
    ),
]


@pytest.mark.parametrize(("log", "faults"), MESSAGES)
def test_messages(log, faults):
    for prefix in PREFIXES:
        text = "".join(f"{prefix}{line}\n" for line in log.split("\n"))
        assert seen_in(text) == (set(faults), []), prefix


@pytest.mark.parametrize("number", ["145", "154"])
def test_an_xid_that_has_lost_its_severity_is_shown_with_an_error(number):
    faults, errors = seen_in(f"{XID}{number}, pid=1, name=Fatal\n")
    assert (faults, len(errors)) == ({(GPU, number, NOTHING)}, 1)


@pytest.mark.shared
def test_a_gpu_that_did_not_start(shared):
    log = shared / "data/field/dmesg-adapter-init-failed.log"
    assert seen_in(log.read_bytes()) == ({UNUSABLE}, [])


def test_an_xid_names_its_instance_and_whether_a_program_may_be_the_cause(follower):
    line = "NVRM: Xid (PCI:0000:3b:00{}): {}, pid=1, name=a, detail"
    cases = [(" GPU-I:05 GPU-CI:01", 94), (" GPU-I:00", 109), (" GPU-I:05", 95), ("", 13)]
    report = follower.read(*(line.format(*case) for case in cases))
    assert {fault.code: (fault.instance, fault.ambiguous) for fault in report.faults} == {
        "94": ("5", False),
        "109": ("0", True),
        "95": ("", False),
        "13": ("", False),
    }


def test_the_gpus_of_a_node_ask_for_imex_as_one(follower):
    lines = (ACTION.format(0, 5).replace("3b", bus) for bus in ("3b", "4c"))
    assert [fault.part for fault in follower.read(*lines).faults] == [Part.HOST]


def test_a_flood_reaches_the_tracker_as_one_event_with_its_count(follower):
    flood = (f"EDAC MC0: 2 CE read error on DIMM_A1 (page:{page:#x})" for page in range(1000))
    follower.read(*flood, GONE)
    events = [(event.code, event.count) for event in follower.reading.events]
    assert events == [("memory-corrected", 2000), ("79", 0)]


def test_an_agent_that_stays_behind_says_so_until_it_has_caught_up(follower, monkeypatch):
    monkeypatch.setattr(tail, "BATCH_BYTES", 100)
    monkeypatch.setattr(time, "monotonic", lambda: 1000)
    assert not follower.read(*["x" * 79] * 3).probe_errors
    monkeypatch.setattr(time, "monotonic", lambda: 1000 + kernel_log.MAX_LAG)
    assert "faster than it is read" in follower.read().probe_errors[0][1]
    assert not follower.read().probe_errors


def test_no_message_is_taken_for_a_repeat_of_another():
    """Each reads after any other, in one batch, as it does in a batch of its own."""
    lines = [line for log, _ in KERNEL + MESSAGES for line in log.splitlines()]
    rules = Rules(Config())

    def faults(batches):
        parser, tracker = kernel_log.Parser(True), FaultTracker(rules, SavedState())
        for batch in batches:
            tracker.take("kernel-log", parser.parse((line, 0) for line in batch), 1e9)
        return {(fault.key, fault.level) for fault in tracker.report().faults}

    for pair in itertools.product(lines, repeat=2):
        assert faults([pair]) == faults([line] for line in pair), pair
