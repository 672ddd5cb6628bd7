"""What a node had before it rebooted is expected afterwards."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Device, Fault, Health, Level, Part, Report
from clusterd.core.model.nodes import NodePhase
from tests.support.story import Story

BUSES = [f"0000:{bus}:00" for bus in range(10, 18)]
OFF_THE_BUS = Fault("79", Level.SEPARATE, unit="3", since=1)
PORTS = ((Part.HOST, "mlx5_0"), (Part.HOST, "mlx5_1"))


def but(*gone):
    return [bus for index, bus in enumerate(BUSES) if index not in gone]


def report(story, boot, buses=BUSES, faults=(), ports=PORTS, **fields):
    """As NVML does, this numbers the GPUs that are left from 0."""
    devices = tuple(Device(str(n), bus=bus, resource="gpu") for n, bus in enumerate(buses))
    found = Report(tuple(faults), devices, boot=boot, ports=ports, **fields)
    story.post(events.AgentReported("node-0", found))


def faults(story):
    return {(f.fault.code, f.fault.unit) for f in story.view("node-0").findings}


def asks(story):
    return " ".join(incident.needs_person for incident in story.incidents)


@pytest.fixture
def story():
    story = Story(rescheduling=Rescheduling.ON, heartbeat_loss=10**6)
    story.node("node-0")
    report(story, "first")
    return story


@pytest.mark.parametrize("restarts", [False, True])
def test_a_reboot_does_not_heal_a_gpu_that_fell_off_the_bus(story, restarts):
    report(story, "first", faults=[OFF_THE_BUS])
    if restarts:
        story.restart()
    report(story, "second", [])
    assert not asks(story)
    report(story, "second", but(3))
    assert story.view("node-0").health is Health.FAULTY
    assert faults(story) == {("device-missing", BUSES[3])}
    story.wait(86400)
    report(story, "third", but(3))
    story.wait(60)
    assert story.view("node-0").lifecycle.phase is NodePhase.ISOLATED
    assert "clusterd release node-0" in asks(story)
    assert not any("healed" in str(line) for line in story.journal)


def test_a_reboot_that_brings_the_gpu_back_heals_the_node(story):
    report(story, "first", faults=[OFF_THE_BUS])
    report(story, "second", [], ports=())
    story.wait(300)
    report(story, "second")
    assert story.view("node-0").lifecycle.phase is NodePhase.PROBATION
    assert (faults(story), asks(story).strip()) == (set(), "")


def test_a_planned_reboot_with_a_slow_driver_is_no_fault(story):
    report(story, "second", [], ports=())
    story.wait(400)
    assert story.view("node-0").health is Health.UNKNOWN
    for count in range(1, 9):
        report(story, "second", BUSES[:count], ports=())
        story.wait(5)
    story.wait(100)
    report(story, "second")
    story.wait(3600)
    assert (story.view("node-0").health, story.incidents) == (Health.HEALTHY, [])


def test_a_driver_that_never_loads_closes_the_node_and_evicts_nobody(story):
    job = story.job(pods=1)
    report(story, "second", [])
    story.wait(599)
    assert story.view("node-0").takes_pods
    story.wait(2)
    assert faults(story) == {("driver-missing", "")}
    assert story.view("node-0").closed
    assert "none of its 8 devices" in asks(story)
    assert not job.deleted()


@pytest.mark.parametrize("port", [(Part.HOST, "mlx5_1"), (Part.NETWORK, "2")])
def test_a_port_that_stays_down_is_a_fault(story, port):
    report(story, "first", ports=(PORTS[0], port))
    report(story, "second", ports=PORTS[:1])
    story.wait(601)
    assert faults(story) == {("port-missing", port[1])}
    assert story.view("node-0").closed
    report(story, "second", ports=(PORTS[0], port))
    assert not faults(story)


def test_a_release_accepts_the_new_inventory_for_good(story):
    report(story, "second", but(3), ports=PORTS[:1])
    story.wait(601)
    story.post(events.Release("ops", "", "node-0", BUSES[3]))
    assert faults(story) == {("port-missing", "mlx5_1")}
    story.post(events.Release("ops", "", "node-0"))
    report(story, "third", but(3), ports=PORTS[:1])
    story.wait(3600)
    assert story.view("node-0").health is Health.HEALTHY
    assert story.view("node-0").takes_pods


def test_a_release_for_a_time_accepts_nothing(story):
    report(story, "second", but(3))
    story.wait(61)
    story.post(events.Release("ops", "", "node-0", seconds=100))
    assert story.view("node-0").takes_pods
    story.wait(101)
    assert story.view("node-0").closed


def test_hardware_under_a_new_address_or_name_replaces_the_old(story):
    report(story, "second", [*but(3), "0000:99:00"], ports=(PORTS[0], (Part.HOST, "ibp5s0")))
    story.wait(3600)
    assert story.view("node-0").health is Health.HEALTHY


def test_a_probe_that_cannot_look_forgets_nothing(story):
    report(story, "first", [], ports=(), probe_errors=(("nvml", "no answer"),))
    report(story, "second", but(3))
    story.wait(61)
    assert faults(story) == {("device-missing", BUSES[3])}


def test_a_pod_that_started_without_the_gpu_runs_on(story):
    report(story, "second", but(7))
    job = story.job(pods=1)
    job.update(0, devices=(), devices_unnamed=True, resource="gpu")
    story.wait(3600)
    assert faults(story) == {("device-missing", "7")}
    assert not job.deleted()


def test_a_hold_stays_on_its_gpu_when_the_indexes_shift(story):
    for device in ("3", "5"):
        story.post(events.Isolate("ops", "", "node-0", device))
    report(story, "second", but(3))
    assert [hold.device for hold in story.view("node-0").holds] == [BUSES[3], "4"]
    report(story, "third")
    assert [hold.device for hold in story.view("node-0").holds] == ["3", "5"]


@pytest.mark.parametrize(("machine", "missed"), [("a", True), ("b", False)])
def test_a_node_that_is_deleted_and_returns(story, machine, missed):
    story.node("node-0", machine="a")
    report(story, "first", faults=[OFF_THE_BUS])
    story.post(events.NodeGone("node-0"))
    story.wait(3600)
    story.node("node-0", machine=machine)
    report(story, "second", but(3))
    story.wait(61)
    assert bool(faults(story)) is missed


@pytest.mark.parametrize("offers_devices", [False, True])
def test_an_agent_that_cannot_start_without_the_driver(offers_devices):
    story = Story(rescheduling=Rescheduling.ON)
    story.node("node-0", boot="first")
    report(story, "first")
    story.node("node-0", boot="second", offers_devices=offers_devices)
    story.wait(601)
    assert bool(story.view("node-0").closed) is not offers_devices
    assert ("nor has its agent" in asks(story)) is not offers_devices
    assert story.view("node-0").health is Health.UNKNOWN
    report(story, "second")
    assert not faults(story)


def test_an_agent_that_is_blind_to_working_devices_closes_nothing(story):
    story.node("node-0", boot="second", offers_devices=True)
    report(story, "second", [])
    story.wait(3600)
    view = story.view("node-0")
    assert (view.health, view.takes_pods) == (Health.UNKNOWN, True)


def test_a_platform_that_lags_behind_the_agent_is_no_second_reboot(story):
    story.node("node-0", boot="first")
    report(story, "second")
    story.node("node-0", boot="first", ready=False)
    story.node("node-0", boot="second")
    story.wait(3600)
    assert sum("rebooted" in str(line) for line in story.journal) == 1
    assert not faults(story)
