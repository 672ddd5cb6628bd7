"""From a lost node to the next step, on a real Slurm: a spare, against a requeue with torchrun.

    python -m benchmarks.slurm [--rounds N] [--silent]

It takes root. With --silent the node's processes freeze, so that no connection closes.
With --nodes N it measures how long a poll of that many replayed nodes holds the loop.
"""

import argparse
import asyncio
import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path

from clusterd.core.model.events import Synced
from tests.support.platforms import running_platform
from tests.support.recording_engine import RecordingEngine
from tests.support.runs import lines_of
from tests.support.slurm import Slurm
from tests.support.slurm_replay import Replay
from tests.support.slurm_site import Site
from tests.support.waiting import until

JOB = Path(__file__).with_name("slurm_job.py")
TORCHRUN = f"{sys.executable} -m torch.distributed.run --nnodes=2 --node-rank=$SLURM_NODEID"
SCRIPTS = {
    "spare": (f"srun --no-kill clusterd launch --spares=1 {JOB} clusterd", "-N3", "--no-kill"),
    "requeue": (f"srun sh -c '{TORCHRUN} --master-addr=127.0.0.1 {JOB} plain'", "-N2", "--requeue"),
}
WARM_STEPS = 50  # the spare has imported torch by then


def once(slurm, site, way, is_silent):
    """Returns the seconds from the loss to the end of the next new step, and the steps redone."""
    file = slurm.folder / "steps"

    def steps():
        return [(int(line.split()[0]), float(line.split()[1])) for line in lines_of(file)]

    job = slurm.submit(*SCRIPTS[way], "--gpus-per-node=1")
    until(lambda: len(steps()) >= WARM_STEPS, "training", 300)
    assert slurm.job(job, "NodeList").startswith("n[1-")
    frozen = slurm.lose("n2", is_silent)
    lost = time.time()
    time.sleep(0.05)  # a step whose gradients had arrived still ends
    before = steps()
    after = until(lambda: [one for one in steps() if one[0] > before[-1][0]], "a step", 200)
    redone = len(steps()) - len({number for number, _ in steps()})
    for process in frozen:
        process.kill()
    slurm.run("scancel", job)
    slurm.await_job(job, "CANCELLED")
    slurm.start_node("n2")
    site.boot("n2")
    until(lambda: slurm.run("scontrol", "update", "NodeName=n2", "State=RESUME") and is_idle(slurm))
    for name in ("steps", "checkpoint", f"slurm-{job}.out"):
        (slurm.folder / name).unlink(missing_ok=True)
    return after[0][1] - lost, redone


def is_idle(slurm):
    return all(slurm.state(node) == "IDLE" for node in slurm.nodes)


def compare(rounds, is_silent):
    found = {way: [] for way in SCRIPTS}
    # It only watches, so the requeue is Slurm's own. A spare needs no more.
    with Slurm() as slurm, Site(slurm, reschedule="off") as site:
        for _ in range(rounds):
            for way, results in found.items():
                results.append(once(slurm, site, way, is_silent))
    medians = {way: statistics.median(one[0] for one in results) for way, results in found.items()}
    for way, results in found.items():
        each = ", ".join(f"{seconds:.2f} s ({redone} redone)" for seconds, redone in results)
        print(f"{way}: median {medians[way]:.2f} s; {each}")
    print(f"ratio: {medians['requeue'] / medians['spare']:.1f}")


class Engine(RecordingEngine):
    async def room(self, first=False):
        if len(self.events) % 50 == 0:  # as the real one does when its inbox is full
            await asyncio.sleep(0)


async def poll(count):
    gc.set_threshold(*gc.get_threshold()[:2], 10**9)  # the server too picks the time for a full one
    with tempfile.TemporaryDirectory() as folder:
        replay, engine, gaps = Replay(Path(folder, "slurm")), Engine(), []
        replay.nodes = {f"n{n}": replay.nodes["n1"] | {"name": f"n{n}"} for n in range(count)}
        with replay.on_the_path():
            async with running_platform("slurm", engine, Path(folder), slurm_poll_period=1):
                while not engine.seen(Synced):  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
                end = time.monotonic() + 20
                while time.monotonic() < end:
                    began = time.thread_time()
                    await asyncio.sleep(0)
                    gaps.append(time.thread_time() - began)
    print(
        f"{count} nodes: the longest turn of the loop took {max(gaps) * 1000:.0f} ms of processor"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--silent", action="store_true")
    parser.add_argument("--nodes", type=int)
    options = parser.parse_args()
    if options.nodes:
        asyncio.run(poll(options.nodes))
    else:
        compare(options.rounds, options.silent)
