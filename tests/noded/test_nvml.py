"""The NVML probe against the stand-in library: MIG, silent GPUs, and letting go of the driver."""

import itertools
import shutil

import pytest

from clusterd.noded import probes
from clusterd.noded.rules import Rules
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine
from clusterd.probing.readings import ProbeError, Reading
from clusterd.vendors.nvidia import kernel_log
from clusterd.vendors.nvidia.probes import _session, nvml
from tests.support.agents import is_open
from tests.support.machines import build_driver

LIBRARY = "lib/libnvidia-ml.so.1"
PENDING = ("0", "gpu-remap-pending", "PreSeparateNPU")


class Node:
    """Takes one reading at a time, as the agent would."""

    def __init__(self, host):
        self.machine = Machine(Config(), host.root)
        self.tracker = FaultTracker(Rules(Config()), SavedState())
        (self.probe,) = probes.find("nvml", self.machine)
        self.state = {}

    def read(self, times=1):
        for _ in range(times):
            self.tracker.take("nvml", self.probe.read(self.state), 0)
            self.machine.devices = self.tracker.seen
        report = self.tracker.report()
        self.errors = dict(report.probe_errors).get("nvml", "")
        return {(fault.unit, fault.code) for fault in report.faults}

    def names(self):
        self.read()
        return [seen.names for seen in self.machine.devices]


@pytest.fixture(scope="module")
def library(build):
    return build("nvml")


@pytest.fixture
def gpus(host, library, monkeypatch):
    host.install(library, LIBRARY)
    host.write("proc/driver/nvidia/version", "")
    host.write("knobs/open.0", "")
    for name in ("KNOBS", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, host.env[name])
    return host


@pytest.fixture
def node(gpus):
    return Node(gpus)


def test_names_follow_the_mig_layout(gpus, node):
    assert node.names() == [{"gpu-1": "", "nvidia1": ""}, {"gpu-0": "", "nvidia0": ""}]
    gpus.set(1, mig=2)
    assert node.names()[1] == {
        "gpu-0": "",
        "nvidia0": "",
        "nvidia0/gi7": "7",
        "nvidia0/gi8": "8",
        "MIG-bbbb-1-0": "7",
        "MIG-GPU-aaaa-1/7/0": "7",
        "gpu-0-mig-1g10gb-19-0": "7",
        "gpu-0-mig-19-0-1": "7",
        "MIG-bbbb-1-1": "8",
        "MIG-GPU-aaaa-1/8/0": "8",
        "gpu-0-mig-1g10gb-19-1": "8",
        "gpu-0-mig-19-1-1": "8",
    }
    gpus.set(1, mig=1, first=13)
    gpus.set(0, root=0)
    unprivileged = {"gpu-0": "", "nvidia0": ""}
    unprivileged |= dict.fromkeys(("MIG-bbbb-1-0", "MIG-GPU-aaaa-1/13/0", "nvidia0/gi13"), "13")
    assert (node.names()[1], node.errors) == (unprivileged, "")
    for failure in ({"queries": 15}, {"status": 15}):
        gpus.set(1, **failure)
        assert node.names()[1] == unprivileged


@pytest.mark.parametrize("knob", [{"status": 999}, {"queries": 999}, {"gone": 1}])
def test_a_gpu_that_stays_silent_beside_others_is_lost(gpus, node, knob):
    node.read()
    for silent_readings in (1, 2):
        gpus.set(0, **knob)
        assert node.read(silent_readings) == set()
        assert node.errors
        gpus.set(0, **dict.fromkeys(knob, 0))
        assert (node.read(), node.errors) == (set(), "")
    gpus.set(0, **knob)
    assert (node.read(3), node.errors) == ({("0", "gpu-lost")}, "")
    gpus.set(0, **dict.fromkeys(knob, 0))
    assert node.read() == set()


def test_unknown_errors_of_all_gpus_or_of_one_query_lose_none(gpus, node):
    node.read()
    gpus.set(0, rows=999, slowdown=0x8, action=1)
    assert (node.read(3), node.errors) == ({("0", "154")}, "GPU 0: Unknown Error")
    for gpu in (0, 1):
        gpus.set(gpu, status=999)
    assert node.read(3) == {("0", "154")}


@pytest.mark.parametrize(("status", "faults"), [(15, {("1", "gpu-lost")}), (999, set())])
def test_a_gpu_that_has_never_answered(gpus, node, status, faults):
    gpus.set(1, status=status)
    assert node.read(4) == faults
    assert bool(node.errors) != bool(faults)


def test_a_gpu_that_answers_has_started_after_all(gpus, node):
    node.read()
    failed = [kernel_log.init_failed(bus) for bus in ("0000:40:00", "0000:41:00")]
    node.tracker.take("kernel-log", Reading(events=failed), 0)
    gpus.set(1, status=999)
    assert node.read() == {("1", "gpu-init-failed")}


def test_shifted_indexes_blame_no_sound_gpu(gpus, node):
    gpus.set(0, gpus=4)
    node.read()
    gpus.set(0, gone=1)
    gpus.set(2, status=15)
    assert node.read(3) == {("0", "gpu-lost"), ("2", "gpu-lost")}


def test_a_hanging_gpu_hides_no_other(gpus, node, monkeypatch):
    gpus.set(0, pending=1)
    node.read()
    node.probe.timeout = 3
    gpus.set(0, hang=1)
    gpus.set(1, failed=1)
    both = {("0", "gpu-remap-pending"), ("1", "gpu-remap-failed")}
    with monkeypatch.context() as unkillable:
        unkillable.setattr(_session.Session, "is_alive", True)
        assert (node.read(), node.errors) == (both, "GPU 0: no answer")
        gpus.set(0, hang=0, pending=0)
        assert node.read() == both  # it is not asked again
    assert (node.read(), node.errors) == ({("1", "gpu-remap-failed")}, "")


def test_links_of_a_sleeping_gpu_are_not_judged(gpus, node):
    node.probe.period = 1e-9
    node.read()
    gpus.set(0, persistent=0, links=0)
    assert node.read() == set()
    gpus.set(0, busy=90)
    assert node.read() == {("0", "gpu-nvlink-down")}


@pytest.mark.parametrize(("took", "period"), [(0.2, 5), (3, 30), (25, 120)])
def test_a_slow_reading_is_followed_by_a_rest(node, monkeypatch, took, period):
    clock = type("Clock", (), {"monotonic": itertools.count(0, took).__next__})
    monkeypatch.setattr(nvml, "time", clock)
    node.read()
    assert node.probe.period == period


@pytest.mark.parametrize(
    "folder", ["lib", "usr/lib64", "run/nvidia/driver/usr/lib/x86_64-linux-gnu"]
)
def test_a_driver_upgrade(gpus, node, folder):
    gpus.set(0, pending=1)
    before = node.read()
    assert not is_open(gpus)
    opened = (gpus.root / "knobs/open.0").read_text()
    shutil.rmtree(gpus.root / "proc/driver/nvidia")
    with pytest.raises(ProbeError, match="not loaded"):
        node.read()
    assert (gpus.root / "knobs/open.0").read_text() == opened

    gpus.write("proc/driver/nvidia/version", "")
    gpus.set(0, version=2, gpus=0)
    with pytest.raises(ProbeError, match="version mismatch"):
        node.read()
    new = gpus.write(f"{folder}/libnvidia-ml.so.1", "")
    build_driver("nvml", new, "-DVERSION=2", f"-Wl,-soname,{new.name}")
    with pytest.raises(ProbeError, match="lists no GPU"):
        node.read()
    gpus.set(0, gpus=2)
    assert (node.read(), node.errors) == (before, "")


async def test_an_absent_driver_loses_no_gpu_and_clears_no_fault(gpus):
    gpus.set(0, pending=1)
    async with gpus.agent("nvml", "kernel-log") as server:
        await server.shows(PENDING)
    gpus.set(0, init=9, pending=0)
    async with gpus.agent("nvml", "kernel-log") as server:
        report = await server.complains("nvml", "Driver Not Loaded")
        assert [fault.code for fault in report.faults] == ["gpu-remap-pending"]
        assert len(report.devices) == 2
        gpus.set(0, init=0)
        await server.shows()


async def test_events_stand_in_for_the_kernel_log(gpus):
    gpus.set(1, mig=4)
    async with gpus.agent("nvml") as server:
        await server.report(lambda report: not report.probe_errors)
        assert is_open(gpus)
        gpus.set(1, instance=9, xid=94)
        gpus.set(0, xid=13)
        xids = [("1", "94", "RestartBusiness"), ("0", "13", "NotHandleFault")]
        report = await server.shows(*xids)
        assert {fault.code: fault.instance for fault in report.faults} == {"94": "9", "13": ""}

        gpus.set(0, pending=1)
        await server.complains("nvml:events", "needs a reset")
        await server.until(lambda: not is_open(gpus))
        gpus.set(0, pending=0)
        await server.report(lambda report: not report.probe_errors)

        pause = gpus.write("run/clusterd-nvml.pause", "")
        for probe in ("nvml", "nvml:events"):
            await server.complains(probe, "paused until")
        assert not is_open(gpus)
        pause.unlink()
        await server.report(lambda report: not report.probe_errors)
        server.process.kill()
        await server.until(lambda: not is_open(gpus))
