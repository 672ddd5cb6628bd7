"""The queue of events for the core, which makes floods wait at their source."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable

from clusterd.core.model import events

MAX_BATCH = 256
# The rest of a flood of observations waits at its source.
MAX_QUEUED = 64
FLOOD_MEMORY = 0.1

# These come by other ways than a job's requests do, so nothing can count on their order.
_PASSABLE = (
    events.FaultsReported,
    events.AgentReported,
    events.AgentBeat,
    events.AgentDisconnected,
    events.Written,
)

Queued = tuple[events.Event, "asyncio.Future[events.Reply] | None"]


class Inbox:
    def __init__(self) -> None:
        self._queue: deque[Queued] = deque()
        self._outside: deque[asyncio.Future[None]] = deque()
        self._flooded_at = -math.inf
        self._were_passed = False

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def is_awaited(self) -> bool:
        return bool(self._queue or self._outside)

    def is_flooded(self) -> bool:
        return bool(self._outside) or time.monotonic() - self._flooded_at < FLOOD_MEMORY

    def add(self, queued: Queued) -> None:
        self._queue.append(queued)

    def add_in_front(self, found: Iterable[events.Event]) -> None:
        self._queue.extendleft((event, None) for event in found)

    async def room(self, first: bool = False) -> None:
        if self._outside or len(self._queue) >= MAX_QUEUED:
            turn = asyncio.get_running_loop().create_future()
            (self._outside.appendleft if first else self._outside.append)(turn)
            self._flooded_at = time.monotonic()
            await turn

    def take(self) -> list[Queued]:
        """Returns the next batch. In a flood, every other batch holds only jobs' requests."""
        batch = self._requests() if self.is_flooded() and not self._were_passed else []
        self._were_passed = bool(batch)
        if batch:
            return batch
        batch = [self._queue.popleft() for _ in range(min(len(self._queue), MAX_BATCH))]
        for _ in range(min(len(self._outside), MAX_QUEUED - len(self._queue))):
            if not (turn := self._outside.popleft()).done():
                turn.set_result(None)
        return batch

    def _requests(self) -> list[Queued]:
        requests, passed, queue = list[Queued](), list[Queued](), self._queue
        while queue and isinstance(queue[0][0], (*_PASSABLE, events.JobRequest)):
            is_request = isinstance(queue[0][0], events.JobRequest)
            (requests if is_request else passed).append(queue.popleft())
        queue.extendleft(reversed(passed))
        return requests
