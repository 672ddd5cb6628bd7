"""Carries out the steps of a repair that are the platform's: the drain, and the reboot."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial

from clusterd import slurm_text
from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten, RepairOrdered
from clusterd.core.model.events import RepairAnswered
from clusterd.core.model.repairs import Executor, RepairOrder, Step
from clusterd.engine.port import Port
from clusterd.platforms.slurm import commands, objects
from clusterd.platforms.slurm.commands import SlurmError
from clusterd.platforms.slurm.drains import Drains, reason_for
from clusterd.platforms.slurm.objects import Node

# Slurm's default, 60 s, is less than a node with GPUs takes to boot.
_SHORT_BOOT = 300
_BUSY = frozenset(("ALLOCATED", "MIXED", "COMPLETING"))


def advice(config: str) -> str:
    """Returns what in `scontrol show config` would make a reboot fail."""
    if slurm_text.line(config, "RebootProgram") in ("", "(null)"):
        return "slurm.conf has no RebootProgram, so no node can be rebooted"
    seconds = slurm_text.seconds(config, "ResumeTimeout")
    if seconds is not None and seconds < _SHORT_BOOT:
        return f"ResumeTimeout in slurm.conf gives a node only {seconds} s to reboot"
    return ""


def _not_ours(node: Node) -> str:
    return f"Slurm has it out of service for another reason: {node.reason}"


class Repairs:
    def __init__(self, engine: Port, drains: Drains, period: float) -> None:
        self._engine, self._drains, self._period = engine, drains, period
        self._standing: dict[str, RepairOrder] = {}
        self._begun: dict[str, RepairOrder] = {}
        self._due: asyncio.Queue[Callable[[], Coroutine[None, None, None]]] = asyncio.Queue()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task((await self._due.get())())

    def on_effect(self, effect: Effect) -> None:
        """A view may come before its commit, so by itself it can only end a step."""
        if isinstance(effect, RepairOrdered) and effect.order.executor is Executor.PLATFORM:
            if self._begun.get(effect.node) != effect.order:
                self._begun[effect.node] = effect.order
                self._due.put_nowait(partial(self._carry_out, effect.node, effect.order))
        elif isinstance(effect, NodeChanged):
            self._follow(effect.node.name, effect.node.repair.order if effect.node.repair else None)
        elif isinstance(effect, NodeForgotten):
            self._follow(effect.name, None)

    def _follow(self, name: str, order: RepairOrder | None) -> None:
        before = self._standing.pop(name, None)
        if order and order.executor is Executor.PLATFORM:
            self._standing[name] = order
        if before and before != order and before.step is Step.REBOOT:
            self._due.put_nowait(partial(self._call_off, name, before))

    async def _carry_out(self, name: str, order: RepairOrder) -> None:
        step, said = self._drain if order.step is Step.DRAIN else self._reboot, None
        while self._standing.get(name) == order:
            try:
                answer = await step(name, order)
            except SlurmError as error:
                answer = RepairAnswered(name, order.id, waits_for=f"Slurm: {error}")
            if answer != said:
                self._engine.post(said := answer)
            if not answer.waits_for:
                return
            await asyncio.sleep(self._period)

    async def _drain(self, name: str, order: RepairOrder) -> RepairAnswered:
        node, answer = await self._drains.settle(name), partial(RepairAnswered, name, order.id)
        if node.is_closed_by_others:
            return answer(_not_ours(node))
        if not (node.is_closed and node.is_ours):
            return answer(waits_for="its drain in Slurm")
        # The core knows who holds the devices to reset. A reboot ends jobs without GPUs too.
        is_busy = not order.devices and node.states & _BUSY
        return answer(waits_for="its jobs to end" if is_busy else "")

    async def _reboot(self, name: str, order: RepairOrder) -> RepairAnswered:
        """The reason names the order, so that a repeat does not reboot the node again."""
        if slurm_text.line(await commands.scontrol("show", "config"), "RebootProgram") == "(null)":
            return RepairAnswered(name, order.id, "slurm.conf has no RebootProgram")
        async with self._drains.lock:
            node = await objects.fetch_node(name)
            if node.is_closed_by_others:
                return RepairAnswered(name, order.id, _not_ours(node))
            if "NOT_RESPONDING" in node.states and not _is_for(node, order):
                return RepairAnswered(name, order.id, "its slurmd does not respond")
            if not _is_for(node, order) and self._standing.get(name) == order:
                reason = f"reason={_reason(order)}"
                await self._drains.write("reboot", "ASAP", "nextstate=DOWN", reason, name)
        return RepairAnswered(name, order.id)

    async def _call_off(self, name: str, order: RepairOrder) -> None:
        try:
            async with self._drains.lock:
                node = await objects.fetch_node(name)
                if _is_for(node, order) and "REBOOT_REQUESTED" in node.states:
                    await self._drains.write("cancel_reboot", name)
            await self._drains.settle(name)
        except SlurmError:
            await asyncio.sleep(self._period)
            self._due.put_nowait(partial(self._call_off, name, order))


def _reason(order: RepairOrder) -> str:
    return reason_for(f"repair ({order.id})")


def _is_for(node: Node, order: RepairOrder) -> bool:
    return (node.reason or "").startswith(_reason(order))
