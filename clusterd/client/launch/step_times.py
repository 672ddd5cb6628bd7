"""Collects the times that a pod's ranks have written in one generation."""

from collections.abc import Sequence
from statistics import median

from clusterd.client.sampling import is_sampled
from clusterd.step_timer import SLOTS, StepTimes
from clusterd.wire import launch_pb2 as wire

_MOST = 256  # steps in a message


class Collector:
    def __init__(self, template: wire.StepTimes, ranks: Sequence[StepTimes]) -> None:
        """Make it before the ranks go on: one that keeps its process keeps counting."""
        self._template, self._next = template, 0
        self._ranks = [(times, times.ended) for times in ranks]

    def take(self) -> wire.StepTimes | None:
        ranks, end = self._ranks, min(times.written - start for times, start in self._ranks)
        steps, self._next = range(max(self._next, end - SLOTS // 2), end), max(end, self._next)
        (first, start), message = ranks[0], wire.StepTimes()
        slots = ((start + step) % SLOTS for step in steps)
        lengths = [length for at in slots if (length := first.own[at] + first.waits[at]) > 0]
        if not lengths:
            return None
        message.CopyFrom(self._template)
        usual = median(lengths)
        chosen = [step for step in steps if is_sampled(step, usual, message.world_size)][-_MOST:]
        message.steps.extend(chosen)
        message.own.extend(one.own[(at + n) % SLOTS] for n in chosen for one, at in ranks)
        message.waits.extend(one.waits[(at + n) % SLOTS] for n in chosen for one, at in ranks)
        message.stages.extend(times.stage for times, _ in ranks)
        return message if chosen else None
