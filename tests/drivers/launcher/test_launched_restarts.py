"""Jobs whose ranks all restart: from memory, after a preemption, or by themselves."""

import pytest
from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import NO_PLATFORM
from clusterd.drivers.launcher.protocol import Rank, RankState
from tests.support.story import Story
from tests.support.story_launchers import Launchers, dead, on_a_platform

STOPPED, TRAINING = Rank(RankState.STOPPED, 5, 6), Rank(RankState.TRAINING, 5, 6)
STARTED = Rank(RankState.STARTED)
SHARDED = {"sharded": True, "why_restarts": "the state is sharded", "can_save": False}


@pytest.fixture
def plain():
    return Story(platform=NO_PLATFORM)


def sharded_on_a_platform(**fields):
    story, job, group = on_a_platform(**fields)
    for pod_rank in range(group.pods):
        group.state(pod_rank, copy_every=1, can_save_first=True, **SHARDED)
    return story, job, group


@pytest.mark.parametrize(
    ("traits", "what"),
    [
        ({"copy_every": 1}, "Every rank restarts and takes its state from memory; not"),
        ({"copy_every": 4}, "from memory, with up to 4 steps to redo; not"),
        ({}, "Every rank restarts from the last checkpoint"),
        ({"marks_steps": False}, "the script must resume by itself"),
    ],
)
def test_the_decision_says_where_the_state_will_come_from(plain, traits, what):
    group = Launchers(plain, sharded=True, why_restarts="Trainer owns the group", **traits)
    group.halt(STOPPED, dead(), STOPPED, STOPPED)
    assert what in group.incident.reason
    assert ("Trainer owns" in group.passed_over["retry"]) is traits.get("marks_steps", True)


@pytest.mark.parametrize(
    ("source", "first", "note"),
    [
        ("memory", 5, "from step 5, with the state from memory; steps to redo: 1"),
        ("checkpoint", 2, "from step 2, with the state from a checkpoint; steps to redo: 4"),
        ("", 0, "from step 0, since no state was left; steps to redo: 6"),
    ],
)
def test_the_incident_says_where_it_did_come_from(plain, source, first, note):
    group = Launchers(plain, copy_every=1, **SHARDED)
    group.halt(STOPPED, dead(), STOPPED, STOPPED)
    group.train(first, source=source)
    assert group.incident.notes == (f"training goes on {note}",)
    assert group.incident.known_redone_steps == 6 - first


@pytest.mark.parametrize(("pods", "source"), [(1, "the last checkpoint"), (2, "memory")])
def test_a_lost_pod_costs_no_pod_that_holds_copies(pods, source):
    story, job, group = sharded_on_a_platform(strategies=None, pods=pods)
    story.fault("node-0", "0")
    assert not group.orders.save_first
    group.halt(*[STOPPED] * 4)
    assert (job.deleted(), f"from {source}" in job.incident.reason) == (["train-0"], True)


@pytest.mark.parametrize("policy", [{"pod_rescheduling": True}, {"protected": True}])
def test_they_stay_while_the_successor_finds_no_place(policy):
    story, job, group = sharded_on_a_platform(strategies=None, **policy)
    story.fault("node-0", "0")
    group.halt(*[STOPPED] * 4)
    assert job.deleted() == ["train-0"]
    group.leave(0)
    story.post(events.PodGone(job.pods[0].uid))
    job.create(0)
    story.wait(100)
    assert job.deleted() == []


def test_without_copies_such_a_job_is_replaced_as_a_whole():
    story, job, group = on_a_platform(strategies=None)
    story.fault("node-0", "0")
    group.halt(*[STOPPED] * 4)
    assert job.deleted() == ["train-0", "train-1"]


def delete_pod(story, rank):
    pod = story.core.world.jobs["train"].roster.at(rank)
    story.post(events.PodSeen(replace(pod, terminating=True)))


def test_every_pod_saves_before_one_is_taken_away():
    story, job, group = sharded_on_a_platform()
    delete_pod(story, 1)
    assert (group.orders.kind, group.orders.save_first) == ("halt", True)
    group.state(1, leaving=True, signal="SIGTERM")
    group.state(1, STOPPED, STOPPED, saved_step=7)
    group.leave(1)
    assert group.orders.save_first
    group.state(0, STOPPED, STOPPED, saved_step=7)
    assert job.incident.evidence[0].disruption
    assert job.incident.notes == (
        "SIGTERM stopped the launcher of pod train-1, and a checkpoint of step 7 was saved",
    )
    assert story.core.world.jobs["train"].record.drivers["launcher"].restarts == 0


@pytest.mark.parametrize(
    "setback",
    [
        lambda group: group.state(0, dead(), TRAINING, can_save_first=False),
        lambda group: group.leave(0),
        lambda group: group.leave(1),
        lambda group: group.story.fault("node-0", "0"),
        lambda group: group.story.wait(901),
    ],
)
def test_saving_first_is_given_up(setback):
    story, _, group = sharded_on_a_platform()
    delete_pod(story, 1)
    setback(group)
    assert (group.orders.kind, group.orders.save_first) == ("halt", False)


@pytest.mark.parametrize(
    ("saved", "outcome"),
    [(7, "a checkpoint of step 7 was saved"), (None, "its ranks could save nothing")],
)
def test_a_preempted_job_leaves_word_of_what_it_saved(plain, saved, outcome):
    group = Launchers(plain, pods=1)
    group.state(0, leaving=True, signal="SIGUSR1")
    group.state(0, STOPPED, STOPPED, saved_step=saved)
    group.leave(0)
    assert group.view.reason == f"SIGUSR1 stopped the launcher of pod train-0, and {outcome}"
    assert (group.view.status, plain.incidents) == ("deleted", [])


def waiting(name, state=RankState.TRAINING):
    return Rank(state, waits_in=name)


IDLE = replace(TRAINING, may_be_working=True)


@pytest.mark.parametrize(
    ("first", "second", "hangs"),
    [
        (IDLE, IDLE, False),
        (TRAINING, TRAINING, False),
        (waiting("all_reduce"), IDLE, True),
        (waiting("all_reduce", RankState.STARTED), IDLE, False),
        (waiting("barrier"), IDLE, False),
        (waiting("barrier"), TRAINING, True),
        (waiting("barrier"), waiting("all_reduce"), True),
    ],
)
def test_an_unchanged_script_hangs_only_if_a_rank_waits_in_vain(plain, first, second, hangs):
    group = Launchers(plain, marks_steps=False)
    group.state(0, first, first, stalled_seconds=300)
    assert group.orders.kind == "run"
    group.state(1, second, second, stalled_seconds=300)
    assert (group.orders.kind == "halt") is hangs


def test_an_unchanged_scripts_outage_lasts_until_it_trains(plain):
    group, began = Launchers(plain, pods=1, marks_steps=False), plain.now
    group.halt(STOPPED, dead())
    group.state(0, STARTED, STARTED, generation=2)
    plain.wait(40)
    group.state(0, TRAINING, STARTED)
    incident = group.incident
    assert (incident.resumed - began, incident.known_redone_steps, incident.notes) == (40, None, ())


def test_a_program_that_shows_no_progress_is_not_waited_for(plain):
    group = Launchers(plain, pods=1, start=False)
    group.join(0)
    group.state(0, STARTED, Rank(RankState.DEAD), generation=1)
    group.halt(Rank(RankState.STOPPED), Rank(RankState.DEAD))
    group.state(0, STARTED, STARTED, generation=2)
    assert group.incident.outcome == "recovered"
    assert "when training went on is unknown" in group.incident.notes[0]


def test_an_unchanged_scripts_exception_is_the_cause_and_may_come_twice(plain):
    group = Launchers(plain, pods=1, marks_steps=False)
    for _ in range(2):
        raised = Rank(RankState.DEAD, exit_code=1, error="OSError: no data")
        group.halt(Rank(RankState.DEAD, exit_code=1), raised)
        assert group.incident.cause == "rank 1 raised OSError: no data"
        group.train()
