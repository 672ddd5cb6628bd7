"""Orders, paces and retries the writes to the API server."""

import asyncio
import logging
import random
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from http import HTTPStatus

from clusterd.access.allowances import TokenBucket
from clusterd.kubeclient.api import ApiError

log = logging.getLogger(__name__)

Action = Callable[[], Awaitable[None]]
Done = Callable[[str], None]  # gets "" on success, or why the write has failed for good

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 5
_REST_IN_A_FLOOD = 0.05
_DENIALS = 10  # an API server that is starting refuses everyone until it has loaded the roles
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class Priority(IntEnum):
    RECOVERY = 0  # a job waits for it
    EVICTION = 1  # a job waits for it too, but thousands come at once, and restarts are slow
    HEALTH = 2  # the scheduler acts on it
    BULK = 3


# Each priority has its own limit, so slow writes of one priority hold up no other.
_IN_FLIGHT = {Priority.RECOVERY: 16, Priority.EVICTION: 16, Priority.HEALTH: 4, Priority.BULK: 2}
# The scheduler should learn of broken nodes while it places the evicted pods.
_EVICTIONS_IN_A_ROW = 4
_HEALTH_FIRST = (Priority.RECOVERY, Priority.HEALTH, Priority.EVICTION, Priority.BULK)


class RefusedError(Exception):
    """An action raises this when trying again would not help."""


class NotYetError(Exception):
    """An action raises this to be tried again."""


@dataclass
class _Entry:
    action: Action
    priority: Priority
    waiters: list[Done] = field(default_factory=list)
    failures: int = 0
    denials: int = 0


class WriteQueue:
    """Holds at most one waiting action for each key, and runs at most one at a time."""

    def __init__(self, rate: float, is_flooded: Callable[[], bool] = lambda: False) -> None:
        """While `is_flooded`, writes below RECOVERY slow down, to leave the CPU to the core."""
        self._tokens, self._is_flooded = TokenBucket(rate, max(rate, 1)), is_flooded
        self._throttle: asyncio.TimerHandle | None = None
        self._waiting: dict[str, _Entry] = {}
        self._ready: dict[Priority, OrderedDict[str, None]] = {p: OrderedDict() for p in Priority}
        self._busy: set[str] = set()  # in flight, or pausing after a failure
        self._in_flight = dict.fromkeys(Priority, 0)
        self._evictions = 0  # since the last HEALTH write
        self._wake = asyncio.Event()

    def submit(
        self, key: str, action: Action, priority: Priority, done: Done | None = None
    ) -> None:
        """Queues `action`. It replaces one that waits under `key`, and inherits that one's `done`.

        `action` may run several times, so it should read the present state each time.
        """
        entry = self._waiting.setdefault(key, _Entry(action, priority))
        if priority < entry.priority:
            self._ready[entry.priority].pop(key, None)
            entry.priority = priority
        entry.action = action
        if done and done not in entry.waiters:
            entry.waiters.append(done)
        self._offer(key)

    def holds(self, key: str) -> bool:
        return key in self._waiting or key in self._busy

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._wake.wait()
                # The token comes first, so that it goes to what is most urgent by then.
                if wait := self._tokens.wait_for():
                    await asyncio.sleep(max(wait, 0.001))
                    continue
                if (priority := self._next_priority()) is None:
                    self._wake.clear()
                    continue
                key, _ = self._ready[priority].popitem(last=False)
                self._tokens.take()
                self._busy.add(key)
                self._in_flight[priority] += 1
                tasks.create_task(self._attempt(key, self._waiting.pop(key)))

    def _next_priority(self) -> Priority | None:
        order = _HEALTH_FIRST if self._evictions >= _EVICTIONS_IN_A_ROW else tuple(Priority)
        found = next((one for one in order if self._ready[one] and self._may_start(one)), None)
        if found is Priority.EVICTION:
            self._evictions += 1
        elif found is Priority.HEALTH:
            self._evictions = 0
        return found

    def _may_start(self, priority: Priority) -> bool:
        if self._in_flight[priority] >= _IN_FLIGHT[priority]:
            return False
        if priority is Priority.RECOVERY:
            return True
        if self._throttle:
            return False
        if self._is_flooded():
            self._throttle = asyncio.get_running_loop().call_later(
                _REST_IN_A_FLOOD, self._end_throttle
            )
        return True

    def _end_throttle(self) -> None:
        self._throttle = None
        self._wake.set()

    def _offer(self, key: str) -> None:
        if key in self._waiting and key not in self._busy:
            self._ready[self._waiting[key].priority][key] = None
            self._wake.set()

    def _release(self, key: str) -> None:
        self._busy.remove(key)
        self._offer(key)

    async def _attempt(self, key: str, entry: _Entry) -> None:
        error = ""
        try:
            await entry.action()
        except ApiError as failure:
            is_denied = failure.status in _DENIED
            entry.denials += is_denied
            if failure.may_pass or (is_denied and entry.denials <= _DENIALS):
                log.debug("will try %s again: %s", key, failure)
                self._retry(key, entry, failure.retry_after)
                return
            error = str(failure)
        except NotYetError:
            self._retry(key, entry, 0)
            return
        except RefusedError as refusal:
            error = str(refusal)
        except Exception as bug:  # it must not stop the other writes
            log.exception("cannot write %s", key)
            error = repr(bug)
        finally:
            self._in_flight[entry.priority] -= 1
            self._wake.set()
        if error and not entry.waiters:
            log.warning("cannot write %s: %s", key, error)
        self._release(key)
        for done in entry.waiters:
            done(error)

    def _retry(self, key: str, entry: _Entry, at_least: float) -> None:
        retry = replace(entry, failures=entry.failures + 1)
        if newer := self._waiting.get(key):
            retry.action, retry.priority = newer.action, min(newer.priority, entry.priority)
            retry.waiters += [done for done in newer.waiters if done not in entry.waiters]
        self._waiting[key] = retry
        pause = min(_FIRST_PAUSE * 2 ** min(entry.failures, 10), _LONGEST_PAUSE)
        pause = max(pause * random.uniform(0.5, 1), at_least)
        asyncio.get_running_loop().call_later(pause, self._release, key)


async def rounds(changed: asyncio.Event, spacing: float) -> AsyncIterator[None]:
    """Yields at once, and then after each change, but at least `spacing` seconds apart."""
    while True:
        changed.clear()
        yield
        await asyncio.sleep(spacing)
        await changed.wait()
