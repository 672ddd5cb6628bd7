"""Keeps the pauses of Python's cycle collector short, and its full collections rare.

Python collects when objects have grown in number. Heartbeats replace as many as they make, so young
ones would pile up for a long pause; and while a cluster is read in, full collections would take a
quarter of the time and find nothing.
"""

import asyncio
import gc
import sys
import time

from clusterd.cli import allocator
from clusterd.core.model.effects import CaughtUp, Effect

PAUSE = 0.002  # for young objects. More often than need be, and more of their cycles would grow old
SHORTEST_PERIOD, LONGEST_PERIOD = 0.05, 0.5
COUNT_PERIOD = 60
GROWTH = 1.25  # since the last full collection, which stops the server for up to a second


def next_period(period: float, pause: float) -> float:
    """A pause grows with the time since the last one."""
    return min(max(period * PAUSE / max(pause, PAUSE / 2), SHORTEST_PERIOD), LONGEST_PERIOD)


class Collector:
    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()
        self._period = LONGEST_PERIOD

    def settle(self) -> None:
        """What is there now is freed by its reference count, or lives for good."""
        gc.freeze()
        self._blocks = sys.getallocatedblocks()

    def hear(self, effect: Effect) -> None:
        if isinstance(effect, CaughtUp):
            self.settle()

    async def run(self) -> None:
        usual = gc.get_threshold()
        gc.set_threshold(*usual[:2], 10**9)
        try:
            while True:
                await self._collect_young(time.monotonic() + COUNT_PERIOD)
                if sys.getallocatedblocks() > GROWTH * self._blocks:
                    gc.collect()
                    self._blocks = sys.getallocatedblocks()
                await asyncio.to_thread(allocator.return_free_pages)
        finally:
            gc.set_threshold(*usual)

    async def _collect_young(self, until: float) -> None:
        while time.monotonic() < until:
            await asyncio.sleep(self._period)
            began = time.thread_time()
            gc.collect(1)
            self._period = next_period(self._period, time.thread_time() - began)
