"""From an agent's report to the DELETE, with the commit and the node's taint in between.

The server runs as the chart would run it, against a real kube-apiserver. Each node has one pod and
an agent's open stream. A DELETE's time is when the API server's audit log says that it arrived.
With --unlabelled the jobs are plain Indexed Jobs under `reschedule=all`: all five pods of each go,
and the faulty one is timed.

python -m benchmarks.reschedule [--nodes 1000] [--samples 100] [--burst 100] [--unlabelled] [--json]
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path

import grpc

from benchmarks.signals import percentiles
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support import kubernetes_cluster as make
from tests.support.kubernetes_objects import namespace
from tests.support.kubernetes_server import ChartServer
from tests.support.waiting import until

SPACE = "train"
PODS_PER_JOB = 5
LABELS = {"fault-scheduling": "grace", "pod-rescheduling": "on"}
STREAMS_PER_CONNECTION = 50
SPACING = 0.25  # between single faults


def add_job(plane, number, unlabelled=False):
    """Pod `job<n>-<rank>` runs on the node of the same name."""
    if unlabelled:
        job = plane.submit(make.indexed_job(SPACE, PODS_PER_JOB, {}, f"job{number}"))
    else:
        job = plane.submit(
            make.replicated("StatefulSet", SPACE, PODS_PER_JOB, LABELS, f"job{number}")
        )
    for rank in range(PODS_PER_JOB):
        name = f"job{number}-{rank}"
        plane.admin.create(make.gpu_node(name, SPACE))
        pod = make.pod_of(job, name, make.template(SPACE, nodeName=name))
        if unlabelled:
            index = {"batch.kubernetes.io/job-completion-index": str(rank)}
            pod["metadata"] |= {"labels": index, "annotations": index}
            pod["metadata"]["finalizers"] = ["batch.kubernetes.io/job-tracking"]
        plane.submit(pod)
        plane.admin.patch("Pod", SPACE, f"{name}/status", {"status": {"phase": "Running"}})


async def connect_agents(stack, target, nodes):
    streams = {}
    for count, node in enumerate(nodes):
        if count % STREAMS_PER_CONNECTION == 0:
            alone = [("grpc.use_local_subchannel_pool", 1)]
            channel = await stack.enter_async_context(grpc.aio.insecure_channel(target, alone))
        streams[node] = NodeAgentsStub(channel).Attend()
        await streams[node].write(make.agent_message(node))
        await streams[node].read()
    return streams


async def break_nodes(plane, streams, nodes, spacing):
    """How long after its report each node's pod was deleted. A burst counts from its first."""
    reported, began = {}, time.time()
    for node in nodes:
        reported[node] = time.time() if spacing else began
        await streams[node].write(make.agent_message(node, [0]))
        await asyncio.sleep(spacing)
    await asyncio.sleep(3)  # reading the log would take the processor from the server

    def arrivals():
        found = {
            entry["objectRef"]["name"]: datetime.fromisoformat(entry["requestReceivedTimestamp"])
            for entry in plane.audit("delete", "pods")
            if entry["responseStatus"]["code"] == 200
        }
        return found if found.keys() >= reported.keys() else None

    deleted = await asyncio.to_thread(until, arrivals)
    return [deleted[node].timestamp() - at for node, at in reported.items()]


def server_cpu(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def measure(plane, server, jobs, samples, burst, pods_per_fault):
    nodes = [f"job{job}-{rank}" for job in range(jobs) for rank in range(PODS_PER_JOB)]
    victims = nodes[1::PODS_PER_JOB]
    async with AsyncExitStack() as stack:
        streams = await connect_agents(stack, server.grpc, nodes)
        await asyncio.sleep(3)
        singles = await break_nodes(plane, streams, victims[:samples], SPACING)
        before = server_cpu(server)
        together = await break_nodes(plane, streams, victims[samples : samples + burst], 0)
        used = server_cpu(server) - before
    until(lambda: len(plane.audit("delete", "pods")) == (samples + burst) * pods_per_fault)
    return {
        "nodes": len(nodes),
        "samples": samples,
        **percentiles(singles),
        "burst": burst,
        "burst_s": round(max(together), 2),
        "burst_server_cpu_s": round(used, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--burst", type=int, default=100)
    parser.add_argument("--unlabelled", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    jobs, faults = args.nodes // PODS_PER_JOB, args.samples + args.burst
    if faults > jobs:
        parser.error(f"{faults} faults need {faults * PODS_PER_JOB} nodes, a job for each")
    with tempfile.TemporaryDirectory() as home, make.AuditedPlane(Path(home)) as plane:
        plane.admin.create(namespace(SPACE))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: add_job(plane, number, args.unlabelled), range(jobs)))
        server = ChartServer(Path(home), plane)
        try:
            mode, lost = ("all", PODS_PER_JOB) if args.unlabelled else ("on", 1)
            server.use(mode, isolation_cap=faults, heartbeat_loss=600)
            result = asyncio.run(measure(plane, server, jobs, args.samples, args.burst, lost))
        finally:
            server.stop()
    result["load"] = round(os.getloadavg()[0], 2)
    print(json.dumps(result) if args.json else "\n".join(f"{k}: {v}" for k, v in result.items()))


if __name__ == "__main__":
    main()
