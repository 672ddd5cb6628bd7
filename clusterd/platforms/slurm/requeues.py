"""Requeues a job when the core asks for any of its pods to go, once for each attempt."""

import asyncio
from collections.abc import Callable

from clusterd.core.model.effects import DeletePod, Write
from clusterd.core.model.events import CheckDeletion, Status
from clusterd.engine.port import Port, UnavailableError
from clusterd.platforms.slurm import commands
from clusterd.platforms.slurm.commands import SlurmError
from clusterd.platforms.slurm.drains import Drains
from clusterd.platforms.slurm.jobs import Jobs, Told


class Requeues:
    def __init__(
        self, engine: Port, jobs: Jobs, drains: Drains, answer: Callable[[Write, str], None]
    ) -> None:
        self._engine, self._jobs, self._drains, self._answer = engine, jobs, drains, answer
        self._asked: dict[str, dict[str, DeletePod]] = {}  # by job, and by key
        self._wake = asyncio.Event()

    def ask(self, write: DeletePod) -> None:
        self._asked.setdefault(write.job.id, {})[write.key] = write
        self._wake.set()

    def try_again(self) -> None:
        self._wake.set()

    async def run(self, done: Callable[[], None], failed: Callable[[str, str], None]) -> None:
        while await self._wake.wait():
            self._wake.clear()
            for key in list(self._asked):
                writes = [*self._asked[key].values()]
                try:
                    refusal = await self._requeue(self._jobs.told.get(key), writes)
                except (SlurmError, UnavailableError) as error:
                    failed(f"Job {key} requeue", f"it waits: {error}")
                    continue
                failed(f"Job {key} requeue", "")
                for write in writes:
                    self._answer(self._asked[key].pop(write.key), refusal)
                if not self._asked[key]:
                    del self._asked[key]
                done()

    async def _requeue(self, told: Told | None, writes: list[DeletePod]) -> str:
        """Returns why it is refused. A pod's uid has its attempt, so an old write finds no pod."""
        write = next((one for one in writes if told and one.pod.uid in told.pods), None)
        if told is None or write is None:
            return ""
        await self._drains.confirm(pod.node for pod in told.pods.values())
        reply = await self._engine.ask(CheckDeletion(write))
        if reply.status is Status.LOADING:
            raise UnavailableError(reply.text)
        if reply.status is not Status.OK:
            return reply.text
        # Slurm would also requeue a job that has ended, or that has been requeued and runs again.
        now = await commands.scontrol("--all", "show", "job", told.job.label)
        is_running = commands.field(now, "JobState") in ("RUNNING", "SUSPENDED")
        if is_running and commands.field(now, "Restarts") == str(told.spec.attempt):
            await self._drains.write("requeue", told.job.label)
        return ""
