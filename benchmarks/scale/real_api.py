"""The start and the idle cost against a real etcd and kube-apiserver, on the same machine.

python -m benchmarks.scale.real_api [--nodes 16000] [--etcd PROGRAM]

Nothing rewrites the nodes or their reports here. Creating the objects takes most of the time.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.scale import rows
from benchmarks.scale.layout import Layout
from benchmarks.scale.rig import Server
from benchmarks.scale.specimens import Specimens, ascend_job, write
from tests.support.kubernetes import ControlPlane


def fill(plane, specimens, layout):
    def add_node(node):
        for body in specimens.of_node(node):
            write(plane.admin, body)

    def add_job(job):
        job.uid = write(plane.admin, ascend_job(job))["metadata"]["uid"]
        for body in specimens.of_job(job):
            if body["kind"] != "AscendJob":
                write(plane.admin, body)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_node, layout.nodes))
        list(pool.map(add_job, layout.jobs))


def stir(admin, layout):
    """A kind that has not changed since etcd's last compaction is not listed from the cache."""
    job, mark = layout.large, {"metadata": {"annotations": {"stirred": str(time.time())}}}
    admin.patch("Node", None, layout.nodes[0].name, mark)
    admin.patch("Pod", job.namespace, job.pod_name(0), mark)
    admin.patch("PodGroup", job.namespace, job.group_name, mark)
    admin.patch("AscendJob", job.namespace, job.name, mark)


def measure(folder, plane, layout):
    stir(plane.admin, layout)
    with Server(folder, plane.kubeconfig) as server:
        figures = {"deciding_s": server.time_to_decide(layout.large), "cpu_s": round(server.cpu())}
        last = f"job-summary-{layout.jobs[-1].name}"
        while not plane.admin.get("ConfigMap", "default", last):
            time.sleep(5)
        time.sleep(30)
        idle = rows.idle(server, 60)
        return figures | {"idle": idle, "peak_mib": server.mib("VmHWM")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16_000)
    parser.add_argument("--etcd", type=Path, help="another than conda-forge's 3.4")
    args = parser.parse_args()
    layout = Layout(args.nodes)
    with tempfile.TemporaryDirectory() as home, ControlPlane(Path(home), etcd=args.etcd) as plane:
        fill(plane, Specimens(plane.admin), layout)
        print(json.dumps(measure(Path(home), plane, layout)))


if __name__ == "__main__":
    main()
