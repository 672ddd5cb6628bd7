import asyncio
import os
from contextlib import asynccontextmanager

from tests.support.slurm_replay import Replay
from tests.support.waiting import running


class Scheduler:
    settings = {"slurm_poll_period": 0.05}
    requeues = True

    def __init__(self, replay):
        self._replay, self._job = replay, replay.jobs[2] | {"user_id": os.getuid()}
        replay.jobs = {2: self._job}

    def _change(self, **fields):
        self._job.update(fields)
        self._replay.publish()

    async def follow_requeues(self):
        while True:
            if (count := self._replay.writes.count("requeue 2")) > self._job["restart_cnt"]:
                self._change(job_state="PENDING", restart_cnt=count)
            await asyncio.sleep(0.01)

    def pods(self):
        attempt = self._replay.writes.count("requeue 2")
        return {name: f"2/{attempt}/{name}" for name in ("n1", "n2", "n3")}

    def replace(self, name):
        self._change(job_state="RUNNING")

    def fail(self, name, text):
        self._replay.put("output", text)
        self._change(job_state="FAILED", exit_code=256)


@asynccontextmanager
async def scheduler(folder):
    replay = Replay(folder / "slurm")
    played = Scheduler(replay)
    with replay.on_the_path():
        async with running(played.follow_requeues()):
            yield played
