"""A node that fails again soon after each repair stays out, whoever repaired it."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, RepairMode
from clusterd.core.model.nodes import NodePhase
from tests.support.story_repairs import NEEDS_RESET, OFF_THE_BUS, Machine, repairing

HOUR, DAY = 3600, 86400


def release(machine, **more):
    reply = machine.story.post(events.Release("ann", "", machine.name, **more))
    assert reply.status is events.Status.OK


def repair_by_hand(machine):
    machine.reboot()
    release(machine)
    assert machine.phase is NodePhase.IN_SERVICE


@pytest.fixture
def machine():
    return Machine(repairing(RepairMode.OFF))


def test_releases_reboots_and_restarts_wipe_no_relapse(machine):
    phases, calls = [], []
    for _ in range(6):
        machine.fail(OFF_THE_BUS)
        phases.append(machine.phase)
        calls.append(machine.story.incidents[-1].needs_person)
        repair_by_hand(machine)
        machine.story.restart()
        machine.report()
        machine.story.wait(HOUR)
    assert phases == [NodePhase.ISOLATED] * 4 + [NodePhase.NEEDS_OPERATOR] * 2
    assert "relapsed 4 times" in calls[4]


def test_a_day_in_service_starts_the_count_anew(machine):
    for _ in range(8):
        machine.fail(OFF_THE_BUS)
        assert (machine.phase, machine.view.lifecycle.relapses) == (NodePhase.ISOLATED, 0)
        repair_by_hand(machine)
        machine.story.wait(DAY)


def test_the_end_of_a_hold_neither_wipes_nor_adds_a_relapse(machine):
    for relapses in (0, 1):
        machine.story.post(events.Isolate("ann", "a fan", machine.name))
        release(machine)
        machine.fail(OFF_THE_BUS)
        assert machine.view.lifecycle.relapses == relapses
        repair_by_hand(machine)


def test_a_fault_that_counts_again_after_a_timed_release_is_no_relapse(machine):
    machine.fail(OFF_THE_BUS)
    release(machine, seconds=HOUR)
    machine.story.wait(HOUR)
    assert (machine.phase, machine.view.lifecycle.relapses) == (NodePhase.ISOLATED, 0)


def test_our_repairs_and_a_persons_count_together():
    machine = Machine(repairing(limits=Limits(NodeCount(100), flap_limit=2)))
    machine.fail(NEEDS_RESET)
    machine.obey_until(NodePhase.IN_SERVICE)
    machine.story.post(events.Isolate("ann", "mine", machine.name))
    machine.fail(OFF_THE_BUS)
    repair_by_hand(machine)
    ordered = machine.ordered
    machine.fail(OFF_THE_BUS)
    assert (machine.phase, machine.ordered) == (NodePhase.NEEDS_OPERATOR, ordered)
