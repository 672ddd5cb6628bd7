"""Passes the core's orders to the executors, and their answers back."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from functools import partial

from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten, RepairOrdered
from clusterd.core.model.events import RepairAnswered
from clusterd.core.model.faults import AGENT
from clusterd.core.model.nodes import NodeFacts, NodeView
from clusterd.core.model.repairs import Executor, RepairOrder, Step
from clusterd.engine.leadership import CLAIM_PERIOD, Leadership
from clusterd.engine.port import Port
from clusterd.executors.base import Attempt, StepError, StepExecutor

log = logging.getLogger(__name__)

Executors = Mapping[tuple[Step, Executor], StepExecutor]


class Dispatcher:
    def __init__(self, engine: Port, leadership: Leadership, executors: Executors) -> None:
        self._engine, self._leadership, self._executors = engine, leadership, executors
        self._in_repair: dict[str, NodeView] = {}
        self._due: asyncio.Queue[Callable[[], Coroutine[None, None, None]]] = asyncio.Queue()
        engine.listen(self._on_effect)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                work = await self._due.get()
                tasks.create_task(work())

    def _on_effect(self, effect: Effect) -> None:
        if isinstance(effect, RepairOrdered):
            if (effect.order.step, effect.order.executor) in self._executors:
                self._due.put_nowait(partial(self._carry_out, effect.node, effect.order))
        elif isinstance(effect, NodeChanged):
            self._follow(effect.node.name, effect.node)
        elif isinstance(effect, NodeForgotten):
            self._follow(effect.name, None)

    def _follow(self, node: str, view: NodeView | None) -> None:
        before = self._in_repair.pop(node, None)
        if view and view.repair:
            self._in_repair[node] = view
        order = before.repair.order if before and before.repair else None
        is_ours = order and (order.step, order.executor) in self._executors
        if order and is_ours and not self._view_with(node, order):
            self._due.put_nowait(partial(self._call_off, node, order))

    async def _call_off(self, node: str, order: RepairOrder) -> None:
        try:
            await self._executors[order.step, order.executor].call_off(node, order)
        except Exception as error:
            is_bug = not isinstance(error, StepError)
            log.warning(
                "the %s of %s is not called off: %s", order.step, node, error, exc_info=is_bug
            )

    def _view_with(self, node: str, order: RepairOrder) -> NodeView | None:
        view = self._in_repair.get(node)
        return view if view and view.repair and view.repair.order == order else None

    async def _stands(self, node: str, order: RepairOrder) -> bool:
        while self._view_with(node, order):
            if self._leadership.holds():
                return True
            await asyncio.sleep(CLAIM_PERIOD)
        return False

    async def _carry_out(self, node: str, order: RepairOrder) -> None:
        if (view := self._view_with(node, order)) is None:
            return
        facts, report, error = view.facts or NodeFacts(), view.reports.get(AGENT), ""
        serial = (report.serial if report else "") or facts.serial
        attempt = Attempt(node, order, partial(self._stands, node, order), serial, facts.machine)
        try:
            await self._executors[order.step, order.executor].carry_out(attempt)
        except StepError as failure:
            error = str(failure)
        except Exception as bug:  # it must not end the server
            log.exception("cannot carry out the %s of node %s", order.step, node)
            error = f"internal error: {type(bug).__name__}"
        self._engine.post(RepairAnswered(node, order.id, error))
