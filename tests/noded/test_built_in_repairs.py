"""The built-in reset and reboot, on a made-up host whose `nsenter` only notes what it is asked."""

from contextlib import asynccontextmanager

import grpc
import pytest

from clusterd.core.model.faults import Device
from clusterd.noded.repair.orders import CUT_OFF
from clusterd.probing.commands import Commands, RepairError
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine
from clusterd.vendors.amd import reset as amd
from clusterd.wire import podresources_pb2
from tests.support.agents import append, is_open

# It never runs its arguments.
NSENTER = """#!/bin/sh
PATH=/usr/bin:/bin
cd "$(dirname "$0")/.."
[ "$1 $2" = "--mount=$PWD/proc/1/ns/mnt --" ] || exit 99
shift 2
echo "$*" >> calls
case "$*" in
*query-gpu*GPU-aaaa-0) echo Enabled;;
*query-gpu*) echo Disabled;;
*"-pm 1"*) [ ! -e stuck-off ] || exit 4;;
*reset*)
    while [ -e hold ]; do sleep 0.02; done
    [ ! -e reset.sh ] || . ./reset.sh;;
esac
"""
BUILT_IN = {"reset": "built-in", "reboot": "built-in"}
QUERY = "nvidia-smi --query-gpu=persistence_mode --format=csv,noheader -i GPU-aaaa-"
OFF, ON = (f"nvidia-smi -pm {mode} -i GPU-aaaa-0" for mode in (0, 1))
RESET = "nvidia-smi --gpu-reset -i GPU-aaaa-0"


def calls(host):
    path = host.root / "calls"
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture(scope="module")
def library(build):
    return build("nvml")


@pytest.fixture
def machine(host):
    host.write("bin/nsenter", NSENTER).chmod(0o755)
    yield host
    (host.root / "hold").unlink(missing_ok=True)


@pytest.fixture
def gpus(machine, library):
    machine.install(library, "lib/libnvidia-ml.so.1")
    machine.write("proc/driver/nvidia/version", "")
    machine.write("knobs/open.0", "")
    return machine


async def test_a_reset_is_followed_by_a_reading_that_waits_for_no_period(gpus):
    gpus.set(0, pending=1)
    gpus.set(1, inforom=14)
    gpus.write("reset.sh", "rm knobs/pending.0")
    async with gpus.agent("nvml", "kernel-log", repair=BUILT_IN, periods={"nvml": 600}) as server:
        before = await server.shows(("0", "gpu-remap-pending", "PreSeparateNPU"))
        assert ([d.serial for d in before.devices], before.probe_errors) == (["16500", ""], ())
        error, report = await server.carry_out("a", "reset", "0", "1")
        assert (error, report.faults, report.probe_errors) == ("", (), ())
        assert (await server.carry_out("b", "reboot"))[0] == ""
    both = f"{RESET},GPU-aaaa-1"
    assert calls(gpus) == [f"{QUERY}0", OFF, f"{QUERY}1", both, ON, "systemctl reboot"]


async def test_nvml_is_closed_during_a_reset_and_opened_again(gpus):
    opened = gpus.root / "knobs/open.0"
    gpus.write("hold", "")
    async with gpus.agent("nvml", repair=BUILT_IN) as server:  # so it listens for events
        await server.until(lambda: is_open(gpus))
        server.order("a", "reset", "0")
        await server.until(lambda: RESET in calls(gpus))
        times, beats = opened.stat().st_size, server.beats
        server.ask(1)
        await server.until(lambda: server.beats > beats + 10)
        assert (is_open(gpus), opened.stat().st_size) == (False, times)
        (gpus.root / "hold").unlink()
        error, report = await server.result("a")
        assert (error, report.probe_errors, is_open(gpus)) == ("", (), True)


async def test_the_kernel_log_is_read_during_a_reset(gpus):
    gpus.write("hold", "")
    async with gpus.agent("nvml", "kernel-log", repair=BUILT_IN) as server:
        server.order("a", "reset", "0")
        await server.until(lambda: RESET in calls(gpus))
        append(gpus.root / "dev/kmsg", "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus")
        await server.shows(("1", "79", "SeparateNPU"))
    assert calls(gpus)[-1] == ON  # although the agent was stopped meanwhile


async def test_persistence_is_restored_after_a_refusal(gpus):
    gpus.write("reset.sh", "echo In use by another client; exit 255")
    gpus.write("run/nvidia/driver/usr/bin/nvidia-smi", "")
    async with gpus.agent("nvml", repair=BUILT_IN) as server:
        error, _ = await server.carry_out("a", "reset", "0")
    assert error == "nvidia-smi exited with 255: In use by another client"
    assert calls(gpus)[1:] == [f"chroot /run/nvidia/driver {call}" for call in (OFF, RESET, ON)]


async def test_persistence_is_restored_after_a_crash(gpus):
    gpus.write("hold", "")
    async with gpus.agent("nvml", repair=BUILT_IN) as server:
        server.order("a", "reset", "0")
        await server.until(lambda: RESET in calls(gpus))
        server.process.kill()
    (gpus.root / "hold").unlink()
    for _ in range(2):
        async with gpus.agent("nvml", repair=BUILT_IN) as server:
            assert (await server.result("a"))[0] == CUT_OFF
    assert calls(gpus) == [f"{QUERY}0", OFF, RESET, ON]


async def test_a_reset_that_leaves_persistence_off_has_failed(gpus):
    gpus.write("stuck-off", "")
    async with gpus.agent("nvml", repair=BUILT_IN) as server:
        assert "GPU-aaaa-0 are not restored" in (await server.carry_out("a", "reset", "0"))[0]


@asynccontextmanager
async def kubelet(host, held):
    async def list_pods(request, context):
        devices = [{"resource_name": "nvidia.com/gpu", "device_ids": held}]
        pods = [{"namespace": "ml", "name": "train", "containers": [{"devices": devices}]}]
        return podresources_pb2.ListPodResourcesResponse(pod_resources=pods).SerializeToString()

    server = grpc.aio.server()
    methods = {"List": grpc.unary_unary_rpc_method_handler(list_pods)}
    handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server.add_generic_rpc_handlers([handler])
    server.add_insecure_port(f"unix:{host.root}/k.sock")
    await server.start()
    host.flags += ["--kubelet-socket", host.root / "k.sock"]
    try:
        yield server
    finally:
        await server.stop(None)


async def test_no_device_is_reset_under_a_pod(gpus):
    held = ["GPU-aaaa-1"]
    site = {"repair": BUILT_IN, "periods": {"kubelet": 600, "nvml": 600}}
    async with kubelet(gpus, held) as pods, gpus.agent("nvml", "kubelet", **site) as server:
        held[:] = ["GPU-aaaa-0::2"]  # which the agent's last reading does not show
        error, _ = await server.carry_out("a", "reset", "0")
        assert (error, calls(gpus)) == ("the device is still held by pod ml/train", [])
        assert (await server.carry_out("b", "reset", "1"))[0] == ""
        await pods.stop(None)
        assert "cannot tell whether a pod holds" in (await server.carry_out("c", "reset", "1"))[0]
    assert calls(gpus) == [f"{QUERY}1", "nvidia-smi --gpu-reset -i GPU-aaaa-1"]


async def test_ascend_chips_have_no_built_in_reset(machine, build, library):
    machine.install(build("dcmi"), "usr/local/dcmi/libdcmi.so")
    async with machine.agent("dcmi", repair=BUILT_IN) as server:
        assert server.reports[-1].steps == {"reboot", "check"}
        assert "permits no reset" in (await server.carry_out("a", "reset", "4"))[0]
    machine.install(library, "lib/libnvidia-ml.so.1")
    async with machine.agent("dcmi", "nvml", repair=BUILT_IN) as server:
        assert "no built-in reset for huawei" in (await server.carry_out("b", "reset", "0", "4"))[0]
    assert calls(machine) == []


async def test_amd_smi_exits_0_when_it_fails(machine, monkeypatch):
    monkeypatch.setenv("PATH", machine.env["PATH"])
    commands = Commands(Machine(Config(), machine.root), 60)
    devices = [Device("1", bus="0000:c1:00")]
    machine.write("reset.sh", "echo GPU_RESET: Failed to reset GPU")
    with pytest.raises(RepairError, match="amd-smi did not reset GPU 1: GPU_RESET: Failed"):
        await amd.reset(commands, devices, None)
    machine.write("reset.sh", "echo GPU_RESET: Successfully reset GPU")
    machine.write("opt/rocm/bin/amd-smi", "")
    await amd.reset(commands, devices, None)
    command = "amd-smi reset --gpureset --gpu 0000:c1:00.0"
    assert calls(machine) == [command, f"/opt/rocm/bin/{command}"]
