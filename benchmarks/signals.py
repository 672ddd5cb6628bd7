"""From a client's report to its next signal, over real gRPC and with the commit included.

python -m benchmarks.signals [--nodes 1000] [--jobs 100] [--postgres] [--json]
"""

import argparse
import json
import math
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from clusterd.client import Client
from clusterd.core.model.policy import Policy, Strategy
from tests.support import postgres
from tests.support.server import Server
from tests.support.waiting import until

POLICY = Policy(process_recovery=True, strategies=frozenset({Strategy.RECOVER}))


def percentiles(seconds):
    ordered = sorted(seconds)
    shares = {"p50_ms": 0.5, "p99_ms": 0.99, "max_ms": 1}
    return {k: round(1000 * ordered[math.ceil(len(ordered) * s) - 1], 2) for k, s in shares.items()}


def recover(server, job, client, pod):
    """One whole recovery. Returns how long each of its three signals took."""
    samples = []
    for report, argument, answer in (
        (client.report_fault, [[pod * 8]], "stopTrain"),
        (client.report_stopped, [], "globalFault"),
        (client.offer, [["recover", "exit"]], "changeStrategy"),
    ):
        began = time.perf_counter()
        report(*argument)
        signal = client.receive(30)
        samples.append(time.perf_counter() - began)
        assert signal and signal.type == answer, signal
    server.place_pod(job, pod, f"{job}-n{pod}")
    client.report_result("recover")
    return samples


def measure(folder, database, nodes, jobs, recoveries):
    pods = nodes // jobs
    server = Server(folder, database)
    for number in range(jobs):
        server.add_job(f"job{number}", POLICY, pods)
    with server, ExitStack() as stack:
        clients = {job: stack.enter_context(Client(server.grpc, job)) for job in server.jobs}
        last = f"/api/v1/jobs/job{jobs - 1}"
        until(lambda: len(server.get(last)["pods"]) == pods, "the pods to be stored")
        samples = []
        for turn in range(recoveries):
            job, pod = f"job{turn % jobs}", 1 + turn // jobs % (pods - 1)
            samples += recover(server, job, clients[job], pod)
    return {"nodes": nodes, "jobs": jobs, "samples": len(samples), **percentiles(samples)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--recoveries", type=int, default=500)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = (
            stack.enter_context(postgres.running(fsync=True)).new_database()
            if args.postgres
            else None
        )
        result = measure(folder, database, args.nodes, args.jobs, args.recoveries)
    result["load"] = round(os.getloadavg()[0], 2)
    print(json.dumps(result) if args.json else "\n".join(f"{k}: {v}" for k, v in result.items()))


if __name__ == "__main__":
    main()
