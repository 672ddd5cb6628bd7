"""Limits each caller's rate and number of concurrent calls."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

BURST_SECONDS = 5
MAX_WAIT = 5  # seconds for which a call over the caller's rate waits for its turn
MAX_OPEN_CALLS = 128
MAX_TURNS = 4  # concurrent calls that may hold a buffer or a thread
SHARED_FACTOR = 10
MAX_IDLE_CALLERS = 20_000


class TokenBucket:
    """Allows `burst` calls at once, and `rate` a second after that."""

    def __init__(
        self, rate: float, burst: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._rate, self._burst, self._clock = rate, burst, clock
        self._tokens, self._filled = burst, clock()

    def is_full(self) -> bool:
        return self._refill() >= self._burst

    def wait_for(self, cost: float = 1) -> float:
        """Returns the seconds until the bucket holds `cost` tokens."""
        return max(0.0, (cost - self._refill()) / self._rate)

    def take(self) -> bool:
        return self.reserve(max_wait=0) is not None

    async def acquire(self, cost: float = 1, max_wait: float = MAX_WAIT) -> bool:
        """Waits for the tokens. Returns False at once if that would take over `max_wait`."""
        if wait := self.reserve(max_wait, cost):
            await asyncio.sleep(wait)
        return wait is not None

    def reserve(self, max_wait: float, cost: float = 1) -> float | None:
        """Takes tokens in advance. Returns the wait for them, or None if it is over `max_wait`."""
        if (wait := self.wait_for(cost)) > max_wait:
            return None
        self._tokens -= cost
        return wait

    def _refill(self) -> float:
        now = self._clock()
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._rate)
        self._filled = now
        return self._tokens


class Allowance:
    """One caller's limits. Reports have their own bucket, so no other call delays a recovery."""

    def __init__(self, rate: float, factor: int) -> None:
        rate *= factor
        self.general = TokenBucket(rate, rate * BURST_SECONDS)
        self.urgent = TokenBucket(rate, rate * BURST_SECONDS)
        self.turns = asyncio.Semaphore(MAX_TURNS * factor)
        self.most_open, self.open = MAX_OPEN_CALLS * factor, 0

    def is_full(self) -> bool:
        return self.general.is_full() and self.urgent.is_full()


_Budget = TypeVar("_Budget", TokenBucket, Allowance)


class IdleCallers(Generic[_Budget]):
    """Keeps callers' buckets between their calls, and forgets those that have refilled."""

    def __init__(self) -> None:
        self._held: OrderedDict[Hashable, _Budget] = OrderedDict()

    def take(self, caller: Hashable) -> _Budget | None:
        return self._held.pop(caller, None)

    def put(self, caller: Hashable, budget: _Budget) -> None:
        held = self._held
        for _ in range(2):  # evicts faster than it adds, at a fixed cost for each call
            if held and (len(held) >= MAX_IDLE_CALLERS or next(iter(held.values())).is_full()):
                held.popitem(last=False)
        held[caller] = budget


class Allowances:
    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._busy: dict[Hashable, Allowance] = {}
        self._idle: IdleCallers[Allowance] = IdleCallers()

    @contextmanager
    def during_call(self, caller: Hashable, shared: bool) -> Iterator[Allowance]:
        allowance = self._busy[caller] = (
            self._busy.get(caller)
            or self._idle.take(caller)
            or Allowance(self._rate, SHARED_FACTOR if shared else 1)
        )
        allowance.open += 1
        try:
            yield allowance
        finally:
            allowance.open -= 1
            if not allowance.open:
                self._idle.put(caller, self._busy.pop(caller))
