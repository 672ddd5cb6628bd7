"""What a killed rank costs DDP, FSDP2 and Trainer under torchrun and under us, and torchft.

python benchmarks/training.py [--torchft-python PATH] [--jobs ddp ...] [--launchers clusterd ...]
python benchmarks/training.py --keep-killing [SECONDS] ...

The ranks are Gloo processes with a GPT-2 of two layers. A sleep stands in for a device's share of
a step. Every job saves a checkpoint every 20 steps. The ranks take turns to be killed.

The first form times each SIGKILL to the next step that all the ranks finish, that step included.
A kill comes in the middle of a step, halfway between two checkpoints. The second form lets the job
run undisturbed, then kills a rank every 30 s, and compares the steps that get done.

torchft needs an environment of its own, with the same torch and transformers. Its lighthouse is
tuned to notice a death in 0.5 s, and a dead replica is started again at once.
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import psutil

HERE = Path(__file__).resolve().parent
JOBS = "ddp", "fsdp2", "trainer"
LAUNCHERS = "torchrun", "clusterd", "torchft"
CHECKPOINT_EVERY = 20
# Past the first checkpoint, and past our standby's imports. The first kill then needs no wait.
WARM_UP_STEPS = {"torchrun": 29, "torchft": 29, "clusterd": 49}
KILL_EVERY = 30
PATIENCE = 300
MIB = 1 << 20


class Step(NamedTuple):
    number: int
    size: int  # the ranks whose batches went into it: torchft goes on with fewer
    ended: float


class Job:
    """A running job, as the notes that its ranks send after each step show it."""

    def __init__(self, process, notes, ranks):
        self.process, self._notes, self._ranks = process, notes, ranks
        self.steps = []  # each time that one was finished
        self._processes, self._kills = {}, 0
        self._ends = {}  # by step and rank

    def _receive(self):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                *numbers, ended = self._notes.recv(256).split()
                return *map(int, numbers), float(ended)
        raise TimeoutError

    def next_step(self):
        """Waits until all the ranks that took part in a step have finished it."""
        while True:
            rank, pid, number, size, ended = self._receive()
            if rank not in self._processes or self._processes[rank].pid != pid:
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._processes[rank] = psutil.Process(pid)
            ends = self._ends.setdefault(number, {})
            ends[rank] = ended
            if len(ends) == size:
                self.steps.append(Step(number, size, max(self._ends.pop(number).values())))
                return self.steps[-1]

    def next_full_step(self):
        while (step := self.next_step()).size < self._ranks:
            pass
        return step

    def kill(self):
        """Returns the seconds to the next step at full size, and the finished steps lost."""
        self._kills += 1
        rank = self._kills % self._ranks
        victim, killed = self._processes[rank], time.monotonic()
        victim.send_signal(signal.SIGKILL)
        before = len(self.steps) - 1
        while True:
            step = self.next_full_step()
            if self._processes[rank] is not victim:
                break
        numbers = [step.number for step in self.steps[before:]]
        return step.ended - killed, len(numbers) - 1 - (numbers[-1] - numbers[0])

    def _tree(self):
        launcher = psutil.Process(self.process.pid)
        return launcher, *launcher.children(recursive=True)

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:4]) for process in self._tree())

    def memory(self):
        """The copies are in the largest of the launcher's files in memory."""
        sizes = [0]
        for file in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if str(file.readlink()).startswith(("/memfd:", "/dev/shm/")):
                    sizes.append(512 * file.stat().st_blocks)
        whole = sum(process.memory_full_info().pss for process in self._tree())
        return {"copies_mib": round(max(sizes) / MIB, 1), "all_processes_mib": round(whole / MIB)}


def command(name, launcher, options):
    job = HERE / "training_job.py", name, launcher, CHECKPOINT_EVERY, options.device_seconds
    if launcher == "torchft":
        private = "unshare", "--map-root-user", "--net", "--uts"
        replicas = HERE / "training_torchft.py", options.torchft_python.absolute(), options.ranks
        return *private, sys.executable, *replicas, *job
    module = ("torch.distributed.run",) if launcher == "torchrun" else ("clusterd", "launch")
    flags = "--standalone", f"--nproc-per-node={options.ranks}", "--max-restarts=1000"
    return sys.executable, "-m", *module, *flags, *job


@contextlib.contextmanager
def running(name, launcher, options):
    # Without the first, torchrun's restarted ranks dial the addresses of the dead ones.
    variables = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "HF_HUB_OFFLINE": "1"}
    words = list(map(str, command(name, launcher, options)))
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notes,
        Path(folder, "log").open("w") as log,
    ):
        notes.bind(f"{folder}/notes")
        notes.settimeout(1)
        process = subprocess.Popen(words, cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            yield Job(process, notes, options.ranks)
        except TimeoutError:
            sys.exit(f"{name} under {launcher} stopped:\n{Path(log.name).read_text()[-5000:]}")
        finally:
            notes.close()
            process.terminate()
            process.wait()


def undisturbed(job, steps):
    """The mean step has its share of the checkpoints, if `steps` is a multiple of their period."""
    cpu, first = job.cpu_seconds(), len(job.steps)
    for _ in range(steps):
        job.next_full_step()
    lengths = [job.steps[n].ended - job.steps[n - 1].ended for n in range(first, len(job.steps))]
    cpu = job.cpu_seconds() - cpu
    return {
        "mean_step_ms": round(1000 * mean(lengths), 1),
        "median_step_ms": round(1000 * median(lengths), 1),
        "step_cpu_ms": round(1000 * cpu / steps, 1),
        "healthy_cores": round(cpu / sum(lengths), 2),
    }


def time_kills(job, options):
    figures, kills = undisturbed(job, options.steps or 2 * CHECKPOINT_EVERY), []
    for _ in range(options.kills):
        while (job.next_full_step().number + 1) % CHECKPOINT_EVERY != CHECKPOINT_EVERY // 2:
            pass
        time.sleep(figures["median_step_ms"] / 2000)
        cpu = job.cpu_seconds()
        kills.append((*job.kill(), job.cpu_seconds() - cpu))
    seconds, lost, cpu = zip(*kills, strict=True)
    return figures | {
        "recovery_s": round(median(seconds), 3),
        "recoveries_s": [round(one, 3) for one in seconds],
        "recovery_cpu_s": round(median(cpu), 2),
        "steps_lost": median(lost),
    }


def keep_killing(job, options):
    figures, kills = undisturbed(job, options.steps or 10 * CHECKPOINT_EVERY), []
    first = len(job.steps)
    start = job.steps[-1].ended
    end = start + options.keep_killing
    while job.next_step().ended < end:
        # The next step would end after the kill is due.
        due = start + figures["mean_step_ms"] / 1000 + KILL_EVERY * len(kills)
        if due < min(end, time.monotonic() + figures["median_step_ms"] / 1000):
            time.sleep(max(due - time.monotonic(), 0))
            kills.append(job.kill()[0])
    steps = [step for step in job.steps[first - 1 :] if step.ended < end]
    kept = range(steps[0].number + 1, steps[-1].number + 1)
    sizes = {step.number: step.size for step in steps}
    batches = sum(sizes.get(number, options.ranks) for number in kept)
    possible = options.keep_killing * 1000 / figures["mean_step_ms"]
    usual = median(b.ended - a.ended for a, b in itertools.pairwise(steps))
    return figures | {
        "median_step_between_kills_ms": round(1000 * usual, 1),  # shows a change in the load
        "kills": len(kills),
        "recovery_s": round(median(kills), 3),
        "steps_done_percent": round(100 * len(kept) / possible, 1),
        "batches_done_percent": round(100 * batches / options.ranks / possible, 1),
    }


def compare(row, torchrun):
    def less_a_step(figures):
        return figures["recovery_s"] - figures["median_step_ms"] / 1000

    return {
        "times_faster_than_torchrun": round(torchrun["recovery_s"] / row["recovery_s"], 1),
        "times_faster_less_the_step_itself": round(less_a_step(torchrun) / less_a_step(row), 1),
        **{
            f"{kind}_step_over_torchrun_percent": round(100 * (row[key] / torchrun[key] - 1), 1)
            for kind, key in (("mean", "mean_step_ms"), ("median", "median_step_ms"))
        },
    }


def parse():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--launchers", nargs="+", choices=LAUNCHERS)
    parser.add_argument("--torchft-python", type=Path, metavar="PATH", help="torchft runs only DDP")
    parser.add_argument("--keep-killing", type=float, nargs="?", const=600, metavar="SECONDS")
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--steps", type=int, help="to time before the first kill: 40, or else 200")
    parser.add_argument("--ranks", type=int, default=4, choices=range(2, 65), metavar="N")
    parser.add_argument("--device-seconds", type=float, default=0.2)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.launchers = options.launchers or LAUNCHERS[: 3 if options.torchft_python else 2]
    if "torchft" in options.launchers and not options.torchft_python:
        parser.error("torchft needs --torchft-python")
    return options


def main():
    options, rows = parse(), {}
    for name in options.jobs:
        for launcher in sorted(options.launchers, key=LAUNCHERS.index):
            if launcher == "torchft" and name != "ddp":
                continue
            with running(name, launcher, options) as job:
                for _ in range(WARM_UP_STEPS[launcher]):
                    job.next_full_step()
                row = (keep_killing if options.keep_killing else time_kills)(job, options)
                row |= job.memory()
            if torchrun := rows.get(f"{name} torchrun"):
                row |= compare(row, torchrun)
            rows[f"{name} {launcher}"] = row | {"load_average": round(os.getloadavg()[0], 1)}
            if not options.json:
                lines = (f"  {key:38}{value}" for key, value in rows[f"{name} {launcher}"].items())
                print(f"{name} under {launcher}", *lines, sep="\n", flush=True)
    if options.json:
        print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
