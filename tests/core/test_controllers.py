"""Rescheduling a job whose own controller has a say."""

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.pods import Controller, Halt, PodPhase
from clusterd.core.model.policy import Eviction
from tests.support.story import Story


def start(controller, **policy):
    story = Story(rescheduling=Rescheduling.ON)
    fields = {"eviction": Eviction.FORCE, "controller": controller, **policy}
    return story, story.job("train", pods=3, strategies=None, **fields)


def test_the_wait_for_a_place_starts_when_the_successor_exists():
    story, job = start(Controller(backs_off=True), pod_rescheduling=True)
    story.fault("node-1", "1")
    assert job.deleted() == ["train-1"]
    job.remove(1)
    story.wait(80)
    job.create(1)
    story.wait(11)
    assert job.deleted() == []
    story.wait(2)
    assert sorted(job.deleted()) == ["train-0", "train-1", "train-2"]


def test_a_round_is_not_widened_past_what_the_controller_forgives():
    story, job = start(Controller(deletions_left=1), pod_rescheduling=True)
    story.fault("node-1", "1")
    job.remove(1)
    story.wait(60)
    assert job.deleted() == ["train-1"]


def test_a_pod_that_would_never_run_again_is_kept():
    story, job = start(Controller(reruns_succeeded=False))
    job.update(2, phase=PodPhase.SUCCEEDED)
    story.fault("node-1", "1")
    assert sorted(job.deleted()) == ["train-0", "train-1"]


def test_suspension_ends_a_round_and_starts_none():
    story, job = start(Controller(), pod_rescheduling=True)
    story.fault("node-1", "1")
    job.change(controller=Controller(Halt.SUSPENDED, "it is suspended"))
    story.fault("node-2", "1")
    story.wait(2000)
    assert job.deleted() == ["train-1"]
    assert [incident.outcome for incident in job.incidents] == [Outcome.CANCELLED]
    assert (job.view.status, job.view.reason) == ("pending", "it is suspended")
