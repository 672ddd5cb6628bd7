"""Elects the one server on a database that decides. The others stand by."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Protocol

from clusterd.engine.port import StoreError

log = logging.getLogger(__name__)

CLAIM_PERIOD = 0.2


class Lease(Protocol):
    """The leader's lease in the database. Its methods block, and may raise StoreError."""

    seconds: float

    def claim(self) -> bool:
        """Takes the lease if it is free."""

    def renew(self) -> bool:
        """Returns False once another server has taken the lease."""

    def give_up(self) -> None: ...


class Leadership:
    """A server leads once. When it is deposed, `run` returns, and it must start afresh."""

    def __init__(
        self, lease: Lease | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._lease, self._clock = lease, clock
        self._held_until = -math.inf if lease else math.inf
        self._alone_until = -math.inf
        self._listeners: list[Callable[[], None]] = []
        self.elected = asyncio.Event()
        self.settled = asyncio.Event()  # it knows whether it starts as leader or standby
        self.deposed = False
        self.error = ""
        if lease is None:
            self.elected.set()
            self.settled.set()

    @property
    def is_contested(self) -> bool:
        """Returns whether there may be other servers at all."""
        return self._lease is not None

    def holds(self) -> bool:
        """Returns whether it is certain that no other server leads."""
        return self._clock() < self._held_until

    def may_publish(self) -> bool:
        """Like `holds`, but also true while the database is away, since nobody can take over."""
        return self.holds() or self._clock() < self._alone_until

    def listen(self, listener: Callable[[], None]) -> None:
        """`listener` is called whenever `holds` or `may_publish` may have become true."""
        self._listeners.append(listener)

    async def run(self) -> None:
        if self._lease is None:
            await asyncio.Future()
            return
        while not await self._try(self._lease, self._lease.claim):
            self.settled.set()
            await asyncio.sleep(CLAIM_PERIOD)
        log.info("this server leads")
        self.elected.set()
        self.settled.set()
        while await self._try(self._lease, self._lease.renew) is not False:
            pause = CLAIM_PERIOD if self.error else self._lease.seconds / 4
            await asyncio.sleep(pause)
        log.warning("another server leads now")
        self._held_until = self._alone_until = -math.inf
        self.deposed = True

    async def _try(self, lease: Lease, attempt: Callable[[], bool]) -> bool | None:
        """Returns None if the database did not answer."""
        # Counted from before the question, our lease ends no later than the database thinks.
        asked, held = self._clock(), None
        try:
            async with asyncio.timeout(lease.seconds):
                held = await asyncio.to_thread(attempt)
        except (StoreError, TimeoutError) as error:
            self.error = str(error) or "the database does not answer"
            if self.elected.is_set():
                # A failure from before a freeze is too old to count by the time that we wake.
                self._alone_until = asked + 2 * lease.seconds + CLAIM_PERIOD
        else:
            self.error, self._alone_until = "", -math.inf
            self._held_until = asked + lease.seconds if held else -math.inf
        for listener in self._listeners:
            listener()
        return held

    async def resign(self) -> None:
        """Lets a standby take over at once. `run` must have been cancelled."""
        if self._lease and self.holds():
            self._held_until = -math.inf
            with contextlib.suppress(StoreError, TimeoutError):
                async with asyncio.timeout(1):
                    await asyncio.to_thread(self._lease.give_up)
