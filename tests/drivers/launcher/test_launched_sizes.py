"""No launcher fixes the size of its job."""

import pytest

from clusterd.core.model.config import NO_PLATFORM
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.policy import Eviction
from tests.support.story import Story
from tests.support.story_launchers import ALL, Launchers, on_a_platform


@pytest.fixture
def story():
    story = Story()
    story.job(pods=2, devices=2, strategies=ALL, eviction=Eviction.FORCE)
    return story


def runs(group):
    return group.orders.kind == "run" and len(group.orders.members) == group.pods


def test_the_platform_says_how_many_pods_there_are(story):
    reply = Launchers(story, pods=1, start=False).join(0)
    assert reply.status == "not-registered"
    assert reply.text == "the job has 2 pods, but this launcher has --nnodes 1"
    assert runs(Launchers(story, pods=2))


def test_a_pod_without_devices_needs_no_launcher():
    story = Story()
    job = story.job(pods=3, devices=2, strategies=ALL)
    job.update(2, devices=(), wants=0)
    assert runs(Launchers(story, pods=2))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_stray_launcher_leaves_no_size_behind(story, restarts):
    stray = Launchers(story, start=False)
    stray.join(1, ranks_per_pod=3)
    stray.leave(1)
    if restarts:
        story.restart()
    assert runs(Launchers(story))


def test_a_stray_launcher_that_stays_gives_way_to_the_one_of_its_pod(story):
    stray, group = Launchers(story, start=False), Launchers(story, start=False)
    stray.join(1, ranks_per_pod=3)
    assert group.join(0).status == "not-registered"
    assert (group.join(1).status, group.rejoin(0).status) == ("ok", "ok")
    assert runs(group)
    assert stray.rejoin(1).status == "busy"


def test_without_a_platform_a_job_of_one_pod_gives_way_too():
    story = Story(platform=NO_PLATFORM)
    Launchers(story, pods=1).leave(0)
    group = Launchers(story, pods=2)
    assert runs(group)
    assert group.view.spec.size == 2


@pytest.mark.parametrize("pods", [1, 3])
def test_a_job_whose_pods_are_all_new_may_have_another_size(pods):
    story, job, earlier = on_a_platform()
    earlier.leave(0, 1)
    job.remove(0, 1)
    job.change(size=pods)
    for rank in range(pods):
        job.create(rank, f"node-{rank}")
    assert runs(Launchers(story, pods))
    story.wait(3000)
    assert (job.view.status, job.deleted()) == ("running", [])


def test_a_job_keeps_its_size_while_its_launchers_may_return(story):
    group, stray = Launchers(story), Launchers(story, start=False)
    story.wait(100)
    story.restart()
    assert stray.join(0, ranks_per_pod=3).status == "not-registered"
    group.rejoin(0)
    group.rejoin(1)
    story.wait(100)
    assert stray.rejoin(0).status == "not-registered"
    assert (group.orders.kind, group.orders.generation, story.incidents) == ("run", 1, [])


def test_a_job_without_devices_needs_no_launcher_in_every_pod():
    story = Story()
    story.job(pods=3, devices=0, strategies=ALL)
    assert "the job has 3 pods" in Launchers(story, pods=4, start=False).join(0).text
    assert runs(Launchers(story, pods=2))


def test_a_pod_that_has_done_its_work_needs_no_launcher():
    story = Story()
    job = story.job(pods=3, devices=2, strategies=ALL)
    job.update(2, devices=(), wants=0, phase=PodPhase.SUCCEEDED)
    assert runs(Launchers(story, pods=2))


def test_the_first_launcher_and_a_person_hear_of_one_that_is_turned_away():
    story = Story(platform=NO_PLATFORM)
    wrong, group = Launchers(story, pods=3, start=False), Launchers(story, start=False)
    wrong.join(0)
    group.join(1)
    told = len(story.journal)
    assert group.rejoin(1).status == "not-registered"
    assert len(story.journal) == told
    cause = (
        "a launcher with --nnodes 2 and --nproc-per-node 2 was turned away: "
        "the job's other launchers have --nnodes 3 and --nproc-per-node 2"
    )
    assert (group.orders.kind, group.orders.reason, group.view.reason) == ("wait", cause, cause)
    assert "the same --nnodes" in group.incident.needs_person
    wrong.state(0, leaving=True)
    wrong.leave(0)
    group.rejoin(1)
    group.join(0)
    assert runs(group)
    assert (group.incident.needs_person, group.view.status) == ("", "running")


def test_a_launcher_that_was_turned_away_is_forgotten_once_the_job_runs():
    story = Story(platform=NO_PLATFORM)
    group = Launchers(story, start=False)
    group.join(0)
    group.join(1, pods=3)
    group.join(1)
    assert runs(group)
    assert (group.orders.reason, group.incident.needs_person, group.view.status) == (
        "",
        "",
        "running",
    )
