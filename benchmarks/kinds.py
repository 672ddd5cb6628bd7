"""What each fault costs each kind of job, unlabelled, under `reschedule=all`.

The scheduler and Kubernetes' own controllers are real; kubelets, agents and the other operators are
played. A pod starts in 0.3 s and stops in 0.5 s. A dead node counts from when it is marked unknown.

python -m benchmarks.kinds [--spacing 1]
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.ordinary_jobs import FAULTS, KINDS
from tests.support.scenes import QUIET, staged
from tests.support.waiting import until

HEADINGS = ("Kind", "Xid 79", "Dead node", "Drained worker", "Crash")


def started(new_scene, kind):
    scene = new_scene()
    scene.start(kind.manifest(scene.space), kind.pods)
    return scene


def measure(scene, kind, fault):
    began = time.monotonic()
    scene.meet(fault, kind.victim)
    try:
        until(lambda: scene.runs_again(kind.peers))
    except AssertionError:
        return "did not run again"
    seconds = time.monotonic() - began
    time.sleep(QUIET)
    if scene.has_failed() or not scene.runs_again(kind.peers):
        return "did not keep running"
    return f"{len(scene.replaced())} of {kind.pods}, {scene.budget_spent()}, {seconds:.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spacing", type=float, default=1, help="seconds between two faults")
    args = parser.parse_args()
    cases = [(name, fault) for fault in FAULTS for name in KINDS]
    with (
        tempfile.TemporaryDirectory() as home,
        staged(Path(home), "all") as new_scene,
        ThreadPoolExecutor(len(cases)) as pool,
    ):
        scenes = list(pool.map(lambda case: started(new_scene, KINDS[case[0]]), cases))
        cells = {}
        for (name, fault), scene in zip(cases, scenes, strict=True):
            time.sleep(args.spacing)
            cells[name, fault] = pool.submit(measure, scene, KINDS[name], fault)
        rows = [(name, *(cells[name, fault].result() for fault in FAULTS)) for name in KINDS]
    print("Pods replaced, the controller's budget spent, and the time until the job runs again:\n")
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print(f"\nload: {os.getloadavg()[0]:.2f}")


if __name__ == "__main__":
    main()
