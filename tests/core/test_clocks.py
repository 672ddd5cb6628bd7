"""No wait depends on a node's clock, or on the server's being left alone."""

import time

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.faults import Level
from clusterd.core.model.policy import Eviction
from clusterd.engine.clock import Clock
from tests.support.story import Story

DAY = 86400
STEPS = pytest.mark.parametrize("step", [DAY, -DAY, 7, -7])


@pytest.mark.parametrize("skew", [0, -59, -61, -DAY, DAY])
def test_a_fault_is_hidden_for_a_restart_in_place_whatever_the_nodes_clock_says(skew):
    story = Story(rescheduling=Rescheduling.ON)
    job = story.job(strategies="recover-in-place", eviction=Eviction.FORCE).connect()
    story.fault("node-1", "1", Level.RESTART_REQUEST, since=story.now + skew)
    story.wait(59)
    assert job.deleted() == []
    story.wait(2)
    assert job.deleted() == ["train-1"]


@STEPS
def test_the_clock_follows_the_system_only_when_asked_and_then_both_ways(monkeypatch, step):
    clock, true_time = Clock(), time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + step)
    assert clock() == pytest.approx(true_time(), abs=0.9)
    assert clock.follow_system() == pytest.approx(step, abs=0.9)
    monkeypatch.undo()
    assert clock.follow_system() == pytest.approx(-step, abs=0.9)
    assert clock.follow_system() == 0


@STEPS
@pytest.mark.parametrize("restarts", [False, True])
def test_a_hold_keeps_its_length_when_the_clock_is_set(step, restarts):
    story = Story()
    story.node("n")
    story.post(events.Isolate("ops", "repair", "n", seconds=600))
    story.wait(100)
    story.set_clock(step)
    if restarts:
        story.restart()
    story.wait(499)
    assert story.view("n").holds
    story.wait(2)
    assert not story.view("n").holds


@STEPS
def test_a_graceful_deletion_keeps_its_time_and_the_outage_its_length(step):
    story = Story(rescheduling=Rescheduling.ON)
    job = story.job(eviction=Eviction.GRACE)
    story.fault("node-1", "0")
    story.wait(100)
    story.set_clock(step)
    story.wait(799)
    assert not any(write.force for write in job.writes(DeletePod))
    story.wait(2)
    assert job.writes(DeletePod)[-1].force
    job.replace(0, "spare-0")
    job.replace(1, "spare-1")
    assert job.incident.resumed - job.incident.opened == 901


def test_a_clock_that_was_set_back_while_the_server_was_down_stretches_no_wait():
    story = Story()
    story.node("n")
    story.post(events.Isolate("ops", "repair", "n", seconds=600))
    story.restart(downtime=-DAY)
    story.wait(599)
    assert story.view("n").holds
    story.wait(2)
    assert not story.view("n").holds


@STEPS
def test_a_replaced_pod_is_remembered_as_long_when_the_clock_is_set(step):
    story = Story()
    job = story.job()
    job.replace(1)
    roster = story.core.world.rosters[job.spec.id]
    story.set_clock(step)
    story.wait(story.config.waits.original_pod_delay - 1)
    assert roster.predecessors
    story.wait(2)
    assert not roster.predecessors
