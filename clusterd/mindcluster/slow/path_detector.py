"""Decides from NodeD's pings which paths between chips are slow, and what they have in common."""

import math
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

IN_NODE, BETWEEN_NODES, ELSEWHERE = CODES = "200001010", "200001011", "200001012"
LEARNING, CONFIRMING = 8, 3  # samples; the latter in a row, and as many clear a path

_DEVIATIONS = 3
# As in ClusterD. Without a least deviation, any jitter on a steady path would count.
_LEAST_DELAY_DEVIATION, _LEAST_LOSS_DEVIATION = 1000, 0.01
_CUT_OFF = 0.8  # such a loss is never normal


class Chip(NamedTuple):
    node: str
    id: str


class Sample(NamedTuple):
    stamp: int  # by the node's clock, so it only tells samples apart
    delay: float  # in the driver's unit
    loss: float  # from 0 to 1


class Limits(NamedTuple):
    delay: float
    loss: float


Pair = frozenset[Chip]
Blame = dict[tuple[str, ...], tuple[str, set[Chip]]]


class Path:
    """One direction between two chips."""

    __slots__ = ("_against", "_delays", "_losses", "_stamp", "exceeded")

    def __init__(self, exceeded: Limits | None = None) -> None:
        self.exceeded = exceeded  # the verdict: what it must get back under
        self._delays, self._losses = array("f"), array("f")  # of its latest normal samples
        self._against = 0  # samples in a row that contradict the verdict
        self._stamp: int | None = None

    def skip(self, samples: Sequence[Sample]) -> None:
        """Passes over samples whose age is not known."""
        self._stamp = samples[-1].stamp if samples else None

    def take(self, samples: Sequence[Sample]) -> bool:
        """Takes all that the files hold, oldest first. Returns whether any was new."""
        stamps = [sample.stamp for sample in samples]
        new = samples[stamps.index(self._stamp) + 1 :] if self._stamp in stamps else samples
        for sample in new:
            self._stamp = sample.stamp
            self._judge(sample)
        return bool(new)

    def _judge(self, sample: Sample) -> None:
        limits = self.exceeded or self._limits()
        is_bad = sample.delay > limits.delay or sample.loss > limits.loss
        if not is_bad:
            for kept, value in ((self._delays, sample.delay), (self._losses, sample.loss)):
                kept.append(value)
                del kept[: -2 * LEARNING]
        self._against = self._against + 1 if is_bad != bool(self.exceeded) else 0
        if self._against == CONFIRMING:
            self.exceeded, self._against = limits if is_bad else None, 0

    def _limits(self) -> Limits:
        if len(self._delays) < LEARNING:
            return Limits(2.0**31, _CUT_OFF)
        loss = min(_limit(self._losses, _LEAST_LOSS_DEVIATION), _CUT_OFF)
        return Limits(_limit(self._delays, _LEAST_DELAY_DEVIATION), loss)


def _limit(values: Collection[float], least_deviation: float) -> float:
    mean = sum(values) / len(values)
    deviation = math.dist(values, [mean] * len(values)) / math.sqrt(len(values))
    return mean + _DEVIATIONS * max(deviation, least_deviation)


def blame(pairs: Iterable[Pair], slow: set[Pair]) -> Blame:
    """Returns each fault's code and chips, by what it is about: a node, a chip or a pair."""
    of_node, of_chip = defaultdict[str, set[Pair]](set), defaultdict[Chip, set[Pair]](set)
    for pair in pairs if slow else ():
        for chip in pair:
            of_chip[chip].add(pair)
            if _leaves_node(pair):
                of_node[chip.node].add(pair)
    found: Blame = {}
    left = set(slow)
    for chip, own in of_chip.items():
        if len(own) > 1 and own <= slow:
            found[chip] = ELSEWHERE, {chip}
            left -= own
    unexplained = set(left)
    for node, own in of_node.items():
        if len(bad := own & unexplained) > max(len(own) / 2, 1):
            found[node,] = ELSEWHERE, {chip for pair in bad for chip in pair if chip.node == node}
            left -= bad
    for pair in left:
        one, other = sorted(pair)
        found[*one, *other] = BETWEEN_NODES if _leaves_node(pair) else IN_NODE, set(pair)
    return found


def _leaves_node(pair: Pair) -> bool:
    return len({chip.node for chip in pair}) > 1
