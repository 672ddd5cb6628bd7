"""Which job is offered which spare, and when the offer ends."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling
from clusterd.core.model.faults import Level
from clusterd.core.model.policy import Eviction
from clusterd.core.model.spares import Placeholder
from clusterd.core.nodes.spares import OFFER_AGAIN, OFFER_WAIT
from tests.support.story import Story

GPU = "nvidia.com/gpu"


@pytest.fixture
def story():
    return Story(rescheduling=Rescheduling.ON, limits=Limits(NodeCount(100)))


def add_spares(story, *names, resource=GPU, **facts):
    for name in names:
        story.node(name, placeholder=Placeholder(resource, 8), **facts)


def states(story, *names):
    spares = (story.view(name).spare for name in names)
    return [spare and (spare.job or spare.state) for spare in spares]


def stranded(story, name="train", pods=1, devices=8, first_node=0):
    """A job whose pods were all replaced, and have found no place."""
    job = story.job(name, pods, devices, first_node=first_node, eviction=Eviction.FORCE)
    story.fault(f"node-{first_node}")
    job.remove(*range(pods))
    for rank in range(pods):
        job.create(rank, resource=GPU, unschedulable=True)
    return job


def test_a_spare_is_the_jobs_until_its_pod_is_bound(story):
    add_spares(story, "a", "b")
    job = stranded(story)
    assert states(story, "a", "b") == ["train", "ready"]
    story.node("a")  # its placeholder has gone
    assert states(story, "a", "b") == ["train", "ready"]
    job.bind(0, "a", unschedulable=False)
    assert states(story, "a", "b") == [None, "ready"]
    assert job.incident.outcome == "recovered"


def test_only_a_replacement_that_found_no_place_gets_one(story):
    add_spares(story, "a")
    queued = story.job("queued", pods=0, eviction=Eviction.FORCE)
    queued.create(0, resource=GPU, unschedulable=True)
    unprotected = story.job("unprotected", pods=1, first_node=5)
    story.fault("node-5")
    unprotected.replace(0, "", resource=GPU, unschedulable=True)
    job = story.job(pods=1, eviction=Eviction.FORCE)
    story.fault("node-0")
    job.replace(0, "", resource=GPU)
    story.wait(60)
    assert states(story, "a") == ["ready"]
    job.update(0, unschedulable=True)
    assert states(story, "a") == ["train"]


@pytest.mark.parametrize(
    ("pods", "devices", "offered"), [(2, 8, 2), (5, 8, 3), (4, 2, 1), (3, 4, 2)]
)
def test_a_gang_gets_as_many_as_its_pods_fill(story, pods, devices, offered):
    add_spares(story, *"abc")
    stranded(story, pods=pods, devices=devices)
    assert states(story, *"abc") == ["train"] * offered + ["ready"] * (3 - offered)


def test_a_spare_stays_the_jobs_while_it_has_room_for_a_pod_that_waits(story):
    add_spares(story, "a", "b")
    job = stranded(story, pods=2, devices=4)
    story.node("a")
    job.bind(0, "a", unschedulable=False)
    assert states(story, "a", "b") == ["train", "ready"]
    job.bind(1, "a", unschedulable=False)
    assert states(story, "a", "b") == [None, "ready"]


def test_a_placeholder_that_is_slow_to_be_reported_gone_is_not_offered_again(story):
    add_spares(story, "a")
    stranded(story, pods=2).bind(0, "a", unschedulable=False)
    assert states(story, "a") == ["unfit"]


def test_spares_that_are_unwell_or_of_another_kind_are_passed_over(story):
    add_spares(story, "a", resource="amd.com/gpu")
    add_spares(story, "b", "d")
    add_spares(story, "c", ready=False)
    story.fault("b", "0", Level.SUB_HEALTH)
    stranded(story)
    assert states(story, *"abcd") == ["ready", "unfit", "unfit", "train"]


def test_after_a_refusal_the_next_is_offered_and_the_first_only_much_later(story):
    add_spares(story, "a", "b")
    stranded(story)
    story.post(events.SpareRefused("a", "train", "its node selector does not match"))
    assert states(story, "a", "b") == ["ready", "train"]
    assert "it does not get spare a: its node selector does not match" in story.journal
    story.wait(OFFER_WAIT)
    assert states(story, "a", "b") == ["ready", "ready"]
    story.wait(OFFER_AGAIN - OFFER_WAIT)
    assert states(story, "a", "b") == ["train", "ready"]


def test_an_offer_outlives_a_restart_and_still_ends(story):
    add_spares(story, "a", "b")
    stranded(story)
    story.node("a")
    story.restart(downtime=5)
    assert states(story, "a", "b") == ["train", "ready"]
    story.restart(downtime=OFFER_WAIT)
    assert states(story, "a", "b") == [None, "train"]


@pytest.mark.parametrize("how", ["placed elsewhere", "deleted"])
def test_an_offer_that_is_no_longer_needed_ends(story, how):
    add_spares(story, "a")
    job = stranded(story)
    story.node("a")
    if how == "deleted":
        story.post(events.JobGone(job.id))
    else:
        job.bind(0, "other", unschedulable=False)
    story.wait(1)
    assert states(story, "a") == [None]


def test_a_new_spare_goes_to_the_job_that_has_waited_longest(story):
    story.job("young", 1, first_node=1, eviction=Eviction.FORCE)
    stranded(story, "old")
    story.wait(1)
    stranded(story, "young", first_node=2)
    add_spares(story, "a")
    assert states(story, "a") == ["old"]


def test_a_spare_that_breaks_or_is_cordoned_leaves_the_pool_and_stops_no_job(story):
    add_spares(story, "a")
    add_spares(story, "b", cordoned=True)
    story.fault("a", "0")
    assert states(story, "a", "b") == ["leaving", "leaving"]
    assert [(one.job, one.devices) for one in story.incidents] == [("", 0)]


def test_a_spare_that_breaks_while_it_is_offered_gives_way_to_the_next(story):
    add_spares(story, "a", "b")
    stranded(story)
    story.fault("a", "0")
    assert states(story, "a", "b") == ["leaving", "train"]


def test_in_a_pause_no_placeholder_goes(story):
    add_spares(story, "a", "b")
    stranded(story)
    story.post(events.Pause("ann", ""))
    add_spares(story, "b", cordoned=True)
    story.wait(60)
    assert states(story, "a", "b") == ["ready", "unfit"]
    story.post(events.Resume("ann", ""))
    assert states(story, "a", "b") == ["train", "leaving"]


def test_a_server_that_only_watches_holds_no_spare():
    add_spares(story := Story(), "a")
    assert states(story, "a") == [None]
