"""The cost of a large cluster, and how fast the server decides in one.

python -m benchmarks.scale [--nodes 16000] [--agents N] [--unlabelled] [--cost-only] [--postgres]

Without --agents, only the nodes whose faults are timed have one. With --unlabelled, every job is a
plain Indexed Job on GPUs under `--reschedule all`, and none has a client.
"""

import argparse
import gc
import json
import os
import sys

from benchmarks.scale import rows
from benchmarks.scale.rig import assembled
from clusterd.core.model.config import Waits


def measure(rig, args):
    layout, server = rig.layout, rig.server
    timed = layout.small[: min(args.samples, len(layout.small) // 2)]
    storm = layout.small[len(timed) :][: args.nodes // 10 if args.nodes < 10_000 else 1000]
    by_agents = bool(args.agents) or args.unlabelled
    attended = dict.fromkeys([job.nodes[-1] for job in timed + storm * by_agents])
    attended = list(attended | dict.fromkeys(layout.nodes))[: args.agents or len(attended)]
    yield "load", {"nodes": args.nodes, "jobs": len(layout.jobs), "agents": len(attended)}
    yield "objects", rig.api.stock() | {"bytes": rig.specimens.sizes()}
    server.start()
    rig.add_agents(attended)
    yield "first_start", {"deciding_s": rig.time_to_decide(layout.probes[0])}

    def watched(row, *arguments):
        rig.stalls.watch()
        cpu, figures = server.cpu(), row(rig, *arguments)
        return figures | {
            "cpu_s": round(server.cpu() - cpu, 1),
            "stall_ms": rig.stalls.longest_ms(),
        }

    yield "settling", watched(rows.settling)
    yield "idle", rows.idle(server, args.idle) | {"mib": server.mib()}
    if args.cost_only:
        return
    if not args.unlabelled:
        yield "signals", watched(rows.signals, args.samples)
    yield "agent_faults", watched(rows.agent_faults, timed)
    if not args.unlabelled:
        yield "large_job", watched(rows.large_job, 5)
    yield "storm", watched(rows.storm, storm, by_agents)
    yield "peak", {"mib": server.mib("VmHWM")}
    yield "restart", rows.restart(rig, Waits().heartbeat_loss + 5 if args.agents else 5)
    yield "machine", {"load": round(os.getloadavg()[0], 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16_000)
    parser.add_argument("--agents", type=int, default=0)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--idle", type=int, default=60, help="seconds")
    parser.add_argument("--cost-only", action="store_true", help="stop after the idle cost")
    parser.add_argument("--unlabelled", action="store_true")
    parser.add_argument("--heartbeat", type=float, default=7, help="seconds")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if args.nodes < 100:
        parser.error("--nodes must be 100 or more")
    # The limits on harm would hold back most of the storm, and make it cheaper.
    settings = {"isolation_cap": "100%", "heartbeat_period": args.heartbeat}
    with assembled(args.nodes, args.postgres, args.unlabelled, **settings) as rig:
        gc.freeze()  # a collection here would count as the server's delay
        figures = {}
        for name, row in measure(rig, args):
            figures[name] = row
            print(f"{name}: {json.dumps(row)}", file=sys.stderr if args.json else sys.stdout)
    if args.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
