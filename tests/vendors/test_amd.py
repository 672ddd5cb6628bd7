"""AMD's GPUs, on a made-up sysfs tree and in lines written after the driver's formats."""

import json
import shutil
import subprocess
import sys

import pytest

from clusterd.core.model.faults import Level
from clusterd.noded import one_shot, probes
from clusterd.noded.rules import Rules
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine
from clusterd.probing.readings import AbsentError, Allocation, Reading

A, B = "0000:46:00", "0000:c1:00"
UNCORRECTED = {"uncorrected": Level.RESTART_BUSINESS, "reset-needed": Level.RESTART}
IN_HIVE = {"hive-error": Level.RESTART_BUSINESS, "reset-needed": Level.RESTART}
LINES = {
    "1 uncorrectable hardware errors detected in UMC block": UNCORRECTED,
    "socket: 1, die: 0 2 uncorrectable hardware errors detected in gfx block": UNCORRECTED,
    "socket: 1, die: 0, 1 new uncorrectable hardware errors detected in umc block": UNCORRECTED,
    "socket: 1, die: 0, 1 uncorrectable hardware errors detected in total in umc block": {},
    "0 uncorrectable hardware errors detected in umc block": {},
    "1 uncorrectable hardware errors detected in xgmi_wafl block": IN_HIVE,
    "uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!": IN_HIVE,
    "3 correctable hardware errors detected in umc block": {"corrected": Level.NOT_HANDLE},
    "1 deferred hardware errors detected in umc block": {"deferred": Level.NOT_HANDLE},
    "poison is consumed by client 20": {"uncorrected": Level.RESTART_BUSINESS},
    "[gfxhub0] no-retry page fault (src_id:0 ring:40)": {"page-fault": Level.NOT_HANDLE},
    "ring comp_1.0.0 timeout, signaled seq=8, emitted seq=9": {"hang": Level.NOT_HANDLE},
    "GPU reset begin!": {"reset": Level.NOT_HANDLE},
    "GPU reset(2) failed": {"reset-failed": Level.SEPARATE},
    "GPU reset end with ret = -62": {"reset-failed": Level.SEPARATE},
    "Saved bad pages 129 reaches threshold value 128": {"worn-out": Level.SEPARATE},
    "RAS records:129 exceed threshold:128": {"many-bad-pages": Level.PRE_SEPARATE},
    "RAS records:120 exceeds 90% of threshold:128": {},
    "Fatal error during GPU init": {"init-failed": Level.SEPARATE},
    "ERROR: GPU over temperature range(SW CTF) detected!": {"overheated": Level.SEPARATE},
    "device lost from bus!": {"lost": Level.SEPARATE},
    "RAS: optional ras ta ucode is not available": {},
    " in process GPU reset(1) failed pid 7": {},
}


def short(faults):
    return {fault.code.removeprefix("amdgpu-"): fault.level for fault in faults}


def logged(*messages, tag="amdgpu: "):
    text = "".join(f"[ 9.000001] amdgpu {A}.0: {tag}{message}\n" for message in messages)
    summary = one_shot.of_text(text, Config())
    assert {status.state for status in summary.probes} == {"ok"}
    assert all(fault.subject == f"GPU {A}" and fault.meaning for fault in summary.faults)
    return short(summary.faults)


@pytest.mark.parametrize("tag", ["", "amdgpu: ", "{12}", "amdgpu: {1} ", "[drm] *ERROR* "])
def test_kernel_lines(tag):
    assert {line: logged(line, tag=tag) for line in LINES} == LINES


def test_an_old_driver_s_timeout_names_no_gpu():
    line = "[ 9.000001] [drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, signaled\n"
    assert short(one_shot.of_text(line, Config()).faults) == {"hang": Level.NOT_HANDLE}


def test_a_quoted_line_is_not_the_driver_s():
    line = f'[ 9.000001] audit: name="amdgpu {A}.0: device lost from bus!"\n'
    assert one_shot.of_text(line, Config()).faults == []


def test_the_driver_s_own_reset_ends_only_the_need_for_one():
    error, done = "1 uncorrectable hardware errors detected in umc block", "GPU reset(1) succeeded!"
    assert logged(error, done) == {"uncorrected": Level.RESTART_BUSINESS, "reset": Level.NOT_HANDLE}
    assert "worn-out" in logged("Saved bad pages 9 reaches threshold value 8", done)
    assert set(logged("ring gfx timeout", "GPU reset begin!", done).values()) == {Level.NOT_HANDLE}


class Node:
    def __init__(self, root):
        self.root, self.now = root, 1000.0
        self.machine = Machine(Config(), root)
        self.tracker = FaultTracker(Rules(Config()), SavedState())
        self.states = {"amdgpu": {}, "kernel-log": {}}
        self.write("dev/kmsg", "")
        self.compute_node(0, "0000:00:00", 0, simd_count=0)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text, encoding="latin-1")

    def set(self, gpu, name, text):
        self.write(f"sys/bus/pci/devices/{gpu}.0/{name}", text)

    def compute_node(self, number, gpu, render, partition=0, simd_count=152):
        place = int(gpu[5:7], 16) << 8 | partition
        text = (
            f"simd_count {simd_count}\nlocation_id {place}\ndomain 0\ndrm_render_minor {render}\n"
        )
        self.write(f"sys/class/kfd/kfd/topology/nodes/{number}/properties", text)

    def link(self, gpu):
        return self.root / f"sys/bus/pci/drivers/amdgpu/{gpu}.0"

    def add(self, gpu, card, pci_class="0x120000", device="0x74a1"):
        files = {"vendor": "0x1002", "class": pci_class, "device": device, "config": "\2\20..\6\0"}
        files |= {f"drm/card{card}/dev": "", f"drm/renderD{128 + card}/dev": ""}
        for name, text in files.items():
            self.set(gpu, name, text)
        self.link(gpu).parent.mkdir(parents=True, exist_ok=True)
        self.link(gpu).symlink_to(f"../../devices/{gpu}.0")

    def read(self, kind="amdgpu", after=30):
        self.now += after
        (probe,) = probes.find(kind, self.machine)
        self.tracker.take(kind, probe.read(self.states[kind]), self.now)
        self.machine.devices = self.tracker.seen
        return self.tracker.report()


@pytest.fixture
def node(tmp_path):
    """Two GPUs, of which HIP counts the one with the higher address first."""
    node = Node(tmp_path)
    for number, gpu, card in ((2, B, 8), (10, A, 0)):
        node.add(gpu, card)
        node.compute_node(number, gpu, 128 + card)
        node.set(gpu, "unique_id", f"{card:016x}\n")
        node.set(gpu, "product_name", "MI300X\n")
        node.set(gpu, "ras/umc_err_count", "ue: 4\nce: 9\nde: 0\n")
        node.set(gpu, "ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n")
    return node


def test_gpus_are_listed_and_old_errors_are_history(node):
    report = node.read()
    assert [(d.id, d.bus, d.uuid, d.model) for d in report.devices] == [
        ("0", B, "GPU-0000000000000008", "MI300X"),
        ("1", A, "GPU-0000000000000000", "MI300X"),
    ]
    assert (report.faults, report.probe_errors) == ((), ())


def test_a_serial_number_is_kept_while_it_cannot_be_read(node):
    for text in ("6922\n", ""):
        node.set(B, "serial_number", text)
        assert [device.serial for device in node.read().devices] == ["6922", ""]


def test_partitions_belong_to_their_gpu(node):
    for number in (1, 2):  # the second is not in use, so it has no compute node
        for name in (f"card{number}", f"renderD{128 + number}"):
            node.write(f"sys/devices/platform/amdgpu_xcp_{number - 1}/drm/{name}/dev", "")
    node.compute_node(11, A, 129, partition=1)
    node.read()
    held = {"a": f"{B}.0", "b": "amdgpu_xcp_0", "c": "gpu-1-129", "d": "gpu-8-136"}
    allocations = [Allocation("n", pod, "amd.com/dpx_nps1", (id_,)) for pod, id_ in held.items()]
    node.tracker.take("kubelet", Reading(allocations=allocations), node.now)
    assert [ids for _, _, ids in node.tracker.report().holders] == [("0",), ("1",), ("1",), ("0",)]


@pytest.mark.parametrize(
    ("file", "code", "later"),
    [
        ("gfx_err_count", "uncorrected", Level.SEPARATE),
        ("aca_umc", "uncorrected", Level.SEPARATE),
        ("xgmi_wafl_err_count", "hive-error", Level.RESTART_BUSINESS),
    ],
)
def test_only_a_gpu_s_own_repeated_errors_take_it_out(node, file, code, later):
    for count, expected in enumerate(({}, {code: Level.RESTART_BUSINESS}, {code: later})):
        node.set(A, f"ras/{file}", f"ue: {count}\nce: 0\n")
        faults = node.read(after=3600).faults
        assert short(faults) == expected
        assert all(fault.unit == "1" for fault in faults)


def test_bad_pages(node):
    node.set(A, "ras/gpu_vram_bad_pages", "0x01 : 0x1000 : P\n0x02 : 0x1000 : F\n")
    pending = {"page-pending": Level.PRE_SEPARATE}
    assert short(node.read().faults) == pending
    assert short(node.read(after=60).faults) == pending | {"page-failed": Level.SEPARATE}
    node.set(A, "ras/gpu_vram_bad_pages", "")
    assert node.read().faults == ()


def test_the_command_reads_the_machine(node):
    node.set(A, "ras/gpu_vram_bad_pages", "0x01 : 0x1000 : P\n")
    node.write("site.json", json.dumps({"disable": sorted(probes.modules().keys() - {"amdgpu"})}))
    command = [sys.executable, "-m", "clusterd", "probe", "--json", "--config=site.json"]
    command += ["--host-root=.", "--state-dir=."]
    done = subprocess.run(command, cwd=node.root, capture_output=True, check=False)
    (fault,) = json.loads(done.stdout)["faults"]
    assert (done.returncode, fault["subject"], fault["code"]) == (1, "GPU 1", "amdgpu-page-pending")


def test_a_reset_in_progress_is_unknown_and_hides_nothing(node):
    before = node.read().devices
    node.set(A, "ras/umc_err_count", "Query currently inaccessible\n")
    node.set(A, "ras/gpu_vram_bad_pages", "0x01 : 0x1000 : P\n")
    (node.link(A) / "unique_id").unlink()
    node.set(B, "config", "\xff" * 6)
    report = node.read()
    assert (short(report.faults), report.devices) == ({"page-pending": Level.PRE_SEPARATE}, before)
    assert "umc_err_count: Query currently inaccessible" in dict(report.probe_errors)["amdgpu"]


def test_a_gpu_that_stays_silent(node):
    node.set(A, "config", "\xff" * 6)
    node.set(B, "config", "\xff\xff\xff\xff\6\0")  # a virtual function's ids always read so
    assert node.read().faults == ()
    assert [(f.unit, f.code) for f in node.read(after=60).faults] == [("1", "amdgpu-unresponsive")]


def test_an_unbound_gpu_is_unknown_and_a_vanished_one_lost(node):
    node.read()
    for gpu in (A, B):
        node.link(gpu).unlink()
    shutil.rmtree(node.root / f"sys/bus/pci/devices/{A}.0")
    report = node.read()
    assert [(f.unit, f.code, f.level) for f in report.faults] == [
        ("1", "amdgpu-lost", Level.SEPARATE)
    ]
    assert report.probe_errors == (("amdgpu", f"GPU {B} is not bound to amdgpu"),)


def test_an_integrated_display_adapter_is_left_alone(tmp_path):
    node = Node(tmp_path)
    with pytest.raises(AbsentError):
        node.read()
    node.add(B, 0, "0x038000", "0x164e")
    with pytest.raises(AbsentError):
        node.read()
    node.set(A, "vendor", "0x1002")
    node.set(A, "device", "0x740c")  # an MI250 that the driver has given up
    node.read("kernel-log")
    node.write("dev/kmsg", "".join(f"amdgpu {gpu}.0: GPU reset(1) failed\n" for gpu in (A, B)))
    assert [fault.unit for fault in node.read("kernel-log").faults] == [A]


PAGE = {"page_address": 1, "page_size": 4096, "status": "PENDING"}


@pytest.mark.parametrize("wrap", [lambda gpus: gpus, lambda gpus: {"gpu_data": gpus}])
@pytest.mark.parametrize(
    ("fields", "faults", "state"),
    [
        ({"bdf": f"{A}.0", "uuid": "N/A"}, [], "ok"),
        ({"ecc": {"total_correctable_count": 0, "total_uncorrectable_count": 0}}, [], "ok"),
        ({"ecc": {"total_uncorrectable_count": 2}}, ["uncorrected"], "ok"),
        ({"ecc": {"total_uncorrectable_count": "N/A"}}, [], "error"),
        ({"retired": [PAGE, PAGE], "pending": "None.", "un_res": "None."}, [], "ok"),
        ({"pending": PAGE, "un_res": [PAGE, PAGE]}, ["page-failed", "page-pending"], "ok"),
        ({"pending": "N/A"}, [], "error"),
        ({"power": {}}, [], "error"),
    ],
)
def test_saved_amd_smi(wrap, fields, faults, state):
    text = json.dumps(wrap([{"gpu": 3, **fields}]), indent=4)
    summary = one_shot.of_text(text, Config())
    assert sorted(short(summary.faults)) == faults
    assert all(fault.subject == "GPU 3" for fault in summary.faults)
    assert [(status.probe, status.state) for status in summary.probes] == [("amd-smi", state)]
    assert not one_shot.of_text(text[:-3], Config()).is_clear
