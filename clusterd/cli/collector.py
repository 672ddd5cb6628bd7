"""Keeps the garbage collector's pauses short, and glibc from holding on to freed memory.

Python collects when allocations outnumber deallocations. Heartbeats free as many objects as they
make, so young objects would pile up for one long pause. And while a cluster loads, full collections
would take a quarter of the time and find nothing.
"""

import asyncio
import ctypes
import gc
import sys
import time
from collections.abc import Callable

from clusterd.core.model.effects import CaughtUp, Effect

PAUSE = 0.002  # the aim for a young collection; a shorter one would promote more garbage
SHORTEST_PERIOD, LONGEST_PERIOD = 0.05, 0.5
MOST_YOUNG = 20_000  # Python collects by itself only then, or it would walk each survivor twice
COUNT_PERIOD = 60
GROWTH = 1.25  # since the last full collection, which stops the server for up to a second
BLOCKS_OF_A_CALL = 250  # what a connected agent or launcher holds, which is no garbage

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "gnu_get_libc_version")


def share_one_heap() -> None:
    """Lets each thread reuse what another has freed. Call it before threads start."""
    if _is_glibc:
        _libc.mallopt(_M_ARENA_MAX, 1)


def next_period(period: float, pause: float) -> float:
    """Scales the period so that the next pause is about `PAUSE`."""
    return min(max(period * PAUSE / max(pause, PAUSE / 2), SHORTEST_PERIOD), LONGEST_PERIOD)


class Collector:
    def __init__(self, open_calls: Callable[[], int] = lambda: 0) -> None:
        self._open_calls, self._period = open_calls, LONGEST_PERIOD
        self._count()

    def _count(self) -> None:
        self._blocks, self._calls = sys.getallocatedblocks(), self._open_calls()

    def _has_grown(self) -> bool:
        explained = BLOCKS_OF_A_CALL * max(self._open_calls() - self._calls, 0)
        return sys.getallocatedblocks() > GROWTH * self._blocks + explained

    def settle(self) -> None:
        """Exempts the existing objects from collection: they live for good, or form no cycles."""
        gc.freeze()
        self._count()

    def hear(self, effect: Effect) -> None:
        if isinstance(effect, CaughtUp):
            self.settle()

    async def run(self) -> None:
        usual = gc.get_threshold()
        gc.set_threshold(MOST_YOUNG, usual[1], 10**9)
        try:
            while True:
                await self._collect_young(time.monotonic() + COUNT_PERIOD)
                if self._has_grown():
                    gc.collect()
                    self._count()
                if _is_glibc:  # by itself it returns only the pages at the heap's end
                    await asyncio.to_thread(_libc.malloc_trim, ctypes.c_size_t(0))
        finally:
            gc.set_threshold(*usual)

    async def _collect_young(self, until: float) -> None:
        while time.monotonic() < until:
            await asyncio.sleep(self._period)
            began = time.thread_time()
            gc.collect(1)
            self._period = next_period(self._period, time.thread_time() - began)
