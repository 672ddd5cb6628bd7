"""Carries copies to a rank on another node, on a Gloo group of their own, host to host."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from clusterd.client.training.group import TIMEOUT


class Neighbours:
    def __init__(self, ring: Sequence[int], rank: int, prefix: str) -> None:
        store = dist.PrefixStore(  # type: ignore[attr-defined]
            f"{prefix}/{ring[0]}", dist.distributed_c10d._get_default_store()
        )
        place = ring.index(rank)
        self._group: Any = dist.ProcessGroupGloo(store, place, len(ring), TIMEOUT)
        self._next, self._previous = (place + 1) % len(ring), (place - 1) % len(ring)

    def _swap(self, sent: Sequence[torch.Tensor], received: Sequence[torch.Tensor]) -> None:
        works = [self._group.recv([each], self._previous, n) for n, each in enumerate(received)]
        works += [self._group.send([each], self._next, n) for n, each in enumerate(sent)]
        for work in works:
            work.wait()

    def exchange(
        self,
        sent: Sequence[torch.Tensor],
        places: Sequence[Callable[[int], torch.Tensor]],
    ) -> None:
        """Each of `places` gives room of that size for one of the neighbour's buffers."""
        sizes = torch.zeros(len(places) + 1, dtype=torch.int64)  # Gloo sends nothing empty
        self._swap([torch.tensor([*map(len, sent), 0])], [sizes])
        found = zip(places, sizes.tolist(), strict=False)
        self._swap([each for each in sent if len(each)], [place(n) for place, n in found if n])
