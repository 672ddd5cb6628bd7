"""Nodes under repair, for a `Story`. Executors do nothing until the test says so."""

from itertools import count

from clusterd import codes
from clusterd.core.model import effects, events
from clusterd.core.model.config import Limits, NodeCount, RepairMode, Repairs, Rescheduling
from clusterd.core.model.faults import Device, Fault, Level, Report
from clusterd.core.model.repairs import Executor, Step
from tests.support.story import Story

EVERY_STEP = frozenset({Step.RESET, Step.REBOOT, Step.CHECK})
NEEDS_RESET = Fault("48", Level.RESTART, unit="0")
OFF_THE_BUS = Fault("79", Level.SEPARATE, unit="0")
_boots = count(1)


def repairing(mode=RepairMode.ON, at_once=1, executors=None, **settings):
    executors = {Step.POWER_CYCLE: Executor.REDFISH} if executors is None else executors
    settings = {"rescheduling": Rescheduling.ON, "limits": Limits(NodeCount(100))} | settings
    settings.setdefault("heartbeat_loss", 10**9)
    repairs = Repairs(mode, NodeCount(at_once), codes.first_steps(), executors)
    return Story(repairs=repairs, **settings)


class Machine:
    """A node with eight GPUs, and its agent."""

    def __init__(self, story, name="node-0", steps=EVERY_STEP, **facts):
        self.story, self.name, self.steps = story, name, steps
        self.boot, self.gpus, self.faults, self.errors = f"boot-{next(_boots)}", 8, (), ()
        story.node(name, **facts)
        self.report()

    def report(self):
        devices = tuple(
            Device(str(n), bus=f"0000:1{n}:00", serial=f"GPU-{n}") for n in range(self.gpus)
        )
        fields = {"probe_errors": self.errors, "boot": self.boot, "steps": self.steps}
        self.story.post(events.AgentReported(self.name, Report(self.faults, devices, **fields)))

    def fail(self, *faults):
        self.faults = faults
        self.report()

    def reboot(self, gpus=8, faults=()):
        self.boot, self.gpus = f"boot-{next(_boots)}", gpus
        self.fail(*faults)

    @property
    def view(self):
        return self.story.view(self.name)

    @property
    def phase(self):
        return self.view.lifecycle.phase

    @property
    def status(self):
        return self.view.repair_status.text

    @property
    def order(self):
        return self.view.repair.order

    @property
    def ordered(self):
        """The step of each order so far, drains aside. A repeat counts once."""
        found = (e.order for e in self.story.all(effects.RepairOrdered) if e.node == self.name)
        return [one.step for one in dict.fromkeys(found) if one.step is not Step.DRAIN]

    def answer(self, step, error="", waits_for=""):
        assert self.order.step == step
        self.story.post(events.RepairAnswered(self.name, self.order.id, error, waits_for))

    def obey(self):
        """Carries out the order that is out, and it works."""
        step = self.order.step
        if step is Step.RESET:
            self.fail()
        self.answer(step)
        if step in (Step.REBOOT, Step.POWER_CYCLE):
            self.reboot()

    def obey_until(self, phase):
        for _ in range(20):
            if self.phase == phase:
                return
            self.obey()
        raise AssertionError(f"it is {self.phase}")
