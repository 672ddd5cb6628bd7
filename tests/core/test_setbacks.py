"""Reschedulings that do not take: the platform refuses a deletion, or a pod keeps crashing."""

import pytest

from clusterd.core.jobs.rescheduling.recheck import AT_ONCE, RETRY_WAIT
from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.policy import Eviction
from tests.support.story import Story

FORBIDDEN = 'admission webhook "keeper" denied the request'


@pytest.fixture
def story():
    story = Story(rescheduling=Rescheduling.ON)
    story.acknowledges_writes = False
    return story


def refuse(story):
    story.post(*(events.Written(write, FORBIDDEN) for write in story.take(DeletePod)))


def refused_job(story, pods=2, **policy):
    job = story.job(pods=pods, devices=2, **{"eviction": Eviction.FORCE} | policy)
    story.fault("node-1", "1")
    job.deleted()
    refuse(story)
    return job


@pytest.mark.parametrize("eviction", [Eviction.FORCE, Eviction.GRACE])
def test_a_refused_deletion_asks_for_a_person_and_is_tried_until_it_works(story, eviction):
    job = refused_job(story, pod_rescheduling=True, eviction=eviction)
    assert job.incident.needs_person == f"the deletion of pod train-1 was refused: {FORBIDDEN}"
    for _ in range(2):
        story.wait(RETRY_WAIT)
        assert job.deleted() == ["train-1"]
        refuse(story)
    assert sum(FORBIDDEN in line for line in story.journal) == 1
    story.restart(RETRY_WAIT)
    assert job.deleted() == ["train-1"]
    job.remove(1)
    assert job.incident.needs_person == ""
    job.create(1, "spare")
    assert (job.incident.outcome, job.view.reschedulings) == ("recovered", 1)


def test_a_job_whose_pods_never_go_asks_for_a_person_with_the_platforms_reason(story):
    job = refused_job(story)
    story.wait(1300)
    assert job.view.status == "recovering"
    assert FORBIDDEN in job.incident.needs_person


def test_nothing_is_tried_again_during_a_pause(story):
    job = refused_job(story)
    story.post(events.Pause("ops", ""))
    story.wait(10 * RETRY_WAIT)
    assert job.deleted() == []
    story.post(events.Resume("ops", ""))
    assert job.deleted() == ["train-0", "train-1"]


def test_pods_that_could_not_be_deleted_stay_once_their_fault_is_gone(story):
    job = refused_job(story)
    story.clear("node-1")
    story.wait(2000)
    assert (job.deleted(), job.view.status, job.incident.needs_person) == ([], "running", "")


def test_a_large_job_is_tried_a_few_pods_at_a_time_and_each_in_its_turn(story):
    job, tried = refused_job(story, pods=3 * AT_ONCE), []
    for _ in range(3):
        story.wait(RETRY_WAIT)
        tried += job.deleted()
        refuse(story)
    assert tried == [*dict.fromkeys(tried)]
    assert len(tried) == 3 * AT_ONCE


def crash_in_place(story, job, rank, runs_for):
    job.update(rank, backing_off=True, exit_code=1)
    story.wait(10)
    job.update(rank, backing_off=False, restarts=job.pods[rank].restarts + 1)
    story.wait(runs_for)


def test_a_crash_loop_is_one_incident_until_the_container_stays_up(story):
    job = story.job(is_gang=False)
    for _ in range(5):
        crash_in_place(story, job, 1, runs_for=400)
    last_start = story.now - 400
    assert [incident.outcome for incident in job.incidents] == ["recovered", "open"]
    assert "keeps crashing" in job.incident.needs_person
    story.restart()
    story.wait(201)
    assert (job.incident.outcome, job.incident.resumed) == ("recovered", last_start)


@pytest.mark.parametrize(("ranks", "runs_for"), [((1, 1), 700), ((1, 0), 20)])
def test_crashes_that_are_far_apart_or_of_other_pods_are_no_loop(story, ranks, runs_for):
    job = story.job(is_gang=False)
    for rank in ranks:
        crash_in_place(story, job, rank, runs_for)
    assert [incident.outcome for incident in job.incidents] == ["recovered", "recovered"]


def try_deletions(story):
    """As a platform does when their turn comes. Returns the pods that may go."""
    allowed = []
    for write in story.take(DeletePod):
        reply = story.post(events.CheckDeletion(write))
        story.post(events.Written(write, reply.text))
        allowed += [] if reply.text else [write.pod.name]
    return allowed


def test_a_deletion_that_has_waited_is_held_by_a_pause_and_goes_when_that_ends(story):
    job = story.job(eviction=Eviction.FORCE)
    story.fault("node-1", "1")
    story.post(events.Pause("ops", ""))
    story.restart()
    assert try_deletions(story) == []
    assert "ops has paused the server" in job.incident.needs_person
    story.post(events.Resume("ops", ""))
    assert try_deletions(story) == ["train-0", "train-1"]


def test_a_deletion_whose_cause_has_gone_costs_the_job_nothing(story):
    job = story.job(eviction=Eviction.FORCE, retries=1)
    story.fault("node-1", "1")
    story.clear("node-1")
    assert try_deletions(story) == []
    story.wait(2000)
    assert (job.incident.outcome, job.incident.action) == ("cleared", "none")
    assert (job.view.reschedulings, story.take(DeletePod)) == (0, [])


def test_a_round_that_has_deleted_a_pod_is_finished_though_its_cause_has_gone(story):
    story.job(eviction=Eviction.FORCE)
    story.fault("node-1", "1")
    first, second = story.take(DeletePod)
    story.post(events.Written(first))
    story.clear("node-1")
    assert story.post(events.CheckDeletion(second)).status is events.Status.OK


def test_an_operators_eviction_goes_ahead_in_a_pause(story):
    job = story.job(eviction=Eviction.FORCE)
    story.post(events.Pause("ops", ""), events.Isolate("ops", "", "node-1", evict=True))
    job.remove(1)
    assert try_deletions(story)[0] == "train-0"


def test_no_deletion_goes_while_the_platform_cannot_be_seen(story):
    story.job(eviction=Eviction.FORCE)
    story.fault("node-1", "1")
    story.post(events.PlatformLost())
    check = events.CheckDeletion(story.take(DeletePod)[0])
    assert story.post(check).status is events.Status.LOADING
    assert story.post(events.Synced(), check).status is events.Status.OK
