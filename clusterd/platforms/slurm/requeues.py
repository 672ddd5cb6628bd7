"""Requeues a job when the core asks for any of its pods to go, once for each attempt."""

import asyncio
import time
from collections.abc import Callable

from clusterd.core.health.presence import is_down
from clusterd.core.model.effects import DeletePod, Effect, Grounds, NodeChanged, Write
from clusterd.core.model.events import CheckDeletion, Status
from clusterd.core.model.nodes import AgentState
from clusterd.engine.port import Port, UnavailableError
from clusterd.kubeclient.problems import Problems
from clusterd.platforms.slurm import commands
from clusterd.platforms.slurm.commands import SlurmError
from clusterd.platforms.slurm.drains import Drains
from clusterd.platforms.slurm.jobs import Jobs, Told
from clusterd.slurm_text import PING_TIME, expand, field


class Requeues:
    def __init__(
        self,
        engine: Port,
        jobs: Jobs,
        drains: Drains,
        problems: Problems,
        answer: Callable[[Write, str], None],
    ) -> None:
        self._engine, self._jobs, self._drains = engine, jobs, drains
        self._problems, self._answer = problems, answer
        self._asked: dict[str, dict[str, DeletePod]] = {}  # by job, and by key
        self._since: dict[str, float] = {}
        self._lost: set[str] = set()  # nodes that the core takes for dead
        self._heard: set[str] = set()  # nodes whose agents report
        self._wake = asyncio.Event()
        self.slurmd_timeout = 300

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            node = effect.node
            (self._lost.add if any(map(is_down, node.findings)) else self._lost.discard)(node.name)
            is_heard = node.agent is AgentState.REPORTING
            (self._heard.add if is_heard else self._heard.discard)(node.name)

    def ask(self, write: DeletePod) -> None:
        self._asked.setdefault(write.job.id, {})[write.key] = write
        self._since.setdefault(write.job.id, time.monotonic())
        self._wake.set()

    def try_again(self) -> None:
        self._wake.set()

    async def run(self, done: Callable[[], None]) -> None:
        while await self._wake.wait():
            self._wake.clear()
            for key in list(self._asked):
                writes = [*self._asked[key].values()]
                try:
                    refusal = await self._requeue(self._jobs.told.get(key), writes)
                except (SlurmError, UnavailableError) as error:
                    self._problems.set(f"Job {key} requeue", f"it waits: {error}")
                    continue
                self._problems.set(f"Job {key} requeue", "")
                for write in writes:
                    self._answer(self._asked[key].pop(write.key), refusal)
                if not self._asked[key]:
                    del self._asked[key], self._since[key]
                done()

    def _may_be_dead(self, told: Told, writes: list[DeletePod]) -> str:
        """Names a node that Slurm must give up first.

        If it does so after the requeue, 22.05 starts the job with no GPUs. Nor would the job
        start any sooner, since it cannot complete on a dead node.
        """
        is_early = time.monotonic() < self._since[told.spec.id] + self.slurmd_timeout + PING_TIME
        failed = {write.pod.name for write in writes if write.grounds is Grounds.OWN_FAILURE}
        for name in expand(told.job.nodes or "") if self.slurmd_timeout else ():
            is_suspect = name in self._lost or (name in failed and name not in self._heard)
            if (is_suspect and is_early) or self._drains.is_silent(name):
                return name
        return ""

    async def _requeue(self, told: Told | None, writes: list[DeletePod]) -> str:
        """Returns why it is refused. A pod's uid has its attempt, so an old write finds no pod."""
        pods = told.pods if told and not told.spec.controller.halt else {}
        live = (one for one in writes if (pod := pods.get(one.pod.uid)) and not pod.terminating)
        if told is None or (write := next(live, None)) is None:
            return ""
        if name := self._may_be_dead(told, writes):
            raise UnavailableError(f"Slurm has yet to find out that {name} is down")
        await self._drains.confirm(pod.node for pod in pods.values())
        reply = await self._engine.ask(CheckDeletion(write))
        if reply.status is Status.LOADING:
            raise UnavailableError(reply.text)
        if reply.status is not Status.OK:
            return reply.text
        # Slurm would also requeue a job that has ended, or that has been requeued and runs again.
        now = await commands.scontrol("--all", "show", "job", told.job.label)
        is_running = field(now, "JobState") in ("RUNNING", "SUSPENDED")
        if is_running and field(now, "Restarts") == str(told.spec.attempt):
            await self._drains.write("requeue", told.job.label)
        return ""
