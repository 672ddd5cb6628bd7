"""Orders between two people, and what they are told of them."""

import pytest

from clusterd.core.model import effects, events
from clusterd.core.model.config import Capabilities, Limits, NodeCount, RepairMode
from clusterd.core.model.faults import Fault, Level
from clusterd.core.model.policy import Eviction
from clusterd.store import derived
from tests.support.story_repairs import OFF_THE_BUS, Machine, repairing


@pytest.fixture
def story():
    return repairing(RepairMode.OFF, limits=Limits(NodeCount(1)))


@pytest.fixture
def node(story):
    return Machine(story)


def isolate(story, who, **order):
    return story.post(events.Isolate(who, "fan", "node-0", **order)).text


def held(node):
    return [(hold.order.who, hold.evicts) for hold in node.view.holds]


def entries(story):
    return [effect.entry for effect in story.all(effects.Journaled)]


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {"seconds": 3600}), ({"seconds": 9000}, {"seconds": 3600}), ({"evict": True}, {})],
)
def test_a_weaker_hold_leaves_the_stronger_one_and_says_so(story, node, first, second):
    isolate(story, "ann", **first)
    assert "is already held by ann" in isolate(story, "bob", **second)
    assert story.journal[-1].endswith("the stronger hold by ann stays")
    story.wait(4000)
    assert held(node) == [("ann", "evict" in first)]
    assert not node.view.takes_pods


def test_a_stronger_hold_takes_over(story, node):
    isolate(story, "ann", seconds=60)
    assert (isolate(story, "bob"), held(node)) == ("", [("bob", False)])


def test_a_short_eviction_and_a_long_hold_both_count(story, node):
    isolate(story, "ann")
    isolate(story, "bob", evict=True, seconds=60)
    assert [finding.stops_jobs for finding in node.view.findings] == [True]
    story.wait(61)
    assert [finding.stops_jobs for finding in node.view.findings] == [False]
    assert held(node) == [("ann", False)]


def test_a_release_names_the_hold_of_another(story, node):
    isolate(story, "ann")
    told = story.post(events.Release("bob", "", "node-0")).text
    assert told == "Node node-0 is released. That lifts the hold by ann, with no end (fan)."


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_release_names_the_serious_faults_that_it_overrules(story, node, dry_run):
    node.fail(
        OFF_THE_BUS, Fault("48", Level.RESTART, unit="7"), Fault("13", Level.NOT_HANDLE, unit="1")
    )
    told = story.post(events.Release("bob", "", "node-0", dry_run=dry_run)).text
    assert "released. That overrules what is still open: " in told
    assert told.endswith("), and 1 more.")


def test_a_shorter_pause_leaves_the_longer_one(story):
    story.post(events.Pause("ann", "upgrade"))
    assert "already paused by ann" in story.post(events.Pause("bob", "", 60)).text
    story.wait(100)
    assert story.core.world.cluster.operator_pause.who == "ann"


@pytest.mark.parametrize("by_device", [True, False])
def test_a_hold_on_a_device_spares_its_node_or_warns(by_device):
    story = repairing(RepairMode.OFF, platform=Capabilities(withholds_devices=by_device))
    node = Machine(story)
    for dry_run in (True, False):
        told = isolate(story, "ann", device="3", dry_run=dry_run)
        assert ("the whole node gets no new pods" in told) is not by_device
    assert (node.view.takes_pods, node.view.withheld_devices) == (by_device, {"3"})


def test_an_eviction_by_order_is_planned_work(story, node):
    job = story.job(pods=1, eviction=Eviction.FORCE, retries=1)
    isolate(story, "ann", device="3", evict=True)
    assert job.deleted() == ["train-0"]
    assert derived.category(job.incident) == "planned work"
    assert derived.hardware_evidence(job.incident) is None
    assert (node.view.health, story.spans) == ("healthy", {})


def test_an_eviction_that_moved_nothing_is_no_outage(story, node):
    job = story.job(pods=1)
    isolate(story, "ann", evict=True, seconds=60)
    story.wait(100)
    assert job.incident.outcome == "cleared"


def over_the_cap(story, node):
    Machine(story, "node-1").fail(Fault("48", Level.RESTART, unit="0"))
    node.fail(OFF_THE_BUS)
    return story.core.world.incidents[node.view.incident]


def test_a_refusal_is_on_the_timeline_of_its_incident(story, node):
    incident = over_the_cap(story, node)
    (refusal,) = (e for e in entries(story) if e.incident == incident.id and e.kind == "refusal")
    assert refusal.text.startswith("it stays in service, because the cap")


def test_an_acknowledgement_covers_the_node_and_keeps_the_first_name(story, node):
    incident = over_the_cap(story, node)
    story.post(events.Acknowledge("ann", "", incident))
    told = story.post(events.Acknowledge("bob", "", incident)).text
    assert told == "Incident 2 was already acknowledged by ann, who keeps it."
    story.restart()
    node.report()
    assert (derived.needs_person(node.view), node.view.acknowledged_by) == ("", "ann")
    assert story.incidents[-1].acknowledged_by == "ann"
    assert [e.node for e in entries(story) if "acknowledged" in e.text] == ["node-0"] * 2

    node.fail()
    story.wait(4000)
    node.fail(OFF_THE_BUS)
    assert "not isolated" in derived.needs_person(node.view)


def test_an_acknowledgement_is_in_the_journal_of_a_job_that_has_gone(story):
    job = story.job()
    job.crash(0)
    story.wait(2)
    story.post(events.JobGone(job.id))
    story.post(events.Acknowledge("ann", "", job.incident))
    assert (entries(story)[-1].job, entries(story)[-1].node) == ("train", "node-0")
