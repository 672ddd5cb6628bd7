"""Polls Slurm, and passes the core's writes on to it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from clusterd import slurm_text, slurm_words
from clusterd.core.model.config import Capabilities, RepairMode
from clusterd.core.model.effects import DeletePod, Effect, JobChanged, Write
from clusterd.core.model.events import PlatformLost, PluginSeen, Synced
from clusterd.core.model.repairs import Executor, Step
from clusterd.kubeclient.problems import Problems
from clusterd.platforms.base import Context, Platform
from clusterd.platforms.slurm import commands, objects, repairs
from clusterd.platforms.slurm.accounts import MungeAccounts
from clusterd.platforms.slurm.commands import SlurmError
from clusterd.platforms.slurm.drains import Drains
from clusterd.platforms.slurm.jobs import Jobs
from clusterd.platforms.slurm.nodes import Nodes
from clusterd.platforms.slurm.requeues import Requeues

# Between polls that launchers or writes ask for, since each costs slurmctld a lock.
_SHORTEST_PAUSE = 2
_SUBJECT = "Slurm"


class Slurm(Platform):
    capabilities = Capabilities()

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        engine, self._period = context.engine, context.settings.slurm_poll_period
        self._problems = Problems(engine.post)
        self._nodes, self._jobs = Nodes(engine, self._problems), Jobs(context, self._problems)
        self._drains = Drains(context.leadership, self._problems)
        self._repairs = repairs.Repairs(engine, self._drains, self._period)
        self._requeues = Requeues(engine, self._jobs, self._drains, self._problems, self.answer)
        self.accounts = MungeAccounts(self._jobs, self._next_poll)
        self.reword = slurm_words.reword
        self._is_due, self._is_synced = asyncio.Event(), False
        self._polled: asyncio.Future[bool] = asyncio.Future()

    async def cluster_ids(self) -> Mapping[str, str]:
        settings = self.context.settings
        try:
            config = await commands.scontrol("show", "config")
        except SlurmError as error:
            self._problems.set(_SUBJECT, str(error))
            raise
        self._requeues.slurmd_timeout = slurm_text.seconds(config, "SlurmdTimeout") or 0
        reboots = settings.executors.get(Step.REBOOT) is Executor.PLATFORM
        if reboots and settings.repair is not RepairMode.OFF:
            self._problems.set("Slurm's reboots", repairs.advice(config))
        return {"ClusterName": slurm_text.line(config, "ClusterName")}

    async def run(self) -> None:
        self.context.engine.post(PluginSeen(False))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._drains.run())
            tasks.create_task(self._repairs.run())
            tasks.create_task(self._requeues.run(self._is_due.set))
            while True:
                polled, self._polled = self._polled, asyncio.Future()
                self._is_due.clear()
                polled.set_result(await self._poll())
                await asyncio.sleep(min(self._period, _SHORTEST_PAUSE))
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._period - _SHORTEST_PAUSE):
                        await self._is_due.wait()

    async def _poll(self) -> bool:
        engine = self.context.engine
        try:
            nodes, jobs = await objects.fetch()
        except SlurmError as error:
            self._problems.set(_SUBJECT, f"nodes and jobs are shown as last seen: {error}")
            if self._is_synced:
                engine.post(PlatformLost())
            self._is_synced = False
            return False
        self._problems.set(_SUBJECT, "")
        self._drains.update(nodes)
        await self._nodes.update(nodes)
        await self._jobs.update(jobs)
        if not self._is_synced:
            engine.post(Synced())
        self._is_synced = True
        self._requeues.try_again()
        return True

    async def _next_poll(self) -> bool:
        self._is_due.set()
        return await asyncio.shield(self._polled)

    def apply(self, write: Write) -> None:
        if isinstance(write, DeletePod):
            self._requeues.ask(write)
        else:
            self.answer(write)

    def on_effect(self, effect: Effect) -> None:
        super().on_effect(effect)
        self._drains.on_effect(effect)
        self._repairs.on_effect(effect)
        self._requeues.on_effect(effect)
        if isinstance(effect, JobChanged) and not self._is_synced:
            self._jobs.wanted.add(effect.job.spec.id)  # it may have no GPUs


PLATFORM = Slurm
