"""The detectors by themselves, on made-up steps and on the public traces."""

from itertools import islice
from random import Random

import pytest

from clusterd.core.slow import heat
from clusterd.core.slow.communication import SlowCommunication
from clusterd.core.slow.ranks import SlowRanks
from tests.support.stragglers import noisy_steps, trace


def named(steps, stages=()):
    """For each rank that is ever named, the steps after which it is."""
    found, detector = {}, None
    for number, own in enumerate(steps):
        detector = detector or SlowRanks(len(own))
        detector.add(max(own), own, stages)
        for rank in detector.slow:
            found.setdefault(rank, []).append(number)
    return found


def test_a_rank_is_named_after_16_slow_steps_and_cleared_after_16_sound_ones():
    steps = [[1, 1, 1.5 if 40 <= step < 100 else 1, 1] for step in range(200)]
    assert named(steps) == {2: list(range(55, 115))}


def test_of_two_ranks_the_slow_one_is_named_and_so_are_all_of_a_slow_pod():
    assert list(named([[1, 1.3]] * 30)) == [1]
    assert sorted(named([[1] * 8 + [1.3] * 8] * 30)) == list(range(8, 16))


@pytest.mark.parametrize("ranks", [2, 3, 4, 16])
def test_a_laggard_that_chance_picks_at_each_step_is_never_named(ranks):
    random = Random(ranks)
    lags = (random.randrange(ranks) for _ in range(5000))
    assert named([2 if rank == lag else 1 for rank in range(ranks)] for lag in lags) == {}


def test_amid_uneven_data_a_rank_is_named_some_steps_before_that_is_certain():
    detector, states = SlowRanks(10), []
    for step in range(200):
        late = {step % 9, (step + 4) % 9, 9 if step >= 100 else None}
        detector.add(1.3, [1.3 if rank in late else 1 for rank in range(10)])
        states.append((len(detector.slow), len(detector.certain)))
    assert list(dict.fromkeys(states)) == [(0, 0), (1, 0), (1, 1)]


def test_an_excess_that_is_small_beside_the_step_is_nothing():
    detector = SlowRanks(4)
    for _ in range(100):
        detector.add(20, [0.2, 0.2, 0.6, 0.2])
    assert not detector.slow


def test_ranks_that_do_nothing_divide_nothing_by_zero():
    assert list(named([[0, 0, 0, 1]] * 30)) == [3]


def test_only_ranks_of_one_stage_are_peers():
    steps = [[1, 1, 1, 1, 1.6, 1.6]] * 30
    assert sorted(named(steps)) == [4, 5]
    assert named(steps, [0, 0, 1, 1, 2, 2]) == named(steps, range(6)) == {}


def test_a_rank_that_slows_down_over_hours_was_once_normal():
    detector = SlowRanks(4)
    for step in range(3000):
        detector.add(1.5, [1, 1, 1, 1 + step / 10_000])
    assert (detector.slow, detector.was_normal(3)) == ({3}, True)


@pytest.mark.shared
@pytest.mark.parametrize(("name", "ranks"), [("AR", [0]), ("SE", []), ("ST", [])])
def test_of_the_public_traces_only_the_rank_that_was_slowed_is_named(name, ranks):
    stages, steps = trace(name)
    assert list(named((own for _, own in steps), stages)) == ranks


@pytest.mark.shared
@pytest.mark.parametrize("name", ["AR", "SE", "ST"])
def test_through_the_noise_of_a_trace_a_rank_that_is_30_percent_slower_is_named_in_30_steps(name):
    for seed in range(20):
        steps = [own for _, own in islice(noisy_steps(name, Random(seed)), 130)]
        for own in steps[100:]:
            own[5] *= 1.3
        found = named(steps, trace(name).stages)
        assert list(found) == [5]
        assert found[5][0] >= 100


def is_slow_after(*stretches):
    detector = SlowCommunication()
    for steps, wait, own in stretches:
        for _ in range(steps):
            detector.add(wait, own)
    return detector.is_slow


def test_communication_is_slow_while_the_shortest_wait_has_grown_and_the_work_has_not():
    usual = 50, 0.1, 1
    assert not is_slow_after(usual, (15, 0.4, 1))
    assert is_slow_after(usual, (16, 0.4, 1))
    assert is_slow_after(usual, (5000, 0.4, 1))
    assert not is_slow_after(usual, (50, 0.4, 1), (16, 0.1, 1))
    assert not is_slow_after(usual, (50, 0.4, 2))  # a larger batch
    assert is_slow_after(usual, (50, 0.4, 1), (20, 0.4, 2), (50, 0.4, 1))
    assert not is_slow_after(usual, (50, 0.18, 1))  # under a tenth of the step
    assert not is_slow_after((500, 0.4, 1))


def test_a_heat_map_keeps_its_size_and_its_slowest_rank_however_long_the_job_runs():
    picture, row = heat.Heat(100), [1.0] * 99 + [1.5]
    for number in range(3000):
        shown = picture.add(100 * number, 10, [row])
        assert len(shown.columns) <= heat.COLUMNS
    assert shown.ranks_per_row == 4
    assert {column.cells for column in shown.columns} == {bytes([100] * 24 + [150])}
    assert shown.columns[0].at > 0
    assert shown.columns[-1].at > 100 * 3000 - 2 * heat.LONGEST_COLUMN
