"""What a decision rests on outlives a restart of the server, and a node's absence."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import RepeatPolicy
from clusterd.core.model.effects import Blame, BlamePod
from clusterd.core.model.faults import Level, Part, Report
from clusterd.core.nodes import absence
from clusterd.mindcluster.code_rules import BUILT_IN
from tests.support.story import Story

RESTARTS = pytest.mark.parametrize("restarts", [False, True])


@pytest.fixture
def story():
    return Story(codes=BUILT_IN)


@RESTARTS
def test_a_strike_that_waits_to_be_counted(story, restarts):
    story.job()
    story.post(events.RepeatPolicySet(RepeatPolicy(3, 1000, None)))
    story.fault("node-1", "0", Level.RESTART_REQUEST)
    received = story.now
    story.wait(10)
    if restarts:
        story.restart()
    story.wait(60)
    assert story.core.world.nodes["node-1"].record.strikes == {"0": {"E1": (received,)}}


@RESTARTS
def test_a_link_that_was_down_before_its_trigger_came(story, restarts):
    job = story.job()
    story.fault("node-1", "0", Level.NOT_HANDLE, "81078603", part=Part.NETWORK)
    story.wait(1)
    story.clear("node-1")
    if restarts:
        story.restart()
    story.fault("node-0", "5", Level.NOT_HANDLE, "8C1F8608")
    assert [(w.pod.name, w.blame) for w in job.writes(BlamePod)] == [("train-1", Blame.SEPARATE)]


@RESTARTS
def test_a_network_fault_that_cleared_unreported(story, restarts):
    story.job(strategies="retry").connect()
    story.fault("node-1", "0", Level.NOT_HANDLE, "8C1F860B")
    story.wait(2)
    story.clear("node-1")
    if restarts:
        story.restart()
    story.wait(59)
    assert story.view("node-1").health == "faulty"


@RESTARTS
def test_the_memory_fault_that_explains_a_bus_error(story, restarts):
    story.job()
    story.fault("node-1", "0", Level.RESTART_BUSINESS, "80E01801")
    story.clear("node-1")
    if restarts:
        story.restart()
    story.fault("node-1", "0", Level.RESTART_BUSINESS, "80C98009")
    story.wait(10)
    assert story.shown("node-1") == []


@RESTARTS
def test_a_containers_last_crash(story, restarts):
    job = story.job()
    job.update(1, backing_off=True, exit_code=1)
    job.update(1, backing_off=False, restarts=1)
    if restarts:
        story.restart()
    job.update(1, backing_off=True)
    assert "keeps crashing" in job.incident.needs_person


@RESTARTS
def test_the_pod_that_a_late_report_means(story, restarts):
    job = story.job(strategies="recover").connect()
    job.replace(1)
    if restarts:
        story.restart()
    job.connect().report_fault(9)
    job.report_stop()
    assert job.heard()[-1] == "global ranks=8-15"


@RESTARTS
def test_a_pod_that_failed_as_its_agent_fell_silent(story, restarts):
    job = story.job()
    story.post(events.AgentReported("node-1", Report()))
    job.crash(1)
    if restarts:
        story.restart()
    story.wait(61)
    assert story.view("node-1").health == "faulty"


def held_and_gone(story):
    story.node("n", machine="first")
    story.post(events.Isolate("ops", "repair", "n"), events.NodeGone("n"))
    assert "n" not in story.core.world.nodes


@RESTARTS
@pytest.mark.parametrize(("machine", "held"), [("first", True), ("", True), ("second", False)])
def test_a_hold_returns_with_the_same_machine(story, restarts, machine, held):
    held_and_gone(story)
    if restarts:
        story.restart()
    story.node("n", machine=machine)
    assert bool(story.view("n").holds) is held
    story.post(events.Release("ops", "done", "n"))
    story.restart()
    assert not story.view("n").holds


def test_a_hold_outlives_a_start_at_which_the_platform_lacks_its_node(story):
    story.node("n")
    story.post(events.Isolate("ops", "repair", "n"))
    story.restart(meanwhile=[events.NodeGone("n")])
    story.restart()
    story.post(events.AgentReported("n", Report()))
    assert story.view("n").holds


def test_an_absent_nodes_hold_is_not_kept_for_ever(story):
    held_and_gone(story)
    story.wait(absence.KEPT_FOR)
    story.node("other")
    story.post(events.NodeGone("other"))
    story.restart()
    story.node("n", machine="first")
    assert not story.view("n").holds
