"""Keeps the pauses of Python's cycle collector short, and its full collections rare.

Python collects when objects have grown in number. Heartbeats replace as many as they make, so young
ones would pile up for a long pause; and while a cluster is read in, full collections would take a
quarter of the time and find nothing.
"""

import asyncio
import gc
import sys

from clusterd.cli import allocator
from clusterd.core.effects import CaughtUp, Effect

YOUNG_PERIOD = 0.5
LOOKS_BETWEEN_COUNTS = 120
GROWTH = 1.25  # since the last full collection, which stops the server for up to a second


class Collector:
    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()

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
                for _ in range(LOOKS_BETWEEN_COUNTS):
                    await asyncio.sleep(YOUNG_PERIOD)
                    gc.collect(1)
                if sys.getallocatedblocks() > GROWTH * self._blocks:
                    gc.collect()
                    self._blocks = sys.getallocatedblocks()
                await asyncio.to_thread(allocator.return_free_pages)
        finally:
            gc.set_threshold(*usual)
