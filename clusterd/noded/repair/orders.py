"""Takes the server's orders one at a time, and runs none of them twice."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from clusterd.core.model.repairs import Step
from clusterd.noded.repair.steps import Steps
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.commands import RepairError
from clusterd.probing.readings import tidy
from clusterd.wire.agent_pb2 import AgentOrders

REMEMBERED = 64
CUT_OFF = "the agent stopped while it ran, so its result is not known"

log = logging.getLogger(__name__)


class Orders:
    def __init__(
        self,
        steps: Steps,
        tracker: FaultTracker,
        save: Callable[[], Awaitable[None]],
        answer: Callable[[str, str], None],
    ) -> None:
        self._steps, self._tracker, self._save, self._answer = steps, tracker, save, answer
        self._results = tracker.state.orders
        self._unstored: dict[str, str] = {}  # the latest result that may be worked out again
        self._current: AgentOrders.Repair | None = None
        self._is_withdrawn = False
        self._checking: asyncio.Task[None] | None = None
        self._arrived = asyncio.Event()

    def take(self, order: AgentOrders.Repair) -> None:
        """One that finds another running is dropped: the server repeats it if it still stands."""
        if self._current and self._current.id == order.id:
            return
        if (result := (self._results | self._unstored).get(order.id)) is not None:
            self._answer(order.id, result)
        elif self._current:
            self.withdraw(self._current.id)
        else:
            self._current, self._is_withdrawn = order, False
            self._arrived.set()

    def withdraw(self, order: str) -> None:
        """A check is stopped. A reset or reboot whose command has begun goes on."""
        if self._current and self._current.id == order and not self._is_withdrawn:
            self._is_withdrawn = True
            if self._checking:
                self._checking.cancel()

    async def run(self) -> None:
        await self._steps.restore()
        if self._results:
            self._answer(*list(self._results.items())[-1])
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            order = self._current
            assert order
            error = await self._result_of(order)
            if order.id in self._results:
                self._results[order.id] = error
                with suppress(RepairError):  # it then stays stored as cut off
                    await self._save()
            else:
                self._unstored = {order.id: error}
            self._current = None
            self._answer(order.id, error)

    async def _result_of(self, order: AgentOrders.Repair) -> str:
        name = tidy(f"{order.step} {order.id}")
        log.info("%s is ordered", name)
        try:
            await self._carry_out(order)
        except Exception as error:
            is_bug = not isinstance(error, RepairError)
            log.warning("%s failed: %s", name, error, exc_info=is_bug)
            return tidy(repr(error) if is_bug else str(error), 900)
        log.info("%s is done", name)
        return ""

    async def _carry_out(self, order: AgentOrders.Repair) -> None:
        if not order.boot or order.boot != self._tracker.state.boot:
            raise RepairError("the order is for another boot of the node")
        if order.step not in self._steps.permitted(self._tracker.report().devices):
            raise RepairError(f"the node's own file permits no {order.step}")
        self._confirm()
        if order.step == Step.CHECK:
            await self._check()
            return
        self._results[order.id] = CUT_OFF
        for old in list(self._results)[:-REMEMBERED]:
            del self._results[old]
        await self._save()
        self._confirm()
        if order.step == Step.RESET:
            await self._steps.reset(order.devices, self._confirm)
        else:
            await self._steps.reboot()

    async def _check(self) -> None:
        self._checking = asyncio.create_task(self._steps.check())
        try:
            await self._checking
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():  # the agent is stopping
                raise
            self._confirm()
        finally:
            self._checking = None

    def _confirm(self) -> None:
        if self._is_withdrawn:
            raise RepairError("the order was withdrawn")
