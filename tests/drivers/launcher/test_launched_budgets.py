"""Progress refills a launched job's budgets, and a crash loop spends them."""

import pytest

from clusterd.core.model.config import NO_PLATFORM
from clusterd.drivers.launcher.protocol import Rank, RankState
from tests.support.story import Story
from tests.support.story_launchers import Launchers, dead, on_a_platform, parked


def restarts_survived(deaths):
    """Every restart begins at step 0."""
    story = Story(platform=NO_PLATFORM)
    group = Launchers(story, pods=1, sharded=True)
    for survived, steps in enumerate(deaths):
        story.wait(30)
        group.halt(dead(steps), Rank(RankState.STOPPED, steps, steps + 1))
        if group.orders.kind == "end":
            assert group.incident.rule == "budget-spent"
            return survived
        group.train()
    return len(deaths)


@pytest.mark.parametrize(
    ("deaths", "survived"),
    [
        (range(10, 200, 10), 19),
        ([50] * 9, 3),
        ([50, 49, 50, 48, 49, 50], 3),
        ([50, 50, 50, 90, 90, 90, 90], 6),
    ],
)
def test_only_a_job_that_gets_further_than_ever_has_its_restarts_back(deaths, survived):
    assert restarts_survived(deaths) == survived


@pytest.mark.parametrize("pods", [1, 2])
@pytest.mark.parametrize(("gain", "status"), [(10, "running"), (0, "failed")])
def test_progress_refills_the_budget_for_lost_pods(pods, gain, status):
    story, job, group = on_a_platform(pods=pods, retries=2)
    for turn in range(5):
        steps = 10 + gain * turn
        group.state(0, *[Rank(RankState.TRAINING, steps, steps + 1)] * 2)
        group.leave(0)
        job.crash(0)
        if pods == 2:
            group.state(1, parked(steps), parked(steps))
        story.wait(30)
        if not job.deleted():
            break
        job.replace(0)
        group.join(0)
        group.train()
    assert group.view.status == status


@pytest.mark.parametrize(
    ("runs", "survives"),
    [
        ([(4000, 900), (5000, 700)] * 4, True),
        ([(4000, 900), (5000, 900)] * 4, False),
        ([(40, 900), (50, 700)] * 4, False),
        ([(4000, 0), (9000, 0)] * 4, True),
        ([(4000, 0), (4100, 0)] * 4, False),
    ],
)
def test_a_script_that_counts_from_0_gets_on_by_long_runs_that_end_elsewhere(runs, survives):
    story = Story(platform=NO_PLATFORM)
    group = Launchers(story, pods=1, marks_steps=False)
    for seconds, updates in runs:
        story.wait(seconds)
        group.halt(dead(updates), Rank(RankState.STOPPED))
        if group.orders.kind == "end":
            break
        group.train()
    assert (group.orders.kind == "run") is survives
