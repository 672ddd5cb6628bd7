"""A node that is not ready is given time, unless something else shows that it is lost."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import NodeChanged
from clusterd.core.model.faults import Health, Report
from clusterd.core.model.policy import Eviction
from tests.support.story import Story

WELL = events.AgentReported("node-1", Report())


@pytest.fixture
def story():
    story = Story(rescheduling=Rescheduling.ON)
    story.wait(100)
    return story


@pytest.fixture
def job(story):
    return story.job(pods=3, eviction=Eviction.FORCE, strategies="recover")


def is_closed(story):
    return bool(story.view("node-1").closed)


def test_blips_cost_nothing(story, job):
    for _ in range(10):
        story.node("node-1", ready=False)
        story.wait(29)
        view = story.view("node-1")
        assert (view.health, view.reason) == (Health.UNKNOWN, "the node is not ready")
        assert [finding.fault.message for finding in view.visible] == ["the node is not ready"]
        story.node("node-1")
        story.wait(1)
    story.wait(3600)
    assert (job.deleted(), story.incidents, story.spans) == ([], [], {})
    assert not any(effect.node.closed for effect in story.all(NodeChanged))
    assert story.core.world.cluster.admissions == []


@pytest.mark.parametrize("wait", [30, 300])
def test_it_is_a_fault_after_the_wait(wait):
    story = Story(rescheduling=Rescheduling.ON, not_ready_wait=wait)
    job, began = story.job(eviction=Eviction.FORCE), story.now
    story.node("node-1", ready=False)
    story.wait(wait - 1)
    assert (job.deleted(), is_closed(story)) == ([], False)
    story.wait(1)
    assert (job.deleted(), is_closed(story)) == (["train-0", "train-1"], True)
    assert [span.opened for span in story.spans.values()] == [began]
    story.node("node-1")
    assert story.view("node-1").lifecycle.phase == "probation"


def test_no_wait_is_none_even_after_a_start():
    story = Story(rescheduling=Rescheduling.ON, not_ready_wait=0)
    story.node("node-1")
    story.node("node-1", ready=False)
    assert is_closed(story)


SIGNS = {
    "the agent's connection": lambda story, job: story.post(events.AgentDisconnected("node-1")),
    "a failed pod": lambda story, job: job.crash(1),
    "a report on its ranks": lambda story, job: job.report_fault(8),
    "a report on other ranks": lambda story, job: job.report_fault(16),
}


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("comes_first", [False, True])
def test_a_second_sign_ends_the_wait(story, job, sign, comes_first):
    job.connect()
    if comes_first:
        SIGNS[sign](story, job)
    story.node("node-1", ready=False)
    if not comes_first:
        story.wait(1)
        assert not is_closed(story)
        SIGNS[sign](story, job)
    assert is_closed(story)
    assert "train-1" in job.deleted()


def test_a_client_that_has_gone_counts_against_its_own_node_alone(story, job):
    job.connect().disconnect()
    story.node("node-1", ready=False)
    assert not is_closed(story)
    story.node("node-0", ready=False)
    assert story.view("node-0").closed


def test_an_agent_that_falls_silent_ends_the_wait(story, job):
    story.post(WELL)
    story.wait(50)
    story.node("node-1", ready=False)
    story.wait(9)
    assert not is_closed(story)
    story.wait(1)
    assert is_closed(story)


@pytest.mark.parametrize("agent", ["returns", "is long gone"])
def test_an_agents_own_trouble_is_no_sign(story, job, agent):
    story.post(WELL, events.AgentDisconnected("node-1"))
    if agent == "returns":
        story.post(WELL)
    else:
        story.wait(3600)
    story.node("node-1", ready=False)
    story.wait(29)
    assert (job.deleted(), is_closed(story)) == ([], False)


def test_a_blip_is_no_relapse(story):
    story.node("node-1")
    story.fault("node-1")
    story.clear("node-1")
    probation = story.view("node-1").lifecycle
    story.node("node-1", ready=False)
    story.wait(10)
    story.node("node-1")
    assert (probation.phase, story.view("node-1").lifecycle) == ("probation", probation)


def test_a_broken_node_has_not_healed_while_it_is_not_ready(story):
    story.node("node-1")
    story.fault("node-1")
    story.node("node-1", ready=False)
    story.clear("node-1")
    story.wait(10)
    assert story.view("node-1").lifecycle.phase == "isolated"
    assert [incident.outcome for incident in story.incidents] == ["open"]


@pytest.mark.parametrize(("before", "downtime", "left"), [(100, 10, 190), (100, 3600, 30)])
def test_the_wait_goes_on_after_a_restart_which_must_see_for_itself(before, downtime, left):
    story = Story(rescheduling=Rescheduling.ON, not_ready_wait=300)
    story.node("node-1")
    story.node("node-1", ready=False)
    story.wait(before)
    story.restart(downtime)
    story.wait(left - 1)
    assert not is_closed(story)
    story.wait(1)
    story.restart()
    assert (story.view("node-1").health, is_closed(story)) == (Health.FAULTY, True)


def test_the_wait_does_not_end_while_the_platform_cannot_be_seen(story, job):
    story.node("node-1", ready=False)
    story.post(events.PlatformLost())
    story.wait(600)
    story.post(events.Synced())
    story.wait(29)
    assert not is_closed(story)
    story.wait(1)
    assert is_closed(story)
