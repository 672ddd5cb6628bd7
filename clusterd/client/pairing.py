"""Pairs pods for the two rounds of `clusterd launch --check`, and says which of them are bad."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

SLOW_COMPUTE, SLOW_EXCHANGE = 1.5, 2  # times the median
_LEAST_EXCESS = 0.005  # seconds


class Result(NamedTuple):
    """A pod's seconds in one round, which are those of its slowest rank. A failure is infinite."""

    compute: float
    exchange: float


def pairs(count: int, earlier: Sequence[Result] = ()) -> list[list[int]]:
    """Neighbours first, and then the slowest with the fastest. An odd one makes a trio."""
    if not earlier:
        found = [[each, each + 1] for each in range(0, count - 1, 2)]
        spare = count - 1
    else:
        order = sorted(range(count), key=lambda each: earlier[each].exchange)
        spare = order.pop(0) if count % 2 else 0
        found = [sorted((order[at], order[-1 - at])) for at in range(len(order) // 2)]
    if count % 2 and found:
        found[-1].append(spare)
    return found or [[0]]


def _excess(seconds: Sequence[float], factor: float) -> dict[int, float]:
    # Of a few pairs, half may be slow.
    usual = median_low(seconds) if len(seconds) > 7 else min(seconds)
    limit = max(usual * factor, usual + _LEAST_EXCESS)
    slow = {at: each / usual for at, each in enumerate(seconds) if each > limit}
    return slow | {at: math.inf for at, each in enumerate(seconds) if math.isinf(each)}


def _in_both(rounds: Sequence[Sequence[float]], factor: float) -> dict[int, str]:
    """Says how each pod did that was slow in both rounds."""
    first, second = (_excess(each, factor) for each in rounds)
    ratios = {at: min(ratio, second[at]) for at, ratio in first.items() if at in second}
    return {
        at: "failed" if math.isinf(ratio) else f"took {ratio:.1f} times as long as the others'"
        for at, ratio in ratios.items()
    }


def verdicts(*rounds: Sequence[Result]) -> dict[int, str]:
    """A pod is bad only if it is slow in both rounds, and so may be its partner among five."""
    exchanges = _in_both([[each.exchange for each in one] for one in rounds], SLOW_EXCHANGE)
    computes = _in_both([[each.compute for each in one] for one in rounds], SLOW_COMPUTE)
    found = {at: f"its all-reduce {how}, in both rounds" for at, how in exchanges.items()}
    return found | {at: f"its matrix products {how}" for at, how in computes.items()}
