"""Lets a caller speak for a job if MUNGE says that it is the job's user."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from clusterd.access import munge
from clusterd.access.identity import Identity, Role, TokenError, UndecidedError
from clusterd.platforms.slurm.jobs import Jobs

MAX_DECODING = 16


class MungeAccounts:
    def __init__(self, jobs: Jobs, poll: Callable[[], Awaitable[bool]]) -> None:
        self._jobs, self._poll = jobs, poll
        self._turns = asyncio.Semaphore(MAX_DECODING)

    def recall(self, token: str) -> Identity | None:
        """A credential is good for one call, so none is remembered."""
        if not token.startswith(munge.PREFIX):
            raise TokenError("the token is wrong")
        return None

    async def review(self, token: str) -> Identity:
        async with self._turns:
            user, claim = await munge.decode(token)
        if node := re.fullmatch(r"agent (\S+)", claim):
            if user != 0:
                raise TokenError("by MUNGE, only root may speak for a node")
            return Identity(Role.AGENT, node[1])
        if not (job := re.fullmatch(r"job (\d{1,10}) (\d{1,5})", claim)):
            raise TokenError("the MUNGE credential names no job or node")
        await self._check(user, job[1], int(job[2]))
        return Identity(Role.JOB, job[1])

    async def _check(self, user: int, key: str, attempt: int) -> None:
        jobs = self._jobs
        told = jobs.told.get(key)
        if not (
            told and told.pods and (told.spec.attempt or 0) >= attempt
        ):  # it has only just started
            jobs.wanted.add(key)
            if not await self._poll():
                raise UndecidedError("Slurm does not say whose job this is; try again")
        if (job := jobs.listed.get(key)) is None or job.user_id != user:
            raise TokenError(f"Slurm has no job {key} of the user {user}")
