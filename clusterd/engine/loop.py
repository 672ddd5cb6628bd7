"""The single writer: take a batch of events, step the core, commit, then let the effects out."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from clusterd import drivers
from clusterd.core.model import events
from clusterd.core.model.config import Config
from clusterd.core.model.effects import CaughtUp, Effect, JobFaultsChanged, Journaled, NodeChanged
from clusterd.core.model.records import Snapshot
from clusterd.core.step import Core
from clusterd.engine import answers, backlog, relay, texts
from clusterd.engine.clock import Clock
from clusterd.engine.inbox import Inbox, Queued
from clusterd.engine.leadership import Leadership
from clusterd.engine.port import Store, StoreError, UnavailableError

log = logging.getLogger(__name__)

# What can be observed again is stored this late, and this many rows at a time.
OBSERVED_DELAY = 0.1
OBSERVED_ROWS = 200
# A deadline that is noticed this late means that the process was frozen.
STALL = 5
STORE_RETRY = 0.25
MAX_UNSTORED = 100_000

# These say how things are, not what was decided, so they need not wait for a lost store.
_OBSERVED_EFFECTS = (NodeChanged, JobFaultsChanged, CaughtUp)

_NOT_LEADING = "this server does not hold the leader's lease"


class Engine:
    def __init__(
        self,
        config: Config,
        store: Store,
        clock: Clock | None = None,
        leadership: Leadership | None = None,
        forwarded: relay.ForwardedRequests | None = None,
    ) -> None:
        self.config, self._store, self._clock = config, store, clock or Clock()
        self._leadership, self._forwarded = leadership or Leadership(), forwarded
        self._core = Core(
            config, drivers.find(), Snapshot(), self._clock()
        )  # until this server leads
        self._inbox = Inbox()
        self._problems: dict[str, events.ProblemSeen] = {}  # all that a standby keeps of its events
        self._listeners: list[Callable[[Effect], None]] = []
        self._held: deque[Effect] = deque()
        self._unanswered = answers.Unanswered()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="commit")
        self._work = asyncio.Event()
        self._store_by, self._stepped_at = math.inf, -math.inf
        self._commit_error = ""
        self._closing = False
        self._leadership.listen(self._work.set)
        self.started = asyncio.Event()  # what was restored has been published

    @property
    def synced(self) -> bool:
        return self._core.world.synced

    @property
    def platform_lost(self) -> bool:
        return self._core.world.platform_lost

    @property
    def standing_by(self) -> bool:
        return not self._leadership.elected.is_set()

    @property
    def store_error(self) -> str:
        return self._commit_error or self._leadership.error

    def listen(self, listener: Callable[[Effect], None]) -> None:
        self._listeners.append(listener)

    def post(self, event: events.Event) -> None:
        event = texts.cleaned(event)
        if not self.standing_by:
            if self._inbox or not self._core.absorbs(event, self._clock()):
                self._inbox.add((event, None))
                self._work.set()
        elif isinstance(event, events.ProblemSeen):
            self._problems[event.subject] = event
            if not event.cause:
                del self._problems[event.subject]

    async def room(self, first: bool = False) -> None:
        await self._inbox.room(first)

    def is_flooded(self) -> bool:
        return self._inbox.is_flooded()

    async def ask(self, request: events.Request) -> events.Reply:
        request = texts.cleaned(request)
        if self.standing_by and self._forwarded and isinstance(request, events.OperatorRequest):
            return await relay.pass_on(self._forwarded, request)
        if self._closing:
            raise UnavailableError("the server is stopping")
        is_kept = request.is_report and not self.standing_by
        if not is_kept and (self._commit_error or not self._leadership.holds()):
            raise UnavailableError(self.store_error or _NOT_LEADING)
        reply: asyncio.Future[events.Reply] = asyncio.get_running_loop().create_future()
        self._inbox.add((request, reply))
        self._work.set()
        return await reply

    def close(self) -> None:
        """Makes `run` return, once it has stored all that it can."""
        self._closing = True
        self._work.set()

    async def run(self) -> None:
        """Loads the store and runs until `close`. Call it once this server has been elected."""
        with self._thread:
            snapshot = await asyncio.get_running_loop().run_in_executor(
                self._thread, self._store.load
            )
            self._clock.follow_system()
            self._core = Core(self.config, drivers.find(), snapshot, self._clock())
            self._inbox.add_in_front(self._problems.values())
            await self._turn()
            self.started.set()
            while not self._closing or self._inbox:
                await self._wait()
                await self._turn()
            while not backlog.is_empty(self._core.changes) and await self._commit(OBSERVED_ROWS):
                pass

    async def _wait(self) -> None:
        if self._inbox.is_awaited or self._core.world.store_lost != bool(self._commit_error):
            await asyncio.sleep(0)
            return
        delay = min(self._core.next_deadline, self._store_by) - self._clock()
        self._work.clear()
        loop = asyncio.get_running_loop()
        # The loop's timers are coarser than the clock, and one that fires early would spin.
        timer = None if math.isinf(delay) else loop.call_later(delay + 0.001, self._work.set)
        await self._work.wait()
        if timer:
            timer.cancel()

    def _admit(self, batch: list[Queued], now: float) -> list[Queued]:
        # Without the lease no signal goes out, so no deadline may pass, commit or no commit.
        if not (self._commit_error or self._leadership.holds()):
            self._lose_store(self._leadership.error or _NOT_LEADING)
        was_lost = self._core.world.store_lost
        if self._commit_error:
            news: list[Queued] = [] if was_lost else [(events.StoreLost(), None)]
            return news + [queued for queued in batch if not self._refuses(*queued)]
        if was_lost:
            batch.insert(0, (events.Stalled(), None))
        # Deadlines that the last step has left for this one are not late.
        elif (late := now - max(self._core.next_deadline, self._stepped_at)) > STALL:
            log.warning("a deadline is %.0f s late", late)
            batch.insert(0, (events.Stalled(), None))
        return batch

    async def _turn(self) -> None:
        batch = self._inbox.take()
        # What the core has taken cannot be taken back, so the database is tried first.
        if not self._commit_error and any(
            isinstance(one, events.Request) and one.is_order for one, _ in batch
        ):
            await self._commit(0)
        if step := self._clock.follow_system():
            now = self._clock()
            self._core.set_clock(now - step, now)
            self._store_by += step
            self._stepped_at += step
        now = self._clock()
        batch, self._stepped_at = self._admit(batch, now), now
        output = self._core.step((event for event, _ in batch), now)
        for error in output.errors:
            log.error("internal error", exc_info=error)
        changes = self._core.changes
        if changes.urgent and not self._commit_error:
            await self._commit(0)
        if self._commit_error or not self._leadership.holds():
            self._hold(output.effects)
        else:
            self._held += output.effects
        self._release()
        for (_, future), reply in zip(batch, output.replies, strict=True):
            if future and reply and not future.done():
                self._answer(future, reply)
        if self._clock() >= self._store_by and await self._commit(OBSERVED_ROWS):
            self._release()
        if backlog.is_empty(changes) and not self._commit_error:
            self._store_by = math.inf
        elif self._store_by == math.inf:
            self._store_by = now + OBSERVED_DELAY

    async def _commit(self, observed_rows: int) -> bool:
        """Returns False if it failed. The rows are kept, and no job moves until a retry works."""
        changes = self._core.changes
        rows = backlog.next_commit(changes, observed_rows)
        try:
            if not self._leadership.holds():
                raise StoreError(self._leadership.error or _NOT_LEADING)
            await asyncio.get_running_loop().run_in_executor(self._thread, self._store.commit, rows)
        except StoreError as error:
            self._lose_store(str(error))
            del changes.entries[:-MAX_UNSTORED]
            return False
        backlog.remove(changes, rows)
        if self._commit_error:
            log.warning("the database works again")
            self._commit_error = ""
        return True

    def _lose_store(self, why: str) -> None:
        if not self._commit_error:
            log.error("%s; no job moves meanwhile", why)
        self._commit_error, self._store_by = why, self._clock() + STORE_RETRY

    def _refuses(self, event: events.Event, future: "asyncio.Future[events.Reply] | None") -> bool:
        if future is None or (isinstance(event, events.Request) and event.is_report):
            return False
        if not future.done():
            future.set_exception(UnavailableError(self._commit_error))
        return True

    def _answer(self, future: "asyncio.Future[events.Reply]", reply: events.Reply) -> None:
        if self._commit_error and reply.status is events.Status.OK:
            self._unanswered.add(future, reply, self._commit_error)
        else:
            future.set_result(reply)

    def _release(self) -> None:
        while self._held and not self._commit_error:
            # The process may have been frozen since the commit, and another may lead by now.
            if self._leadership.holds():
                self._tell(self._held.popleft())
            else:
                self._lose_store(self._leadership.error or _NOT_LEADING)
        if not self._commit_error:
            self._unanswered.answer_all()

    def _hold(self, effects: list[Effect]) -> None:
        """Keeps effects until the store is back, except those that only describe health."""
        for effect in effects:
            if isinstance(effect, _OBSERVED_EFFECTS):
                self._tell(effect)
            elif len(self._held) < MAX_UNSTORED or not isinstance(effect, Journaled):
                self._held.append(effect)

    def _tell(self, effect: Effect) -> None:
        for listener in self._listeners:
            try:
                listener(effect)
            except Exception:
                log.exception("internal error in handling %s", type(effect).__name__)
