"""The ports that an agent lists in its inventory, and adapters that move into pods."""

import os
import shutil

import pytest

from clusterd.core.model.faults import Part
from clusterd.noded.probes import infiniband
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine

ADDRESS = "0000:5e:00.0"


def adapter(host, name, state):
    host.write(f"sys/class/infiniband/{name}/ports/1/state", state)
    return host.root / "sys/class/infiniband" / name


async def test_it_reports_its_boot_and_the_ports_that_have_worked(host):
    adapter(host, "used", "4: ACTIVE")
    adapter(host, "spare", "1: DOWN")
    async with host.agent("infiniband") as server:
        adapter(host, "used", "1: DOWN")
        report = await server.report(lambda report: report.faults)
        assert (report.boot, report.ports) == ("boot-1", ((Part.HOST, "used"),))
    host.write("proc/sys/kernel/random/boot_id", "boot-2")
    async with host.agent("infiniband") as server:
        assert (server.reports[-1].boot, server.reports[-1].ports) == ("boot-2", ())


@pytest.mark.parametrize(
    ("shared", "left", "is_down"),
    [("N", "driver", False), ("N", "vendor", True), ("N", "", True), ("Y", "driver", True)],
)
def test_an_adapter_that_leaves_the_hosts_namespace(host, shared, left, is_down):
    host.write("sys/module/ib_core/parameters/netns_mode", shared)
    function = host.write(f"sys/bus/pci/devices/{ADDRESS}/vendor", "0x15b3").parent
    folder = adapter(host, "mlx5_0", "4: ACTIVE")
    (folder / "device").symlink_to(function)
    probe, state = infiniband.Ports(Machine(Config(), host.root)), {}
    assert not probe.read(state).conditions
    shutil.rmtree(folder)
    shutil.rmtree(function)
    if left:
        host.write(f"sys/bus/pci/devices/{ADDRESS}/{left}", "")
    reading = probe.read(state)
    assert [fault.code for fault in reading.conditions] == ["port-down"] * is_down
    assert (reading.errors, reading.ports) == ([], [(Part.HOST, "mlx5_0")])


def test_an_adapter_that_hangs_hides_no_other_ports_fault(host, monkeypatch):
    monkeypatch.setattr(infiniband, "QUERY_LIMIT", 1)
    blocked = adapter(host, "a", "4: ACTIVE") / "ports/1/rate"
    os.mkfifo(blocked)
    adapter(host, "b", "1: DOWN")
    reading = infiniband.Ports(Machine(Config(required_ports=("b",)), host.root)).read({})
    blocked.write_text("")
    assert [fault.unit for fault in reading.conditions] == ["b"]
    assert reading.errors == ["a: no answer within 1 s"]
