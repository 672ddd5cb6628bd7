"""What a large launched job costs the core, and what a slow server costs the job."""

import sys

import pytest

from clusterd.core import events
from tests.support.story import Story
from tests.support.story_launchers import Launchers, dead, on_a_platform, parked


def lines_run(work):
    lines, earlier = 0, sys.gettrace()

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return trace if frame.f_globals["__name__"].startswith("clusterd.core") else None

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return lines


def a_rank_dies(gang):
    gang.halt(dead(), *[parked()] * (2 * gang.pods - 1))
    gang.train()


def every_rank_raises(gang):
    gang.halt(*[parked(error="KeyError")] * 2 * gang.pods)
    gang.train()


def the_server_restarts(gang):
    gang.story.restart()
    for seat in range(gang.pods):
        gang.rejoin(seat)


def every_launcher_is_new(gang):
    gang.leave(*range(gang.pods))
    gang.start()


@pytest.mark.parametrize("has_platform", [True, False])
@pytest.mark.parametrize(
    "work", [a_rank_dies, every_rank_raises, the_server_restarts, every_launcher_is_new]
)
def test_the_work_grows_only_as_the_job_does(work, has_platform):
    def cost(pods):
        story = Story(has_platform=False)
        gang = on_a_platform(pods=pods)[2] if has_platform else Launchers(story, pods)
        return lines_run(lambda: work(gang))

    assert cost(128) < 4.1 * cost(32)


def test_no_rank_is_killed_while_answers_still_come_in():
    story, _, gang = on_a_platform(pods=40)
    gang.state(0, dead(), parked())
    for seat in range(1, 40):
        story.wait(19)
        assert (gang.orders.kind, gang.orders.replace) == ("halt", ())
        gang.state(seat, parked(), parked())
    assert (gang.orders.kind, gang.incident.action) == ("run", "recover-in-place")


def test_a_stragglers_time_runs_only_while_the_server_keeps_its_own():
    story, _, gang = on_a_platform()
    gang.state(0, dead(), parked())
    for _ in range(200):
        story.now += 4
        story.post()
    story.wait(19)
    assert (gang.orders.kind, gang.orders.replace) == ("halt", ())
    story.wait(1)
    assert gang.orders.replace == (2, 3)


def test_launchers_that_return_slowly_are_all_waited_for_when_a_rank_dies_meanwhile():
    story, job, gang = on_a_platform(pods=40)
    story.restart()
    gang.rejoin(0)
    story.wait(11)
    gang.state(0, dead(), parked())
    for seat in range(1, 40):
        gang.rejoin(seat)
        story.wait(5)
        assert (gang.orders.replace, gang.incident.action) == ((), "none")
        gang.state(seat, parked(), parked())
        story.wait(5)
    assert (gang.orders.kind, gang.incident.action) == ("run", "recover-in-place")
    assert job.deleted() == []


def test_a_launcher_that_never_returns_is_not_waited_for_for_ever():
    story, _, gang = on_a_platform()
    story.restart()
    gang.rejoin(0)
    gang.state(0, parked(), parked())
    story.wait(30)
    assert gang.incident.action == "recover"


def test_a_launcher_that_hung_up_on_a_frozen_server_is_not_lost():
    story, _, gang = on_a_platform()
    gang.state(0, dead(), parked())
    story.now += 100
    story.post(events.Stalled(), events.LauncherLeft("train", 1, gang.streams[1]))
    story.wait(10)
    gang.rejoin(1)
    story.wait(15)
    gang.state(1, parked(), parked())
    assert (gang.orders.replace, gang.incident.action) == ((), "recover-in-place")


def keeps_dialling(gang, times, away=0):
    for _ in range(times):
        if away:
            gang.leave(1)
        gang.story.wait(away)
        gang.rejoin(1)
        gang.story.wait(9 - away)


@pytest.mark.parametrize("away", [0, 5])
def test_a_straggler_gains_time_by_dialling_again_only_once_in_a_stop(away):
    gang = Launchers(Story(has_platform=False))
    keeps_dialling(gang, 2, away)
    gang.state(0, dead(), parked())
    gang.story.wait(15)
    keeps_dialling(gang, 2, away)
    assert gang.orders.replace == ()
    keeps_dialling(gang, 1, away)
    assert gang.orders.replace == (2, 3)


def test_a_server_that_is_late_while_a_straggler_dials_does_not_count_it():
    gang = Launchers(Story(has_platform=False))
    gang.state(0, dead(), parked())
    keeps_dialling(gang, 1)
    gang.leave(1)
    gang.story.now += 15
    gang.rejoin(1)
    gang.story.wait(19)
    assert gang.orders.replace == ()
