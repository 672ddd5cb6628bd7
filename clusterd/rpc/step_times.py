"""Puts the times that a job's pods send together into whole steps. The others are dropped."""

import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from clusterd.core.model.events import StepTimed
from clusterd.wire import launch_pb2 as wire

MAX_RANKS = 1 << 18
MAX_STEPS = 512  # in a message, and that wait for a late pod
MAX_WAITING = 1 << 21  # times
LONGEST_STEP = 86400


@dataclass(slots=True)
class _Step:
    own: "array[float]"
    missing: int
    seconds: float = 0
    shortest_wait: float = math.inf


def _is_sound(times: wire.StepTimes, count: int) -> bool:
    return (
        0 < count <= times.world_size - times.first_rank
        and 0 < times.ranks_per_pod <= times.world_size <= MAX_RANKS
        and len(times.steps) <= MAX_STEPS
        and len(times.own) == len(times.waits) == count * len(times.steps)
    )


class Assembler:
    def __init__(self, job: str) -> None:
        self._job, self._stages = job, array("i")
        self._waiting: dict[tuple[int, int], _Step] = {}  # by generation and step; oldest first

    def add(self, times: wire.StepTimes) -> Iterator[StepTimed]:
        first, count, world = times.first_rank, len(times.stages), times.world_size
        if not _is_sound(times, count):
            return
        if len(self._stages) != world:
            self._stages, self._waiting = array("i", [0]) * world, {}
        self._stages[first : first + count] = array("i", times.stages)
        all_own, all_waits, waiting = array("f", times.own), list(times.waits), self._waiting
        for at, number in enumerate(times.steps):
            own, waits = (each[at * count : (at + 1) * count] for each in (all_own, all_waits))
            key, wait = (times.generation, number), min(waits)
            if not (sum(own) + sum(waits) <= count * LONGEST_STEP and min(*own, wait) >= 0):
                continue  # NaN too
            if (step := waiting.get(key)) is None:
                if len(waiting) >= min(MAX_STEPS, MAX_WAITING // world):
                    del waiting[next(iter(waiting))]
                step = waiting[key] = _Step(array("f", [-1]) * world, world)
            step.missing -= step.own[first : first + count].count(-1)
            step.own[first : first + count] = array("f", own)
            step.seconds = max(step.seconds, own[0] + waits[0])
            step.shortest_wait = min(step.shortest_wait, wait)
            if step.missing == 0 and waiting.pop(key).seconds:
                stages = self._stages[: world * any(self._stages)]
                figures = step.seconds, step.shortest_wait, step.own, stages
                yield StepTimed(self._job, key[0], number, times.ranks_per_pod, *figures)
