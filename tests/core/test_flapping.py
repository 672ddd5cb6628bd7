"""A fault that comes and goes is one fault, and one node uses up one isolation."""

import pytest

from clusterd.core.model import effects, events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling
from clusterd.core.model.faults import Level, PublicFault
from clusterd.core.model.policy import Eviction
from tests.support.story import Story

MODES = pytest.mark.parametrize("mode", [Rescheduling.OFF, Rescheduling.ON])
LEVELS = pytest.mark.parametrize("level", [Level.SEPARATE, Level.RESTART_REQUEST])


def flap(story, node, level, period, times):
    for _ in range(times):
        story.fault(node, "0", level, source="agent")
        story.wait(period / 2)
        story.clear(node, source="agent")
        story.wait(period / 2)


@MODES
@LEVELS
@pytest.mark.parametrize("under_a_job", [False, True])
def test_a_fault_that_flaps_fast_is_one_fault_and_one_incident(mode, level, under_a_job):
    story = Story(rescheduling=mode)
    story.job() if under_a_job else story.node("node-1")
    flap(story, "node-1", level, 0.1, 1000)
    assert story.view("node-1").reason.endswith("which comes and goes")
    [incident], [span] = story.incidents, story.spans.values()
    assert (incident.outcome, span.closed) == ("open", None)
    assert under_a_job or "comes and goes" in incident.needs_person
    needs = [bool(each.incident.needs_person) for each in story.all(effects.IncidentChanged)]
    assert needs == sorted(needs), "a person is asked for only once"
    assert len(story.journal) < 20
    story.restart()
    story.wait(50)
    assert story.view("node-1").health == "faulty"
    story.wait(20)
    [incident], [span] = story.incidents, story.spans.values()
    assert (incident.outcome, span.closed - span.opened) == ("cleared", pytest.approx(160))


@pytest.mark.parametrize("period", [5, 100, 1000])
def test_a_fault_that_flaps_slowly_is_one_from_its_third_return(period):
    story = Story()
    story.node("n")
    flap(story, "n", Level.SEPARATE, period, 50)
    assert [incident.outcome for incident in story.incidents] == ["cleared"] * 3 + ["open"]
    assert len(story.spans) == 1


def test_a_mild_fault_that_returns_now_and_then_is_not_held_against_the_next_job():
    story = Story(rescheduling=Rescheduling.ON)
    story.node("node-1")
    flap(story, "node-1", Level.RESTART_BUSINESS, 130, 10)
    assert story.job(eviction=Eviction.FORCE).deleted() == []


def test_a_level_that_flaps_stays_at_its_worst():
    story = Story()
    story.node("n")
    for level in [Level.SEPARATE, Level.NOT_HANDLE] * 50:
        story.fault("n", "0", level)
        story.wait(0.1)
    assert (story.view("n").health, len(story.incidents), len(story.spans)) == ("faulty", 1, 1)


def test_a_public_fault_that_flaps_leaves_few_lines_and_each_names_its_origin():
    story = Story()
    story.node("n")
    story.clear("n")
    fault = PublicFault("CCAE", "1", "NPU", "010001001", Level.SEPARATE, ("0",), 0)
    for _ in range(100):
        story.post(
            events.PublicFaultsSent((("n", events.Assertion.ONCE, fault),), origin="10.1.2.3")
        )
        story.wait(6)
    assert story.journal[0] == "public fault 010001001 of CCAE is raised on node n (from 10.1.2.3)"
    assert len(story.journal) < 20


@MODES
@LEVELS
def test_one_node_uses_up_one_isolation_of_the_rate(mode, level):
    story = Story(rescheduling=mode, limits=Limits(cap=NodeCount(2)))
    for name in "abc":
        story.node(name)
    flap(story, "a", level, 2, 2)
    story.restart()
    flap(story, "a", level, 2, 1)
    story.fault("b", "0", source="agent")
    assert story.view("b").lifecycle.phase == "isolated"
    story.fault("c", "0", source="agent")
    assert story.view("c").refusal
