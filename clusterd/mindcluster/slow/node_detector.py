"""Decides from NodeD's results which ranks of a job are slow, and how much to profile."""

import math
from collections.abc import Iterable, Mapping

FIRST_REPORT_WAIT, OTHER_REPORTS_WAIT = 7200, 60
CONFIRMING = 5  # slow results of one node in a row
_LEAST_PATIENCE = 600  # NodeD reports only after new steps, and a step may be long


class NodeDetector:
    """Follows one run of a job. A node is known by its address."""

    def __init__(
        self,
        nodes: Mapping[int, str],
        period: float,
        now: float,
        profiled: bool = False,
        slow: Iterable[int] = (),
    ) -> None:
        """`nodes` has each rank's node. `profiled` and `slow` are what an earlier server knew."""
        self.profiled = profiled  # NodeD has seen enough steps to know what is normal
        self.gave_up = False
        self.slow: dict[str, frozenset[int]] = {}  # a node that only waits for others has no rank
        for rank in slow:
            self.slow[nodes[rank]] = self.slow.get(nodes[rank], frozenset()) | {rank}
        self._nodes, self._patience = nodes, max(_LEAST_PATIENCE, CONFIRMING * period)
        self._heard = dict.fromkeys(nodes.values(), now)
        self._awaited, self._any_reported = set(self._heard), False
        self._profiling_ends = now + FIRST_REPORT_WAIT
        self._streaks: dict[str, list[frozenset[int]]] = {}  # the ranks of each slow result
        self._named: set[int] = set()  # in the nodes' latest results

    @property
    def needs_operators(self) -> bool:
        """Whether communication operators are to be profiled, which slows the job."""
        return not self.profiled or not self._streaks.keys() <= self.slow.keys()

    def runs_on(self, node: str) -> bool:
        return node in self._heard

    def hear(self, node: str, now: float) -> None:
        """Notes that a node has finished its first profiling."""
        if not self.runs_on(node):
            return
        if not self._any_reported:
            self._any_reported, self._profiling_ends = True, now + OTHER_REPORTS_WAIT
        self._heard[node] = now
        self._awaited.discard(node)
        self.profiled |= not self._awaited

    def take(self, node: str, is_slow: bool, ranks: Iterable[int], now: float) -> frozenset[int]:
        """Takes a node's result, and returns the ranks that it clears."""
        if not self.runs_on(node):
            return frozenset()
        self.hear(node, now)  # its word on profiling may have been lost
        streak = self._end_streak(node)
        if not is_slow:
            return self.slow.pop(node, frozenset())
        named = frozenset(rank for rank in ranks if self._nodes.get(rank) == node)
        self._streaks[node] = streak = [*streak[1 - CONFIRMING :], named]
        self._named |= named
        if len(streak) == CONFIRMING:
            # The first results name nobody. A laggard that changes is no slow chip, and nor are
            # most ranks at once.
            steady = named.intersection(*filter(None, streak))
            are_few = 2 * len(self._named) <= len(self._nodes)
            known = self.slow.get(node, frozenset())
            self.slow[node] = known | steady if are_few else known
        return frozenset()

    def advance(self, now: float) -> float:
        """Acts on the waits that are over, and returns when the next one is."""
        if not self.profiled and now >= self._profiling_ends:
            self.profiled, self.gave_up = True, not self._any_reported
        for node in self.silent(now):
            self._end_streak(node)  # its verdict stands, since silence clears nothing
        if not self.profiled:
            return self._profiling_ends
        ends = (heard + self._patience for heard in self._heard.values())
        return min((end for end in ends if end > now), default=math.inf)

    def silent(self, now: float) -> list[str]:
        overdue = (node for node, heard in self._heard.items() if now >= heard + self._patience)
        return list(overdue) if self.profiled else []

    def _end_streak(self, node: str) -> list[frozenset[int]]:
        streak = self._streaks.pop(node, [])
        self._named.difference_update(*streak[-1:])
        return streak
