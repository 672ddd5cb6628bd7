"""What a large launched job costs the core, and what a slow server costs the job."""

import sys

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import NO_PLATFORM
from clusterd.drivers.launcher import protocol
from tests.support.story import Story
from tests.support.story_launchers import Launchers, dead, on_a_platform, parked


def lines_run(work):
    lines, earlier = 0, sys.gettrace()

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return (
            trace
            if frame.f_globals["__name__"].startswith(("clusterd.core", "clusterd.drivers"))
            else None
        )

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return lines


def a_rank_dies(group):
    group.halt(dead(), *[parked()] * (2 * group.pods - 1))
    group.train()


def every_rank_raises(group):
    group.halt(*[parked(error="KeyError")] * 2 * group.pods)
    group.train()


def the_server_restarts(group):
    group.story.restart()
    for pod_rank in range(group.pods):
        group.rejoin(pod_rank)


def every_launcher_is_new(group):
    group.leave(*range(group.pods))
    group.start()


@pytest.mark.parametrize("has_platform", [True, False])
@pytest.mark.parametrize(
    "work", [a_rank_dies, every_rank_raises, the_server_restarts, every_launcher_is_new]
)
def test_the_work_grows_only_as_the_job_does(work, has_platform):
    def cost(pods):
        story = Story(platform=NO_PLATFORM)
        group = on_a_platform(pods=pods)[2] if has_platform else Launchers(story, pods)
        return lines_run(lambda: work(group))

    assert cost(128) < 4.1 * cost(32)


def test_no_rank_is_killed_while_answers_still_come_in():
    story, _, group = on_a_platform(pods=40)
    group.state(0, dead(), parked())
    for pod_rank in range(1, 40):
        story.wait(19)
        assert (group.orders.kind, group.orders.replace) == ("halt", ())
        group.state(pod_rank, parked(), parked())
    assert (group.orders.kind, group.incident.action) == ("run", "recover-in-place")


def test_a_stragglers_time_runs_only_while_the_server_keeps_its_own():
    story, _, group = on_a_platform()
    group.state(0, dead(), parked())
    for _ in range(200):
        story.now += 4
        story.post()
    story.wait(19)
    assert (group.orders.kind, group.orders.replace) == ("halt", ())
    story.wait(1)
    assert group.orders.replace == (2, 3)


def test_launchers_that_return_slowly_are_all_waited_for_when_a_rank_dies_meanwhile():
    story, job, group = on_a_platform(pods=40)
    story.restart()
    group.rejoin(0)
    story.wait(11)
    group.state(0, dead(), parked())
    for pod_rank in range(1, 40):
        group.rejoin(pod_rank)
        story.wait(5)
        assert (group.orders.replace, group.incident.action) == ((), "none")
        group.state(pod_rank, parked(), parked())
        story.wait(5)
    assert (group.orders.kind, group.incident.action) == ("run", "recover-in-place")
    assert job.deleted() == []


def test_a_launcher_that_never_returns_is_not_waited_for_for_ever():
    story, _, group = on_a_platform()
    story.restart()
    group.rejoin(0)
    group.state(0, parked(), parked())
    story.wait(30)
    assert group.incident.action == "recover"


def test_a_launcher_that_hung_up_on_a_frozen_server_is_not_lost():
    story, _, group = on_a_platform()
    group.state(0, dead(), parked())
    story.now += 100
    story.post(events.Stalled(), protocol.LauncherLeft("train", group.streams[1]))
    story.wait(10)
    group.rejoin(1)
    story.wait(15)
    group.state(1, parked(), parked())
    assert (group.orders.replace, group.incident.action) == ((), "recover-in-place")


def keeps_dialling(group, times, away=0):
    for _ in range(times):
        if away:
            group.leave(1)
        group.story.wait(away)
        group.rejoin(1)
        group.story.wait(9 - away)


@pytest.mark.parametrize("away", [0, 5])
def test_a_straggler_gains_time_by_dialling_again_only_once_in_a_stop(away):
    group = Launchers(Story(platform=NO_PLATFORM))
    keeps_dialling(group, 2, away)
    group.state(0, dead(), parked())
    group.story.wait(15)
    keeps_dialling(group, 2, away)
    assert group.orders.replace == ()
    keeps_dialling(group, 1, away)
    assert group.orders.replace == (2, 3)


def test_a_server_that_is_late_while_a_straggler_dials_does_not_count_it():
    group = Launchers(Story(platform=NO_PLATFORM))
    group.state(0, dead(), parked())
    keeps_dialling(group, 1)
    group.leave(1)
    group.story.now += 15
    group.rejoin(1)
    group.story.wait(19)
    assert group.orders.replace == ()
