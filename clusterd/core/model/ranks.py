"""Maps between the ranks of pods and the ranks of training processes."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate

from clusterd.core.model.pods import RoleSize


class RankMap:
    """A pod's first rank is the sum of the sizes of the pods before it."""

    def __init__(self, roles: Iterable[RoleSize], seen: Mapping[int, int]) -> None:
        """`seen` has the device counts of actual pods, by pod rank. They outrank `roles`.

        A pod that neither describes is taken to be as large as the largest.
        """
        # Each key is the pod rank at which a run of equal pods begins.
        listed, end = {}, 0
        for role in (role for role in roles if role.pods):
            listed[end], end = role.ranks_per_pod, end + role.pods
        listed[end] = max([1, *listed.values(), *seen.values()])
        starts = list(listed)
        after_seen = {rank + 1: listed[starts[bisect_right(starts, rank + 1) - 1]] for rank in seen}
        sizes = {**listed, **after_seen, **seen}
        self._pods = sorted(sizes)
        self._sizes = [sizes[rank] for rank in self._pods]
        runs = zip(self._pods, self._pods[1:], self._sizes, strict=False)
        self._ranks = [0, *accumulate((stop - start) * size for start, stop, size in runs)]

    def of_pod(self, pod_rank: int) -> range:
        run = bisect_right(self._pods, pod_rank) - 1
        first = self._ranks[run] + (pod_rank - self._pods[run]) * self._sizes[run]
        return range(first, first + self._sizes[run])

    def of_pods(self, pod_ranks: Iterable[int]) -> list[int]:
        return [rank for pod_rank in sorted(pod_ranks) for rank in self.of_pod(pod_rank)]

    def pod_of(self, rank: int) -> int:
        run = bisect_right(self._ranks, rank) - 1
        return self._pods[run] + (rank - self._ranks[run]) // self._sizes[run]
