"""Finds the ranks whose own time, outside collectives, keeps exceeding that of their peers."""

import math
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import islice
from statistics import median

SLOW = 1.15  # times its peers' median
LATE = 1.1  # in one step. It is lower, so that a slow rank shows through uneven data
LEAST_EXCESS = 0.03  # of the step
# Steps, and in how many of them it must be late. The noisier the job, the longer the one it takes.
WINDOWS = {20: 16, 24: 17, 27: 19, 30: 20, 60: 40}
WINDOW, CLEARS_AT = 20, 4
CHANCE = 1e-8  # that a rank is late so often, if it is like its peers
CERTAIN = 1e-12  # and the same, before its node may be blamed
MEMORY = 240  # steps
_ENOUGH = 15  # steps, to know what was usual
_ALL = (1 << MEMORY) - 1


def _chance(late: int, steps: int, rate: float) -> float:
    counts = range(late, steps + 1)
    return sum(math.comb(steps, k) * rate**k * (1 - rate) ** (steps - k) for k in counts)


def _ratios(own: Sequence[float], least_excess: float) -> tuple[list[float], float]:
    """Returns each time over the median of the others, and the usual time."""
    if len(own) < 2:
        return [1.0], own[0]
    ordered = sorted(own)
    middle, below, above = median(ordered), median(ordered[:-1]), median(ordered[1:])
    below, above, counts_from = max(below, 1e-6), max(above, 1e-6), below + least_excess
    ratios = [
        each / above if each < middle else each / below if each >= counts_from else 1.0
        for each in own
    ]
    return ratios, below


class SlowRanks:
    def __init__(self, count: int, slow: Iterable[int] = ()) -> None:
        self.count, self.slow = count, {rank for rank in slow if rank < count}
        self.ratios: deque[array[float]] = deque(maxlen=max(WINDOWS))  # the newest step first
        self.certain: set[int] = set()  # of the slow
        self.steps = 0
        self.usual = 0.0  # own time in the last step, of the heaviest stage
        self._late = [0] * count  # a bit for each step, with the newest lowest
        self._was_normal = bytearray(count)

    def restart(self) -> None:
        """Forgets the steps, but not who is slow or who was once normal."""
        self._note_normal(range(self.count))
        self.steps, self._late = 0, [0] * self.count
        self.ratios.clear()

    def was_normal(self, rank: int) -> bool:
        return bool(self._was_normal[rank])

    def ratio(self, rank: int, steps: int = WINDOW) -> float:
        return median(row[rank] for row in islice(self.ratios, steps))

    def add(self, seconds: float, own: Sequence[float], stages: Sequence[int] = ()) -> bool:
        """Judges one more step. Returns whether a verdict has changed."""
        ratios = self._compare(own, stages, LEAST_EXCESS * seconds)
        self.ratios.appendleft(array("f", ratios))
        self._late = [
            (bits << 1 | (ratio > LATE)) & _ALL
            for bits, ratio in zip(self._late, ratios, strict=True)
        ]
        self.steps += 1
        if self.steps % MEMORY == 0:
            self._note_normal(range(self.count))
        if self.steps < WINDOW:
            return False
        before = self.slow, self.certain
        self.slow = {r for r in self.slow if ratios[r] > SLOW or not self._has_cleared(r)}
        certain = self.certain = self.certain & self.slow
        late = [rank for rank, ratio in enumerate(ratios) if ratio > LATE and rank not in certain]
        for window in (each for each in WINDOWS if each <= self.steps and late):
            self._name(window, late)
        return (self.slow, self.certain) != before

    def _compare(self, own: Sequence[float], stages: Sequence[int], excess: float) -> list[float]:
        if not stages:
            ratios, self.usual = _ratios(own, excess)
            return ratios
        members = defaultdict[int, list[int]](list)
        for rank, stage in enumerate(stages):
            members[stage].append(rank)
        ratios, self.usual = [1.0] * self.count, 0
        for ranks in members.values():
            found, usual = _ratios([own[rank] for rank in ranks], excess)
            self.usual = max(self.usual, usual)
            for rank, ratio in zip(ranks, found, strict=True):
                ratios[rank] = ratio
        return ratios

    def _has_cleared(self, rank: int) -> bool:
        return sum(row[rank] > SLOW for row in islice(self.ratios, WINDOW)) <= CLEARS_AT

    def _name(self, window: int, late: list[int]) -> None:
        recent, least = (1 << window) - 1, WINDOWS[window]
        suspects = [
            rank
            for rank in late
            if (self._late[rank] & recent).bit_count() >= least
            and rank not in self.certain
            and self.ratio(rank, window) > SLOW
        ]
        if not suspects:
            return
        # Uneven data makes every rank late at times, so the others say what chance alone does.
        others = [bits.bit_count() for bits in self._late if (bits & recent).bit_count() < least]
        rate = (sum(others) + 1) / (len(others) * min(self.steps, MEMORY) + 2)
        by_count = {late: _chance(late, window, rate) for late in range(least, window + 1)}
        chances = {rank: by_count[(self._late[rank] & recent).bit_count()] for rank in suspects}
        named = [rank for rank in suspects if chances[rank] < CHANCE]
        self._note_normal(named, window)
        self.slow.update(named)
        self.certain.update(rank for rank in named if chances[rank] < CERTAIN)

    def _note_normal(self, ranks: Iterable[int], before: int = 0) -> None:
        steps = min(self.steps, MEMORY) - before
        # Nearly four deviations below a rank that was only a little slow all along.
        most = min(steps / 3, 0.6 * steps - 1.9 * math.sqrt(steps))
        for rank in ranks if steps >= _ENOUGH else ():
            self._was_normal[rank] |= (self._late[rank] >> before).bit_count() <= most
