"""The detection of slow ranks: its errors, and its cost to a rank and to the server.

python -m benchmarks.slow noise [--hours 1000] | rank | server [--pods 2000]

`noise` needs the public traces. In `server`, the launchers are simulated as in `launchers`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import median

import psutil

from benchmarks import launchers
from benchmarks.scale import frames
from benchmarks.scale.keys import Keys
from benchmarks.scale.remote import Remote
from clusterd.client.sampling import is_sampled
from clusterd.core.model import events
from clusterd.core.model.effects import JobChanged
from clusterd.wire.launch_pb2 import LauncherMessage, StepTimes
from tests.support.server import Server
from tests.support.story import Story
from tests.support.stragglers import noisy_steps, trace

_RANK = """
import time, torch, torch.distributed as dist
from statistics import median
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer, times = torch.optim.SGD(model.parameters(), 0), []
for step in range(2000):
    began = time.thread_time()
    loss = model(torch.ones(8)).sum()
    loss.backward()
    optimizer.step()
    dist.all_reduce(loss.detach())
    times.append(time.thread_time() - began)
if dist.get_rank() == 0:
    print(median(times[20:]))
dist.destroy_process_group()
"""


def _run(name, seed, slow_from=None):
    """Yields the job's view and its age after each step. One rank may turn 1.3 times slower."""
    story, stages, random = Story(), trace(name).stages, Random(seed)
    story.job(pods=len(stages) // 2, devices=2)
    began, slow, job = story.now, random.randrange(1, len(stages)), story.core.world.jobs["train"]
    for step, (idle, own) in enumerate(noisy_steps(name, random)):
        own[slow] *= 1.3 if slow_from is not None and step >= slow_from else 1
        story.now += (seconds := max(own) + idle)
        timed = events.StepTimed("train", 1, step, 2, seconds, idle, own, stages)
        assert not story.core.step([timed], story.now).errors
        yield job.view, story.now - began


def noise(options):
    for name in ("AR", "SE", "ST"):
        verdicts, steps = Counter(), 0
        for seed in range(options.seed, options.seed + options.hours // 10):
            seen = set()
            for view, age in _run(name, seed):
                seen.update((each.kind, each.since) for each in view.slowdowns)
                steps += 1
                if age > 36_000:
                    break
            verdicts.update(kind.value for kind, _ in seen)
        lags, blamed = [], 0
        for seed in range(options.seed, options.seed + options.hours):
            views = (view for view, _ in islice(_run(name, seed, 100), 100, 400))
            lag, view = next((n, one) for n, one in zip(count(1), views) if one.slowdowns)
            lags.append(lag)
            blamed += any(each.node for one in (view, *islice(views, 30)) for each in one.slowdowns)
        healthy = {"hours": options.hours, "steps": steps, "verdicts": verdicts}
        slow = {"runs": len(lags), "median": median(lags), "most": max(lags), "blamed": blamed}
        yield {
            "trace": name,
            "healthy": healthy,
            "slow": slow | {"late": sum(n > 30 for n in lags)},
        }


def rank(_):
    """The steps do next to nothing, since a real one varies by more than the timing costs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rank.py").write_text(_RANK)
        command = [sys.executable, "-m", "clusterd", "launch", "--nproc-per-node=2", "rank.py"]
        found = {"1": [], "0": []}
        for switch in "10" * 3:
            variables = os.environ | {"CLUSTERD_TIME_STEPS": switch}
            ran = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, check=True
            )
            found[switch].append(round(1000 * float(ran.stdout), 3))
    cost = 100 * (median(found["1"]) - median(found["0"])) / 50
    yield {"timed_ms": found["1"], "untimed_ms": found["0"], "percent_of_50_ms": round(cost, 2)}


class _Launcher(launchers.Launcher):
    """Its heartbeats carry the times of 50 ms steps, once the job says so. Rank 13 is slow."""

    sent = 0

    def _send(self, stream, data):
        job, ranks = self._job, launchers.RANKS
        if job.timed_since and data == launchers.HEARTBEAT:
            before, self.sent = self.sent, int((time.monotonic() - job.timed_since) / 0.05)
            job.sample += filter(job.is_sampled, range(job.drawn, self.sent))
            job.drawn = max(job.drawn, self.sent)
            steps = [step for step in job.sample[-20:] if before <= step < self.sent]
            own = [0.035 + job.random.random() / 500 for _ in range(ranks * len(steps))]
            if self._admit == 1:
                own[5::ranks] = [0.049] * len(steps)
            times = StepTimes(generation=1, world_size=job.pods * ranks, ranks_per_pod=ranks)
            times.first_rank, times.stages[:], times.steps[:] = (
                self._admit * ranks,
                [0] * ranks,
                steps,
            )
            times.own[:], times.waits[:] = own, [0.05 - each for each in own]
            data = frames.framed(LauncherMessage(times=times))
        super()._send(stream, data)


class _Job(launchers.Job):
    timed_since = 0

    def launch(self):
        self._launchers = [_Launcher(self, pod_rank) for pod_rank in range(self.pods)]

    def is_sampled(self, step):
        return is_sampled(step, 0.05, self.pods * launchers.RANKS)

    def time_steps(self):
        self.timed_since, self.sample, self.drawn, self.random = time.monotonic(), [], 0, Random(0)


def server(options):
    def usage(seconds):
        before = sum(process.cpu_times()[:2])
        time.sleep(seconds)
        return (sum(process.cpu_times()[:2]) - before) / seconds, process.memory_info().rss / 2**20

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder:
        keys = Keys(Path(folder))
        served = Server(Path(folder), **keys.tokens)
        served.add_job("large", launchers.POLICY, options.pods, launchers.RANKS)
        port = served.settings["grpc_port"]
        with served, Remote(_Job, "large", options.pods, port, keys, "127.2.0.1") as job:
            process = psutil.Process(served.process.pid)
            job.launch()
            while not job.facts()["runs"]:
                time.sleep(0.1)
            time.sleep(10)
            idle = usage(30)
            job.time_steps()
            time.sleep(60)
            timed = usage(60)
            view = [each.job for each in served.effects if isinstance(each, JobChanged)][-1]
    yield {
        "ranks": options.pods * launchers.RANKS,
        "percent_of_a_core": {"idle": round(100 * idle[0], 1), "timed": round(100 * timed[0], 1)},
        "more_mib": round(timed[1] - idle[1], 1),
        "found": [each.text for each in view.slowdowns],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["noise", "rank", "server"])
    parser.add_argument("--hours", type=int, default=1000, help="and runs with a slow rank")
    parser.add_argument(
        "--seed", type=int, default=10_000, help="the rules were tuned on lower ones"
    )
    parser.add_argument("--pods", type=int, default=2000)
    options = parser.parse_args()
    for row in globals()[options.what](options):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
