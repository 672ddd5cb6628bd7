"""One release, on the server, reaches the agent, and hides no later fault."""

import pytest
from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import FaultsReleased
from clusterd.core.model.faults import Device, Health, Part
from clusterd.noded.rules import Rules
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.config import Config
from clusterd.probing.readings import ProbedDevice, RawFault, Reading
from clusterd.vendors.nvidia.kernel_log import xid
from tests.support.agents import append, listening, noded
from tests.support.story import Story

GPUS = [ProbedDevice(Device(str(n), bus=f"0000:1{n}:00"), f"0000:1{n}:00") for n in range(2)]
XID = xid(GPUS[0].unit, 48, "a double-bit error")
LOST = RawFault("gpu-lost", Part.DEVICE)
SKEW = 5000  # of the node's clock


class Pair:
    """The real core and the real tracker, with the stream between them in our hands."""

    def __init__(self):
        self.story = Story(rescheduling=Rescheduling.ON, heartbeat_loss=10**6)
        self.story.node("node-0")
        self.tracker = FaultTracker(Rules(Config()), SavedState("first"))
        self.is_connected = True
        self.read()

    def read(self, devices=GPUS, **fields):
        self.story.wait(10)
        reading = Reading(devices=devices, if_missing=LOST, **fields)
        self.tracker.take("probe", reading, self.story.now + SKEW)
        self.talk()

    def release(self, seconds=None):
        self.story.wait(10)
        self.story.post(events.Release("ops", "", "node-0", seconds=seconds))
        self.talk()

    def talk(self):
        for _ in range(3):
            for effect in self.story.take(FaultsReleased):
                if self.is_connected:
                    self.tracker.take_releases(effect.faults, self.story.now + SKEW)
            if self.is_connected:
                self.story.post(events.AgentReported("node-0", self.tracker.report()))

    @property
    def health(self):
        return self.story.view("node-0").health


@pytest.fixture
def pair():
    return Pair()


@pytest.mark.parametrize("seconds", [None, 3600])
def test_the_same_xid_counts_again_each_time(pair, seconds):
    for _ in range(6):
        pair.read(events=[XID])
        assert pair.health is Health.FAULTY
        assert pair.story.view("node-0").closed
        pair.read(events=[XID])
        pair.release(seconds)
        pair.read()
        assert pair.health is Health.HEALTHY
        assert bool(pair.tracker.report().faults) is bool(seconds)


def test_a_fault_that_was_released_for_a_time_comes_back(pair):
    pair.read(events=[XID])
    pair.release(100)
    pair.story.wait(100)
    assert pair.health is Health.FAULTY


@pytest.mark.parametrize("recurs", [False, True])
def test_a_release_waits_for_an_agent_that_is_away(pair, recurs):
    pair.read(events=[XID])
    pair.is_connected = False
    pair.release()
    pair.read(events=[XID] * recurs)
    pair.story.restart()
    pair.is_connected = True
    pair.talk()
    assert pair.health is (Health.FAULTY if recurs else Health.HEALTHY)
    assert len(pair.tracker.report().faults) == recurs


def test_a_state_that_lasts_stays_released_until_it_has_ended_and_returned(pair):
    failed = replace(LOST, code="gpu-remap-failed", unit=GPUS[0].unit)
    pair.read(conditions=[failed])
    pair.release()
    pair.read(conditions=[failed])
    assert pair.health is Health.HEALTHY
    pair.read()
    pair.read(conditions=[failed])
    assert pair.health is Health.FAULTY


def test_a_lost_gpu_that_was_released_is_not_missed_after_the_next_reboot(pair):
    pair.read(GPUS[:1], events=[xid(GPUS[1].unit, 79, "off the bus")])
    assert pair.health is Health.FAULTY
    pair.release()
    pair.read(GPUS[:1])
    pair.tracker.state = pair.tracker.state.on_boot("second")
    pair.read(GPUS[:1])
    pair.story.wait(3600)
    assert (pair.health, pair.story.view("node-0").findings) == (Health.HEALTHY, ())


async def test_a_real_agent_hears_the_release(tmp_path):
    log, line = tmp_path / "kern.log", "NVRM: Xid (PCI:0000:10:00): 48, pid=1, name=a, DBE"
    log.touch()
    story = Story(rescheduling=Rescheduling.ON)
    flags = ["--node", "n", "--virtual-devices", 1, "--kernel-log", log, "--state-dir", tmp_path]
    async with listening() as server:
        with noded(*flags, "--server", server.address):
            await server.report()
            for _ in range(2):
                append(log, line)
                story.post(events.AgentReported("n", await server.report(lambda r: r.faults)))
                assert story.view("n").health is Health.FAULTY
                story.post(events.Release("ops", "", "n"))
                server.tell(story.take(FaultsReleased)[-1])
                await server.report(lambda report: not report.faults)
