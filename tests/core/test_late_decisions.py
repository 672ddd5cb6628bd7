"""What is decided long after the fault: after a pause, an outage or a limit on harm."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling
from clusterd.core.model.effects import DeletePod, NodeForgotten
from clusterd.core.model.faults import Device, Fault, Level, Report
from clusterd.core.model.policy import Eviction
from clusterd.core.nodes import reconcile as node_pass
from clusterd.core.nodes.reconcile import assess
from tests.support.story import Story

DEVICES = (Device("0"), Device("1"))
WELL = Report((), DEVICES)
PAUSE, RESUME = events.Pause("ops", ""), events.Resume("ops", "")


def broken(level=Level.SEPARATE):
    return Report((Fault("79", level, unit="1"),), DEVICES)


@pytest.fixture
def story():
    story = Story(rescheduling=Rescheduling.ON, limits=Limits(cap=NodeCount(5)))
    story.wait(60)
    return story


def start(story, **policy):
    return story.job(**{"pods": 3, "devices": 2, "eviction": Eviction.FORCE} | policy)


def be_paused(story):
    story.post(PAUSE)
    story.wait(7200)
    story.post(RESUME)


def be_down(story):
    story.restart(7200)
    story.wait(30)


@pytest.mark.parametrize("outage", [be_paused, be_down])
def test_pods_that_are_forced_late_get_time_to_be_replaced(story, outage):
    job = start(story, eviction=Eviction.GRACE, never_widen=True)
    story.fault("node-1", "1")
    job.update(1, terminating=True)
    outage(story)
    assert [write.force for write in job.writes(DeletePod)] == [False, True]
    story.wait(299)
    job.replace(1)
    assert job.incident.outcome == "recovered"


@pytest.mark.parametrize("outage", [be_paused, be_down])
def test_a_job_that_is_widened_late_gets_time_before_a_person_is_asked(story, outage):
    job = start(story, pod_rescheduling=True)
    story.fault("node-1", "1")
    job.replace(1, node="")
    job.deleted()
    outage(story)
    assert (len(job.deleted()), job.view.status) == (3, "recovering")
    assert "not replaced" not in job.incident.needs_person
    story.wait(301)
    assert "not replaced" in job.incident.needs_person


def test_a_job_that_has_its_successor_does_not_fail_for_a_pod_that_never_goes(story):
    job = start(story, never_widen=True)
    story.node("node-1", ready=False)
    story.wait(30)
    job.update(1, terminating=True)
    job.create(1, "spare")
    story.wait(7200)
    assert (job.deleted(), job.view.reschedulings) == (["train-1"], 1)
    assert job.view.status != "failed"


def test_a_pod_that_was_replaced_meanwhile_takes_no_healthy_job_with_it(story):
    job = start(story)
    story.post(PAUSE)
    story.node("node-1", ready=False)
    story.wait(30)
    job.update(1, terminating=True)
    job.create(1, "spare")
    story.post(RESUME)
    assert job.deleted() == []


def test_replacements_without_a_rank_do_not_fail_for_free(story):
    job = start(story, never_widen=True, restart_limit=2)
    job.update(1, rank=None)
    story.fault("node-1", "1")
    for _ in range(5):
        job.remove(1)
        job.create(1)
        job.update(1, rank=None)
        job.bind(1, "node-1")
    assert (len(job.deleted()), job.view.status) == (2, "failed")


def test_a_stored_report_evicts_nobody_while_its_agent_stays_away(story):
    job = start(story)
    story.post(PAUSE, events.AgentReported("node-1", broken()))
    story.restart()
    story.post(RESUME)
    story.wait(3600)
    assert (job.deleted(), story.view("node-1").closed) == ([], "")
    story.post(events.AgentReported("node-1", broken()))
    assert len(job.deleted()) == 3


def test_a_job_moves_once_the_agent_of_an_isolated_node_confirms_the_fault(story):
    job = start(story)
    story.post(events.AgentReported("node-1", broken(Level.PRE_SEPARATE)))
    story.post(PAUSE, events.AgentReported("node-1", broken()))
    story.restart()
    story.post(RESUME)
    assert job.deleted() == []
    story.post(events.AgentReported("node-1", broken()))
    assert len(job.deleted()) == 3


def test_a_refusal_that_lasts_keeps_its_reason_and_its_acknowledgement(story):
    job = start(story)
    story.post(PAUSE)
    story.fault("node-1", "1")
    story.post(events.Acknowledge("ops", "", job.incident))
    story.wait(7200)
    job.update(2, restarts=1)
    assert "ops has paused" in job.incident.needs_person
    assert job.incident.acknowledged_by == "ops"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_node_that_joins_is_not_isolated_for_starting_up(story, restarts):
    story.node("new", ready=False)
    story.wait(60)
    if restarts:
        story.restart()
    story.node("new")
    assert (story.view("new").closed, story.view("new").lifecycle.phase) == ("", "in-service")
    story.node("new", ready=False)
    story.wait(30)
    assert story.view("new").closed


def test_an_idle_node_that_is_removed_is_no_incident(story):
    story.node("idle")
    story.post(events.NodeGone("idle"))
    assert (story.incidents, story.all(NodeForgotten)) == ([], [NodeForgotten("idle")])


def test_an_agent_that_outlives_its_node_for_a_moment_leaves_nothing_behind(story):
    story.node("old")
    story.post(events.AgentReported("old", WELL))
    story.post(events.NodeGone("old"))
    story.post(events.AgentReported("old", WELL))
    story.wait(7200)
    assert "old" not in story.core.world.nodes


def test_refused_nodes_take_their_turns_and_a_release_requeues_few_of_them(monkeypatch):
    story = Story(rescheduling=Rescheduling.ON, limits=Limits(cap=NodeCount(3), probation=0))
    names = [f"node-{number}" for number in range(50)]
    for name in names:
        story.node(name)
        story.fault(name)
        story.wait(1)
    looks = []
    monkeypatch.setattr(
        node_pass, "assess", lambda cx, node: looks.append(node) or assess(cx, node)
    )
    for turn in range(0, 9, 3):
        assert [name for name in names if story.view(name).closed] == names[turn : turn + 3]
        for name in names[turn : turn + 3]:
            story.clear(name)
        story.wait(600)
    assert len(looks) < 100
