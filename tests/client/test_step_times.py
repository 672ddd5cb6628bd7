"""A step's times on their way from a rank to the core, and the pairs of the check."""

import math
from types import SimpleNamespace

import pytest

from clusterd.client import pairing
from clusterd.client.launch.step_times import Collector
from clusterd.client.pairing import Result
from clusterd.client.sampling import is_sampled
from clusterd.rpc import step_times
from clusterd.rpc.step_times import Assembler
from clusterd.step_timer import SLOTS, DeviceClock, StepTimer, StepTimes
from clusterd.wire import launch_pb2 as wire


class Device:
    """Its events have the time at which they were queued, and pass only when it has got there."""

    def __init__(self):
        self.queued = self.reached = 0
        self.is_capturing = False

    def current_stream(self, _):
        return None

    def is_current_stream_capturing(self):
        return self.is_capturing

    def Event(self, enable_timing):
        def elapsed(end, start=self.queued):
            assert end.query(), "a device refuses this for an event that has not passed"
            return 1000 * (end.at - start)

        event = SimpleNamespace(at=self.queued, record=lambda _: None, elapsed_time=elapsed)
        event.query = lambda: event.at <= self.reached
        return event


def step(device, timer, own=3, wait=1):
    device.queued += own
    timer.begin_wait()
    timer.begin_wait()
    device.queued += wait
    timer.end_wait()
    timer.end_wait()
    timer.end_step()


def test_a_devices_steps_are_read_once_it_has_done_them_and_a_stuck_one_takes_no_memory():
    device, times = Device(), StepTimes()
    timer = StepTimer(times, DeviceClock(device, None))
    for own in (1, 2, 3):
        step(device, timer, own)
    assert (times.ended, times.written) == (3, 1)
    device.reached = device.queued
    step(device, timer)
    assert (times.own[1:3], times.waits[1:3], times.written) == ([2, 3], [1, 1], 3)
    for _ in range(100):
        step(device, timer)
    assert times.ended - times.written < 10
    assert math.isnan(times.own[50])


@pytest.mark.parametrize("trouble", ["skip_step", "begin_wait"])
def test_a_step_that_is_skipped_or_cut_short_in_a_wait_is_unknown_and_the_next_is_not(trouble):
    device, times = Device(), StepTimes()
    device.reached, timer = math.inf, StepTimer(times, DeviceClock(device, None))
    step(device, timer)
    getattr(timer, trouble)()
    step(device, timer)
    step(device, timer)
    assert (math.isnan(times.own[1]), times.own[2]) == (True, 3)


def write(times, *owns):
    for own in owns:
        times.own[times.written % SLOTS] = own
        times.ended = times.written = times.written + 1


def test_a_rank_that_kept_its_process_and_a_new_one_count_their_steps_alike():
    kept, new = StepTimes(), StepTimes()
    write(kept, *[9] * (SLOTS - 1))
    collector = Collector(wire.StepTimes(world_size=2, ranks_per_pod=2), [kept, new])
    assert collector.take() is None
    write(kept, 1, 2, 3)
    write(new, 4, 5)
    assert list(collector.take().own) == [1, 4, 2, 5]
    write(new, 6)
    assert [(e.step, list(e.own)) for e in Assembler("j").add(collector.take())] == [(2, [3, 6])]


def test_a_large_job_sends_a_sample_that_no_chore_falls_in_with():
    chosen = [step for step in range(20_000) if is_sampled(step, 0.05, 16_000)]
    assert len(chosen) == pytest.approx(1000, rel=0.1)
    assert sum(step % 10 == 0 for step in chosen) < 150


def pod(rank, steps, own=1.0, **fields):
    sound = {"world_size": 2, "ranks_per_pod": 1, "first_rank": rank, "stages": [0]}
    times = {"steps": steps, "own": [own] * len(steps), "waits": [0.5 + rank] * len(steps)}
    return wire.StepTimes(**sound | times | fields)


def test_a_step_counts_once_every_pod_has_sent_it_however_often_one_does():
    assembler = Assembler("j")
    assert not [*assembler.add(pod(0, [1, 2])), *assembler.add(pod(0, [1, 2]))]
    assert not list(assembler.add(pod(1, [1], generation=7)))
    (step,) = assembler.add(pod(1, [2, 3], 2))
    assert (step.step, list(step.own), step.shortest_wait) == (2, [1, 2], 0.5)


@pytest.mark.parametrize(
    "fields",
    [
        *({"own": [own]} for own in (math.nan, math.inf, -1, 1e9)),
        {"waits": [math.nan]},
        {"own": [1, 1]},
        {"stages": []},
        {"first_rank": 2},
        {"ranks_per_pod": 0},
        {"world_size": 2**31},
    ],
    ids=str,
)
def test_times_that_make_no_sense_lose_their_step_and_no_other(fields):
    assembler, bad = Assembler("j"), pod(1, [1])
    assert not list(assembler.add(pod(0, [1, 2])))
    for name, value in fields.items():
        bad.ClearField(name)
        bad.MergeFrom(wire.StepTimes(**{name: value}))
    assert [each.step for each in (*assembler.add(bad), *assembler.add(pod(1, [2])))] == [2]


def test_steps_wait_for_a_silent_pod_only_up_to_a_limit():
    assembler, most = Assembler("j"), step_times.MAX_STEPS
    for first in (0, most):
        list(assembler.add(pod(0, range(first, first + most))))
    assert [each.step for each in assembler.add(pod(1, [2 * most - 1, 0]))] == [2 * most - 1]


@pytest.mark.parametrize("count", [4, 6, 7, 8, 9, 64])
@pytest.mark.parametrize("seconds", [0.5, math.inf])
def test_two_rounds_name_the_pod_with_the_bad_link_wherever_it_is(count, seconds):
    for bad in range(count):
        rounds = []
        for _ in range(2):
            pairs = pairing.pairs(count, *rounds)
            assert sorted(each for pair in pairs for each in pair) == list(range(count))
            (slowed,) = (pair for pair in pairs if bad in pair)
            rounds.append([Result(1, seconds if at in slowed else 0.1) for at in range(count)])
        assert list(pairing.verdicts(*rounds)) == [bad]


def test_compute_counts_only_if_it_is_slow_in_both_rounds():
    sound, slow = Result(0.1, 0.1), Result(0.3, 0.1)
    found = pairing.verdicts([slow, slow, sound], [sound, slow, sound])
    assert found == {1: "its matrix products took 3.0 times as long as the others'"}
