"""The time from a GPU's fault until the job runs again on a spare, in a full cluster.

The API server, the scheduler and the Job controller are real; kubelets and agents are played. A pod
starts in 0.3 s and stops in 0.5 s.

python -m benchmarks.spares [--rounds 5]
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.control_loops import node_of
from tests.support.kubernetes_cluster import indexed_job
from tests.support.ordinary_jobs import XID
from tests.support.scenes import staged
from tests.support.spares import Pool
from tests.support.waiting import until

TARGET = 5
CASES = {"one pod, ahead of four that wait": (1, 4), "a gang of three": (3, 0)}


def measure(scene, pods, queued):
    scene.start(indexed_job(scene.space, pods, {}), pods, spares=0)
    scene.add_nodes(1)
    spare = scene.nodes[-1]
    with closing(Pool(scene.cluster, {"pool": scene.space})) as pool:
        pool.resize(1)
        until(lambda: spare in pool.tainted())
        if queued:
            scene.cluster.submit(indexed_job(scene.space, queued, {}, "queued"))
        time.sleep(2)
        began = time.monotonic()
        scene.meet(XID, "train-")
        until(lambda: scene.runs_again("."))
        seconds = time.monotonic() - began
        [pod] = [pod for pod in scene.ready() if node_of(pod) == spare]
        assert pod["metadata"]["name"].startswith("train-")
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, staged(Path(home), "all") as new_scene:
        times = {
            name: [measure(new_scene(), *case) for _ in range(args.rounds)]
            for name, case in CASES.items()
        }
    for name, each in times.items():
        print(f"{name}: median {statistics.median(each):.2f} s, at most {max(each):.2f} s")
    print(f"load: {os.getloadavg()[0]:.2f}")
    return 0 if max(map(max, times.values())) < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
