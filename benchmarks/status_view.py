"""How fast the status view answers for a large cluster, and what open dashboards cost a recovery.

python -m benchmarks.status_view [--nodes 16000] [--journal 1000000] [--postgres] [--json]

A dashboard here is not a browser: it keeps the feed open and fetches its page as the script does.
Each has its own viewer's token. As under the chart, clients use TLS and tokens, and HTTP is plain.
No agent is connected: the nodes, with their devices and faults, are restored from the database.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import count, cycle, islice
from pathlib import Path
from unittest.mock import patch

import aiohttp
import httpx
import psutil

from benchmarks.signals import POLICY, percentiles, recover
from clusterd.client import Client
from clusterd.store.database import open_database
from clusterd.web.reads import LISTS
from tests.support import fleet, postgres
from tests.support.security import Keys, tls_target
from tests.support.server import Server
from tests.support.waiting import until

JOBS, PODS = 20, 32
NODE = fleet.node_name(7)
DASHBOARDS = (
    *("/", "/jobs/job{n}", "/incidents", "/", "/jobs/job{n}", "/nodes?health=faulty", "/jobs"),
    *("/", "/jobs/job{n}", "/nodes/job{n}-n1", "/costs", "/?period=7d", "/incidents/1{n}"),
    *("/journal", "/jobs/job{n}", "/nodes", "/faults?open=true", "/pods?job=job{n}", "/report"),
)


def paths(incidents, journal, of_team=False):
    """`of_team` keeps those that a token for team-0 may read."""
    of_jobs = [
        *("jobs", "pods", "incidents", "journal", "costs", "report"),
        *("pods?job=job0", "jobs?search=job1", "jobs?search=run-4", f"incidents?node={NODE}"),
        *("incidents?since=30d&until=29d", "incidents?action=dump", "incidents?job=run-"),
        *("incidents?node=gpu-1", "incidents?namespace=team-0", "incidents?category=79"),
        *("incidents?search=off+the+bus", "incidents?search=nothing+like+it"),
        *(f"journal?cursor={journal // 2}", "journal?kind=operator", "journal?until=60d"),
        *(
            "journal?job=past-0&kind=phase",
            "journal?node=nothing",
            "journal?node=gpu-1",
            "journal?job=run-",
        ),
        *(f"{sums}?since={days}d" for sums in ("costs", "report") for days in (30, 90)),
        *(f"{sums}?since=90d&namespace=team-0" for sums in ("costs", "report")),
        *("jobs/past-0", "incidents/1"),
    ]
    of_cluster = [
        *("nodes", "nodes?health=faulty", "nodes?search=1599", "nodes?withheld=true"),
        *("nodes?needs_person=true", "faults", "faults?open=true", "faults?code=Xid+79"),
        *("faults?level=ManuallySeparateNPU", "faults?search=nothing+like+it"),
        *(f"nodes/{NODE}", "jobs/job0", f"incidents/{incidents // 2}"),
    ]
    lists = of_jobs if of_team else of_jobs + of_cluster
    for name in (name for name in LISTS if name in lists):
        orders = (sign + order for order in LISTS[name][0].orders for sign in ("", "-"))
        lists += [f"{name}?sort={order}" for order in orders]
    pages = [*lists, *(f"search?q={text}" for text in ("gpu-159", "Xid+79", "nothing+like+it"))]
    api = [*lists, "why?subject=past-0"]
    if not of_team:
        pages += ["", "?period=30d", "docs", "metrics"]
        api += ["summary", "why?subject=job0", "lemons", "lemons?since=90d"]
    return [f"/{path}" for path in pages] + [f"/api/v1/{path}" for path in api]


def p95_of_each(url, asked, repeats):
    samples = {path: [] for path in asked}
    with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
        for path in islice(cycle(asked), repeats * len(asked)):
            began = time.perf_counter()
            client.get(path).raise_for_status()
            samples[path].append(time.perf_counter() - began)
    rank = math.ceil(0.95 * repeats) - 1
    return {path: round(1000 * sorted(times)[rank], 1) for path, times in samples.items()}


async def dashboard(url, token, path, refreshes):
    behind = asyncio.Event()

    async def listen():
        async with session.get("/api/v1/feed?journal=false") as feed:
            last = None
            async for line in feed.content:
                if line.startswith(b"data: ") and line != last:
                    last = line
                    behind.set()

    async def refresh():
        while await behind.wait():
            behind.clear()
            began = time.monotonic()
            async with session.get(path, headers={"X-Refresh": "1"}) as page:
                await page.read()
            refreshes.value += 1
            await asyncio.sleep(max(0.5, min(4 * (time.monotonic() - began), 10)))

    headers = {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as session:
        await asyncio.gather(listen(), refresh())


def show_dashboards(url, tokens, refreshes):
    async def show():
        async with asyncio.TaskGroup() as group:
            for number, (token, path) in enumerate(zip(tokens, cycle(DASHBOARDS))):
                group.create_task(dashboard(url, token, path.format(n=number % JOBS), refreshes))

    os.nice(19)  # real browsers take none of the server's cores
    asyncio.run(show())


@contextmanager
def open_dashboards(url, tokens):
    context = multiprocessing.get_context("spawn")
    refreshes = context.Value("i", 0)
    process = context.Process(target=show_dashboards, args=(url, tokens, refreshes))
    process.start()
    try:
        until(lambda: refreshes.value >= len(tokens), "the dashboards")
        yield refreshes
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def signals(server, clients, turns, recoveries):
    """Returns the times, the deciding process's processor time, and all memory."""
    decider, samples = psutil.Process(server.process.pid), []
    began, before = time.monotonic(), sum(decider.cpu_times()[:2])
    for turn in islice(turns, recoveries):
        job = f"job{turn % JOBS}"
        samples += recover(server, job, clients[job], 1 + turn // JOBS % (PODS - 1))
        time.sleep(0.03)  # so that the samples span many refreshes
    return percentiles(samples) | {
        "seconds": round(time.monotonic() - began, 1),
        "decider_cpu_seconds": round(sum(decider.cpu_times()[:2]) - before, 1),
        "pss_mib": sum(p.memory_full_info().pss for p in (decider, *decider.children())) >> 20,
    }


def node_count(server):
    return sum(server.get("/api/v1/summary")["nodes"].values())


def client_of(server, keys, job):
    variables = {
        "CLUSTERD_CA_FILE": str(keys.authority.cert),
        "CLUSTERD_TOKEN": keys.token("job", job),
    }
    with patch.dict(os.environ, variables):
        return Client(tls_target(server.log), job)


def fill(database, args):
    with open_database(database) as engine:
        fleet.fill(engine, time.time(), args.nodes, args.journal // fleet.LINES_PER_INCIDENT)
        if args.postgres:  # as autovacuum would have, over the months
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.exec_driver_sql("VACUUM ANALYZE")


def measure(folder, database, args):
    began, keys = time.monotonic(), Keys(folder)
    incidents = args.journal // fleet.LINES_PER_INCIDENT
    fill(database, args)
    secure = {name: value for name, value in keys.settings.items() if name != "tls_client_ca_file"}
    server = Server(folder, database, heartbeat_loss=86400, http_tls=False, **secure)
    for number in range(args.nodes):
        server.add_node(fleet.node_name(number))
    for number in range(JOBS):
        server.add_job(f"job{number}", POLICY, PODS)
    with server, ExitStack() as stack:
        viewers = [keys.token("viewer", f"viewer{number}") for number in range(args.dashboards)]
        url = server.url
        server.url = url.replace("//", f"//:{keys.token('viewer', 'benchmark')}@")
        size = args.nodes + JOBS * PODS
        until(lambda: node_count(server) == size, "the nodes to be stored", within=120)
        set_up = time.monotonic() - began
        clients = {job: stack.enter_context(client_of(server, keys, job)) for job in server.jobs}
        turns = count()
        alone = signals(server, clients, turns, args.recoveries)
        with open_dashboards(url, viewers) as refreshes:
            watched = signals(server, clients, turns, args.recoveries)
        each = p95_of_each(server.url, paths(incidents, args.journal), args.repeats)
        team = url.replace("//", f"//:{keys.token('team', 'ann', namespaces=('team-0',))}@")
        limited = p95_of_each(team, paths(incidents, args.journal, of_team=True), args.repeats)
        each |= {f"{path} for a team": took for path, took in limited.items()}
        return {
            "nodes": node_count(server),
            "journal_rows": server.get("/api/v1/journal", limit=1)["items"][0]["id"],
            "worst_p95_ms": max(each.values()),
            "signals_alone": alone,
            "signals_with_dashboards": watched,
            "dashboard_refreshes": refreshes.value,
            "set_up_seconds": round(set_up),
            "load": round(os.getloadavg()[0], 2),
            "p95_ms": dict(sorted(each.items(), key=lambda item: -item[1])),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16_000)
    parser.add_argument("--journal", type=int, default=1_000_000)
    parser.add_argument("--dashboards", type=int, default=50)
    parser.add_argument("--recoveries", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = f"sqlite:///{folder}/clusterd.db"
        if args.postgres:
            database = stack.enter_context(postgres.running(fsync=True)).new_database()
        result = measure(folder, database, args)
    if not args.json:
        result |= result.pop("p95_ms")
    print(json.dumps(result) if args.json else "\n".join(f"{k}: {v}" for k, v in result.items()))


if __name__ == "__main__":
    main()
