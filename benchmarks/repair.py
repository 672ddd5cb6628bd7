"""The time from a GPU's Xid in the kernel log until its node's taint is off again.

The API server, scheduler, controllers, server and agent are real. The reset, reboot and check are
commands that take no time, and a reboot restarts the agent. A pod stops in 0.5 s.

python -m benchmarks.repair [--runs 5]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from clusterd.platforms.kubernetes.taints import TAINT
from tests.support.control_loops import name_of
from tests.support.kubernetes_cluster import indexed_job
from tests.support.machines import xid
from tests.support.repair_scenes import staged
from tests.support.waiting import until

NODE = "v1", "Node"
PLUGIN = "nvidia.com/gpu.deploy.device-plugin"
XIDS = {"reset": 119, "reboot": 79}


def measure(scene, step, is_busy):
    """Returns the seconds until the taint came and until it went, and the journal."""
    machine, cache, seen = scene.machine({PLUGIN: "true"}, driver="nvml"), scene.cluster.cache, []
    if is_busy:
        scene.service("DaemonSet", "plugin", nodeSelector={"pool": scene.space, PLUGIN: "true"})
        scene.service("Deployment", "web")
        scene.run(indexed_job(scene.space, 1, {"fault-scheduling": "force"}))
        jobs = f"/api/v1/jobs?namespace={scene.space}&status=running"
        scene.until(lambda: scene.server.get(jobs).get("items"), "the job")

    def note(_):
        for node in cache.items(NODE, ""):
            is_tainted = TAINT in node["spec"].get("taints", [])
            if name_of(node) == machine.name and is_tainted == (not seen) and len(seen) < 2:
                seen.append(time.monotonic())

    cache.watch(NODE, note)
    began = time.monotonic()
    machine.log(xid(XIDS[step], "40"))
    until(lambda: len(seen) == 2, "the node's return")
    assert machine.calls == [step, "check"], scene.story()
    return [moment - began for moment in seen], scene.journal(machine)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--journal", action="store_true", help="show that of each slowest run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, staged(Path(home)) as stage:
        print("| Step | On the node | Tainted, median | Back, median | Back, slowest |")
        print("|---|---|---|---|---|")
        with stage.server() as server:
            for step, is_busy in ((step, is_busy) for step in XIDS for is_busy in (False, True)):
                runs = []
                for _ in range(args.runs):
                    with stage.scene(server) as scene:
                        runs.append(measure(scene, step, is_busy))
                tainted, back = zip(*(times for times, _ in runs), strict=True)
                figures = statistics.median(tainted), statistics.median(back), max(back)
                what = "a job, a Deployment, the device plugin" if is_busy else "nothing"
                print(f"| {step} | {what} |", *(f"{one:.2f} s |" for one in figures), flush=True)
                if args.journal:
                    print(*runs[back.index(max(back))][1], sep="\n")


if __name__ == "__main__":
    main()
