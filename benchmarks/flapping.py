"""What a flapping fault adds to the database, and how many messages the webhook gets for it.

The server runs as the chart would run it, against a real kube-apiserver. One agent's report changes
20 times a second. The count includes the time that the fault takes to end afterwards.

python -m benchmarks.flapping [--seconds 600] [--reschedule off] [--under-job] [--json]
"""

import argparse
import asyncio
import json
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, closing
from pathlib import Path

from aiohttp import web

from benchmarks.reschedule import PODS_PER_JOB, SPACE, add_job, connect_agents, server_cpu
from clusterd.core.health.damping import LEAST_QUIET
from tests.support import kubernetes_cluster as make
from tests.support.kubernetes_objects import namespace
from tests.support.kubernetes_server import ChartServer
from tests.support.ports import free_port

RATE = 20
NODES = ["idle", *(f"job0-{rank}" for rank in range(PODS_PER_JOB))]


def rows(home):
    (file,) = home.rglob("clusterd.db")
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        count = "SELECT count(*) FROM {}".format
        return Counter({name: database.execute(count(name)).fetchone()[0] for (name,) in tables})


async def receive(stack, port, messages):
    async def take(request):
        messages.append((await request.json())["text"])
        return web.Response()

    runner = web.ServerRunner(web.Server(take))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port).start()


async def measure(home, server, port, node, seconds):
    messages = []
    async with AsyncExitStack() as stack:
        await receive(stack, port, messages)
        streams = await connect_agents(stack, server.grpc, NODES)
        await asyncio.sleep(3)
        before, cpu, began = rows(home), server_cpu(server), time.monotonic()
        for change in range(1, 2 * (seconds * RATE // 2) + 1):
            await streams[node].write(make.agent_message(node, [0] * (change % 2)))
            await asyncio.sleep(began + change / RATE - time.monotonic())
        cpu, took = server_cpu(server) - cpu, time.monotonic() - began
        meanwhile = server.get(f"/api/v1/nodes/{node}")["health"]
        await asyncio.sleep(LEAST_QUIET + 10)
        added = rows(home) - before
    return {
        "changes": change,
        "seconds": round(took),
        "server_cpu_percent": round(100 * cpu / took, 1),
        "health_meanwhile": meanwhile,
        "rows": added.total(),
        "rows_by_table": dict(added),
        "messages": messages,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--reschedule", choices=["off", "on"], default="off")
    parser.add_argument("--under-job", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, make.AuditedPlane(Path(folder)) as plane:
        plane.admin.create(namespace(SPACE))
        plane.admin.create(make.gpu_node("idle", SPACE))
        add_job(plane, 0)
        server, port = ChartServer(Path(folder), plane), free_port()
        node = NODES[-1 if args.under_job else 0]
        try:
            server.settings["webhook_url"] = f"http://127.0.0.1:{port}"
            server.use(args.reschedule, heartbeat_loss=3600)  # these agents send no heartbeats
            result = asyncio.run(measure(Path(folder), server, port, node, args.seconds))
        finally:
            server.stop()
    print(json.dumps(result) if args.json else "\n".join(f"{k}: {v}" for k, v in result.items()))


if __name__ == "__main__":
    main()
