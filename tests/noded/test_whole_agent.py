"""The agent as a process, against stand-in drivers, tools and a sysfs tree."""

import asyncio
import json
import os
import struct
import subprocess
import sys

import grpc
import psutil
import pytest

from clusterd.noded.probes import _mounts, mounts
from clusterd.wire import podresources_pb2
from tests.support.agents import append
from tests.support.probe_texts import chip_table

NOTHING, PRE, SEPARATE = "NotHandleFault", "PreSeparateFault", "SeparateFault"
DCMI = "usr/local/dcmi/libdcmi.so"


async def test_dcmi(host, build):
    host.install(build("dcmi"), DCMI)
    host.answer("npu-smi info", "not asked while the library loads")
    host.set(5, health=2, code=0x80C98002)
    kept = ("5", "80C98002", "RestartRequest")
    async with host.agent("dcmi", "npu-smi", "kernel-log", timeouts={"dcmi": 0.05}) as server:
        first = await server.shows(kept)
        assert [(d.id, d.resource) for d in first.devices] == [
            (chip, "huawei.com/Ascend910") for chip in "4567"
        ]
        host.set(4, status=-8012)
        host.set(6, network=3)
        host.set(7, health=3)
        await server.shows(
            kept,
            ("4", "40F84E00", "RestartNPU"),
            ("6", "chip-network-check", NOTHING),
            ("7", "chip-alarm", "SeparateNPU"),
        )
        host.set(4, status=0)
        host.set(5, status=-8006)
        await server.complains("dcmi", "chip 5: dcmi_get_device_health returned -8006")
        host.set(5, health=0, code=0)
        host.set(6, network=0)
        host.set(7, health=0)
        await server.shows(kept)

        host.set(11, card_status=-8006)
        assert len((await server.complains("dcmi", "card 11")).faults) == 1
        host.set(0, cards=1)
        lost = [(chip, "40F84E00", "RestartNPU") for chip in "67"]
        await server.shows(kept, *lost)

        host.set(4, hang=1)
        await server.complains("dcmi", "no answer")
        beats = server.beats
        append(host.root / "dev/kmsg", "watchdog: BUG: soft lockup - CPU#1 stuck for 22s!")
        await server.shows(kept, *lost, ("", "soft-lockup", NOTHING))
        await server.until(lambda: server.beats > beats)
    assert server.process.returncode == 0
    assert not (host.root / "bin/npu-smi.calls").exists()


async def test_dcmi_of_the_950(host, build):
    host.install(build("dcmi"), DCMI)
    host.set(0, v2=1, count=9999)
    host.set(1, health=1, code=0xABC)
    async with host.agent("dcmi") as server:
        report = await server.shows(("1", "00000ABC", NOTHING))
    assert [device.resource for device in report.devices] == ["huawei.com/npu"] * 2
    assert "count of 9999" in dict(report.probe_errors)["dcmi"]


async def test_npu_smi_and_hccn_tool(host):
    def health(card, chip, word, code="NA"):
        text = f"Health Status : {word}\nError Code : {code}\nError Information : NA\n"
        host.answer(f"npu-smi info -t health -i {card} -c {chip}", text)

    host.answer("npu-smi info", chip_table("A3", ["OK", "OK", "Alarm"]))
    health(1, 0, "Alarm", "80C98002")
    health(0, 1, "OK")
    for chip, cabled in enumerate([1, 0, 1]):
        history = f"[devid {chip}]current time : Wed Aug  2 03:36:43 2023\nlink up count : 0\n"
        host.answer(f"hccn_tool -i {chip} -link -g", f"link status: {'UP' if cabled else 'DOWN'}\n")
        host.answer(f"hccn_tool -i {chip} -link_stat -g", history)
        host.answer(f"hccn_tool -i {chip} -net_health -g", "net health status: Success\n")
    quick = [{"codes": ["81078603"], "after": 0.1, "level": "PreSeparateNPU"}]
    faults = [("2", "80C98002", "RestartRequest"), ("0", "81078603", "PreSeparateNPU")]
    async with host.agent("npu-smi", "hccn-tool", durations=quick, event_hold=600) as server:
        assert (await server.shows(faults[0])).probe_errors == ()
        blip = "[devid 2]current time : Wed Aug  2 03:38:00 2023\n" + "".join(
            f"[devid 2] Wed Aug  2 03:37:00 2023 LINK {state}\n" for state in ("UP", "DOWN")
        )
        host.answer("hccn_tool -i 2 -link_stat -g", blip)
        faults.append(("2", "81078603", NOTHING))
        host.answer("hccn_tool -i 0 -link -g", "link status: DOWN\n")
        await server.shows(*faults)

        host.answer("npu-smi info", chip_table("A3", ["OK", "", "Alarm"]))
        assert len((await server.complains("npu-smi", "chip 1 answers")).faults) == 3
        host.answer("npu-smi info -t health -i 0 -c 1", "Invalid card id.\n")
        faults.append(("1", "40F84E00", "RestartNPU"))
        await server.shows(*faults)

        host.answer("npu-smi info", "dcmi module initialize failed\n")
        await server.complains("npu-smi", "unknown output")
        (host.root / "bin/hccn_tool").unlink()
        await server.complains("hccn-tool", "not installed")
        await server.shows(*faults)

    host.write("bin/npu-smi.hang", "")
    async with host.agent("npu-smi", "hccn-tool", timeouts={"npu-smi": 0.3}) as server:
        assert all(len(report.faults) == 4 for report in server.reports)
        await server.complains("npu-smi", "did not finish within 0.3 s")
        tools, agent = [], psutil.Process(server.process.pid)
        await server.until(lambda: tools.extend(agent.children()) or tools)
    await server.until(lambda: not any(map(is_alive, tools)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_nvml(host, build):
    host.install(build("nvml"), "lib/libnvidia-ml.so.1")
    quick = [{"codes": ["gpu-slowdown"], "after": 0.1}]
    async with host.agent("nvml", "kernel-log", durations=quick) as server:
        first = await server.shows()
        assert [(d.id, d.model, d.bus) for d in first.devices] == [
            ("0", "H100", "0000:40:00"),
            ("1", "H100", "0000:41:00"),
        ]
        assert first.probe_errors == ()
        host.set(0, pending=1, failed=1, ecc=8, slowdown=0x44, width=8, links=0x5)
        worn = [
            ("0", "gpu-remap-pending", "PreSeparateNPU"),
            ("0", "gpu-remap-failed", "SeparateNPU"),
            ("0", "gpu-ecc-uncorrected", "RestartBusiness"),
            ("0", "gpu-slowdown", "SubHealthFault"),
            ("0", "gpu-pcie-narrowed", "SubHealthFault"),
            ("0", "gpu-nvlink-down", "SubHealthFault"),
        ]
        host.set(1, action=1)
        append(host.root / "dev/kmsg", "NVRM: Xid (PCI:0000:41:00): 48, DBE")
        await server.shows(*worn, *(("1", xid, "RestartNPU") for xid in ("48", "154")))
        host.set(1, action=0)
        await server.shows(*worn)
        host.set(0, status=4)
        await server.complains("nvml", "GPU 0")
        host.set(1, status=15)
        await server.shows(*worn, ("1", "gpu-lost", "SeparateNPU"))


async def test_the_kubelet_says_who_holds_what(host, build):
    host.install(build("nvml"), "lib/libnvidia-ml.so.1")
    host.install(build("dcmi"), DCMI)
    held = {
        "gpu": ("nvidia.com/gpu", ["GPU-aaaa-1::3", "MIG-bbbb"]),
        "npu": ("huawei.com/Ascend910", ["Ascend910-6", "Ascend910-2c-100-4"]),
        "nic": ("rdma/hca", ["0"]),
    }

    async def list_pods(request, context):
        pods = [
            {
                "namespace": "ml",
                "name": pod,
                "containers": [{}, {"devices": [{"resource_name": resource, "device_ids": ids}]}],
            }
            for pod, (resource, ids) in held.items()
        ]
        return podresources_pb2.ListPodResourcesResponse(pod_resources=pods).SerializeToString()

    kubelet = grpc.aio.server()
    methods = {"List": grpc.unary_unary_rpc_method_handler(list_pods)}
    kubelet.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
    )
    kubelet.add_insecure_port(f"unix:{host.root}/k.sock")
    await kubelet.start()
    host.flags += ["--kubelet-socket", host.root / "k.sock"]
    try:
        async with host.agent("kubelet", "nvml", "dcmi") as server:
            both = (("ml", "gpu", ("0", "1")), ("ml", "npu", ("4", "6")))
            await server.report(lambda report: report.holders == both)
            del held["gpu"]
            await server.report(lambda report: report.holders == both[1:])
            await kubelet.stop(None)
            assert (await server.complains("kubelet", "UNAVAILABLE")).holders == both[1:]
    finally:
        await kubelet.stop(None)


async def test_sysfs(host):
    def port(adapter, **files):
        for name, value in files.items():
            name = name if name in ("state", "rate") else f"counters/{name}"
            host.write(f"sys/class/infiniband/{adapter}/ports/1/{name}", f"{value}\n")

    for adapter in ("a", "b", "c"):
        port(adapter, state="4: ACTIVE", rate="400 Gb/sec (4X NDR)", link_downed=9, symbol_error=4)
    port("unused", state="1: DOWN", rate="10 Gb/sec (4X SDR)", link_downed="N/A (no PMA)")
    port("needed", state="1: DOWN")
    edac = "sys/devices/system/edac/mc/mc0"
    for name in ("ce_count", "ue_count", "dimm0/dimm_ce_count"):
        host.write(f"{edac}/{name}", "500\n")
    site = {
        "required_ports": ["needed:1"],
        "durations": [{"codes": ["port-down"], "after": 0.1, "level": PRE}],
    }
    async with host.agent("infiniband", "edac", **site) as server:
        assert (await server.shows(("needed", "port-down", PRE))).probe_errors == ()
        port("needed", state="4: ACTIVE")
        port("a", state="1: DOWN", link_downed=0)
        port("b", rate="200 Gb/sec (2X NDR)", symbol_error=5)
        port("c", link_downed=12)
        host.write(f"{edac}/ce_count", "700\n")
        ports = [("a", "port-down", PRE), ("b", "port-slow", PRE), ("c", "link-dropped", PRE)]
        ports += [("b", "port-errors", NOTHING)]
        await server.shows(*ports, ("", "memory-corrected", NOTHING))
        host.write(f"{edac}/dimm0/dimm_ce_count", "600\n")
        port("a", state="junk")
        await server.complains("infiniband", "a: unknown state")
        await server.shows(*ports, ("", "memory-corrected", PRE))


async def test_bmc(host):
    def page(index, total, code):
        reply = b"\xdb\x07\x00" + struct.pack("<HBxI4xBBB4x", total, 1, code, 2, 1, index)
        request = f"0x30 0x94 0xdb 0x07 0x00 0x40 0x00 {index:#04x} 0x00 0x0e 0xff"
        host.answer(f"ipmitool raw {request}", f" {reply[:16].hex(' ')}\n {reply[16:].hex(' ')}\n")

    old = "   1 | 01/02/2025 | 03:04:05 | Processor #0x40 | IERR | Asserted\n"
    new = "   1 | 02/02/2025 | 03:04:05 | Drive Slot 3 | Drive Fault | Asserted\n"
    host.answer("ipmitool sel elist", old)
    host.answer("ipmitool mc info", "Manufacturer ID : 674\n")
    async with host.agent("ipmi-sel", "huawei-bmc") as server:
        assert (await server.shows()).probe_errors == ()
        host.answer("ipmitool sel elist", new)
        await server.shows(("", "drive-failed", PRE))
    assert "raw" not in (host.root / "bin/ipmitool.calls").read_text()

    host.answer("ipmitool sel elist", old + new)
    host.answer("ipmitool mc info", "Manufacturer ID : 2011\n")
    page(0, 2, 0x01000017)
    page(1, 2, 0x2C000031)
    async with host.agent("ipmi-sel", "huawei-bmc") as server:
        staying = [("", "drive-failed", PRE), ("0", "01000017", PRE)]
        await server.shows(*staying, ("1", "2C000031", SEPARATE))
        page(0, 1, 0x01000017)
        await server.shows(*staying)
    host.write("proc/sys/kernel/random/boot_id", "boot-2")
    async with host.agent("ipmi-sel", "huawei-bmc") as server:
        await server.shows(staying[1])


async def test_a_check_inherits_the_agents_variables_but_not_its_token(host):
    host.env |= {"CLUSTERD_TOKEN": "secret", "SITE": "east"}
    check = {"name": "a", "command": ["/bin/sh", "-c", 'echo "$SITE$CLUSTERD_TOKEN"; exit 2']}
    async with host.agent("checks", checks=[check]) as server:
        report = await server.report(lambda report: report.faults)
    assert report.faults[0].message == "east"


async def test_mounts_storage_and_checks(host):
    table = "1 0 259:1 / / ro - squashfs /dev/loop0 ro\n2 1 253:0 / /my\\040data rw shared:1 - "
    host.write("proc/1/mountinfo", table + "ext4 /dev/mapper/data rw,errors=remount-ro\n")
    host.write("my data/file", "")
    host.write("sys/dev/block/.keep", "")
    (host.root / "sys/dev/block/253:0").symlink_to("../../devices/virtual/block/dm-0")
    status = "user/mind-cluster/dtfsstatus/dtfs_status_check"
    host.write(status, "[instidx=0]\nDTFS_PROCESS_ERROR: -1\nDTFS_LINK_ERROR: 0\n")
    host.write("verdict", "2")
    script = f"read v < {host.root}/verdict; echo 'GPFS is down | t=1'; exit $v"
    site = {
        "mounts": ["/", "/my data"],
        "levels": {"mount-nearly-full": NOTHING},  # the disk under this test may be
        "checks": [{"name": "fs", "command": ["/bin/sh", "-c", script], "critical": SEPARATE}],
    }

    def serious(report):
        return {(f.unit, f.code) for f in report.faults if f.level != NOTHING}

    async with host.agent("mounts", "storage", "checks", "kernel-log", **site) as server:
        kept = {("DTFS", "110001022"), ("fs", "check-critical")}
        report = await server.report(lambda report: serious(report) == kept)
        assert (report.faults[0].level, report.faults[0].message) == (SEPARATE, "GPFS is down")
        host.write("verdict", "3")
        host.write(status, "[instidx=0]\n")
        await server.complains("checks:fs", "exit status 3")
        await server.complains("storage", "no known value")
        host.write("proc/1/mountinfo", table + "ext4 /dev/mapper/data ro,errors=remount-ro\n")
        lines = (f"EXT4-fs ({disk}): Remounting filesystem read-only" for disk in ("sdz1", "dm-0"))
        append(host.root / "dev/kmsg", *lines)
        kept |= {("/my data", "mount-read-only"), ("dm-0", "mount-read-only")}
        await server.report(lambda report: serious(report) == kept)

    command = [sys.executable, "-m", "clusterd", "probe", "--json", *map(str, host.flags)]
    ran = await asyncio.to_thread(subprocess.run, command, env=host.env, capture_output=True)
    printed = json.loads(ran.stdout)
    assert ran.returncode == 1
    assert {"Disk dm-0", "Disk sdz1", "Check fs"} <= {f["subject"] for f in printed["faults"]}
    states = {status["probe"]: status["state"] for status in printed["probes"]}
    assert [states[name] for name in ("mounts:/", "storage", "nvml")] == ["ok", "error", "absent"]


@pytest.mark.parametrize(
    ("blocks", "inodes", "codes"),
    [
        ((100, 5), (100, 50), []),
        ((100, 4), (0, 0), ["mount-nearly-full"]),
        ((100, 50), (100, 0), ["mount-full"]),
        ((0, 0), (0, 0), []),
    ],
)
def test_room_on_a_mount(blocks, inodes, codes):
    usage = os.statvfs_result((1, 1, blocks[0], 0, blocks[1], inodes[0], 0, inodes[1], 0, 255))
    mount = _mounts.Mount("/", "8:1", "/dev/sda1", writable=True, forced_read_only=False)
    assert [fault.code for fault in mounts.evaluate("/", mount, usage, {})] == codes


async def test_a_flood_hides_no_fault(host):
    async with host.agent("kernel-log") as server:
        noise = ["eth0: link becomes ready", "NVRM: Xid (PCI:0000:01:00): 13, Graphics Exception"]
        append(host.root / "dev/kmsg", *noise * 10_000, "x" * 600_000)
        append(host.root / "dev/kmsg", "NVRM: Xid (PCI:0000:02:00): 79, gone")
        await server.shows(("0000:01:00", "13", NOTHING), ("0000:02:00", "79", "SeparateNPU"))
        assert len(server.reports) <= 3
