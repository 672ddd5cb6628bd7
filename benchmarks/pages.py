"""Opens every page in Chromium on a large history, and holds its totals against API and export.

python -m benchmarks.pages [--trace FILE | --nodes 16000] [--pictures FOLDER]

A trace runs through the real core, with the jobs that `clusterd replay` invents. Each page is
opened in light, in dark and at a phone's width, and walked with the Tab key. It exits with 1 if
anything is wrong.
"""

import argparse
import csv
import io
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlencode

import httpx
from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from clusterd.core.model import events
from clusterd.core.model.config import Config
from clusterd.core.model.faults import Report
from clusterd.core.model.records import Changes
from clusterd.core.step import Core
from clusterd.replay import simulation, trace
from clusterd.store import ownership
from clusterd.store.database import open_database
from clusterd.store.sql import SqlStore
from clusterd.times import DAY, moment
from clusterd.web.words import amount, share
from tests.support import fleet
from tests.support.server import Server
from tests.support.status_view import RESCHEDULED, channel_to, send_report
from tests.support.waiting import until

# It ends before the run begins, so that what is still benched adds nothing between two requests.
ALL_TIME = {"since": "2001-01-01", "until": f"{moment(time.time()):%Y-%m-%dT%H:%M:%SZ}"}
LOOKS = {"light": ("light", 1280), "dark": ("dark", 1280), "phone": ("light", 360)}
STOPS = """() => [...document.querySelectorAll("a[href], button, input, select, summary")]
    .filter((e) => e.tabIndex >= 0 && e.checkVisibility())
    .filter((e) => !e.closest("details:not([open]) > :not(summary)"))
"""


def replay(database, file):
    """The trace's last event is a minute ago."""
    ownership.claim(database, "local", {})
    recorded = trace.parse(file.read_bytes())
    steps = recorded.steps()

    def with_devices(event):
        match event:
            case events.NodeSeen():
                return [
                    event,
                    events.FaultsReported(event.name, "trace", Report((), fleet.DEVICES)),
                ]
            case events.FaultsReported():
                return [replace(event, report=replace(event.report, devices=fleet.DEVICES))]
            case events.PodSeen(pod=pod):
                ids = tuple(device.id for device in fleet.DEVICES if pod.node)
                return [events.PodSeen(replace(pod, devices=ids, wants=len(fleet.DEVICES)))]
        return [event]

    class Stored(Core):
        def step(self, batch, now):
            output = super().step([one for event in batch for one in with_devices(event)], now)
            SqlStore(database, clock=lambda: now).commit(self.changes)
            return output

    epoch = time.time() - 60 - (steps[-1][0] - steps[0][0])
    with patch.multiple(simulation, Core=Stored, _EPOCH=epoch):
        simulation.simulate(recorded, Config(), simulation.Scene(len(recorded.nodes), 8, DAY))


@contextmanager
def serving(folder, args):
    """A real server, whose platform and agents have all that the database was left with."""
    server = Server(folder, heartbeat_loss=DAY, incident_retention="3000d", call_rate=10**6)
    with open_database(server.settings["database"]) as database:
        if args.trace:
            replay(database, args.trace)
        else:
            fleet.fill(database, time.time(), args.nodes, args.incidents)
        stored = SqlStore(database).load()
        if not args.trace:  # so that the core meets their faults, and opens incidents
            SqlStore(database).commit(Changes(nodes={node.name: None for node in stored.nodes}))
    server.nodes = {node.name: events.NodeSeen(node.name, node.facts) for node in stored.nodes}
    server.jobs = {job.spec.id: events.JobSeen(job.spec) for job in stored.jobs}
    server.pods = {pod.uid: events.PodSeen(pod) for pod in stored.pods}
    for number in range(0 if args.trace else 20):
        server.add_job(f"job{number}", RESCHEDULED, 32, namespace=f"team-{number % 7}")
    faults = {node.name: [finding.fault for finding in node.faults] for node in stored.nodes}
    with server, channel_to(server) as channel, ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda name: send_report(channel, name, faults.get(name, ())), server.nodes))
        until(lambda: not server.get("/api/v1/summary")["nodes"]["unknown"], "the reports")
        yield server


def addresses(api):
    incidents = api.get("incidents", params={"action": "none"}).json()["items"][:1]
    costs = api.get("costs", params=ALL_TIME).json()
    job, node = costs["by_job"][0]["job"], costs["by_node"][0]["name"]
    incidents += api.get("incidents", params={"job": job}).json()["items"][:1]
    lists = ("incidents", "nodes", "jobs", "pods", "faults", "journal", "costs", "report", "docs")
    return [
        *("/", *(f"/{name}" for name in lists), "/costs?since=90d", "/report?since=90d"),
        *(f"/nodes/{node}", f"/jobs/{job}", *(f"/incidents/{one['id']}" for one in incidents)),
        f"/search?q={node[:5]}",
    ]


def look_at(page, url, picture):
    """Yields what is wrong with a page."""
    if (status := page.goto(url).status) != 200:
        yield f"status {status}"
    if picture:
        page.screenshot(path=picture, full_page=True)
    if page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]:
        yield "it is wider than the window"


def walk(page):
    """Yields what the Tab key does not reach, or reaches unseen."""
    page.evaluate(f"""() => {{
        window.unreached = new Set(({STOPS})());
        const reach = (e) => getComputedStyle(e).outlineStyle !== "none" && unreached.delete(e);
        addEventListener("keyup", () => reach(document.activeElement));
    }}""")
    for _ in range(page.evaluate("unreached.size") + 3):
        page.keyboard.press("Tab")
    for html in page.evaluate("[...unreached].slice(0, 3).map((e) => e.outerHTML.slice(0, 80))"):
        yield f"the keyboard does not reach {html}"


def exported(api, name, **query):
    text = api.get(f"{name}.csv", params=query).raise_for_status().text
    return list(csv.DictReader(io.StringIO(text)))


def totals(api, page, url):
    """Yields each total's name, and its values as a reader would see them."""

    def figure(label):
        return page.locator(".figure", has_text=label).first.locator("strong").inner_text()

    summary, nodes = api.get("summary").json(), exported(api, "nodes")
    page.goto(url)
    healthy = sum(node["health"] == "healthy" for node in nodes)
    by_api = f"{summary['nodes']['healthy']:,} of {sum(summary['nodes'].values()):,}"
    yield "healthy nodes", (figure("Healthy nodes"), by_api, f"{healthy:,} of {len(nodes):,}")
    for label, told, rows in (
        ("Open incidents", summary["open_incidents"], exported(api, "incidents", outcome="open")),
        ("Running jobs", summary["jobs"]["running"], exported(api, "jobs", status="running")),
    ):
        yield label.lower(), (figure(label), f"{told:,}", f"{len(rows):,}")

    outages = [row for row in exported(api, "incidents") if row["stopped_job"] == "true"]
    costs, report = (api.get(name, params=ALL_TIME).json() for name in ("costs", "report"))
    page.goto(f"{url}/costs?{urlencode(ALL_TIME)}")
    counts = costs["total"]["incidents"], report["total"]["outages"], len(outages)
    yield "outages", (figure("Outages"), *(f"{count:,}" for count in counts))
    hours = [costs["total"]["accelerator_hours"], report["total"]["lost"]["stopped"]]
    hours.append(sum(float(row["accelerator_hours_lost"]) for row in outages))
    for name, rest in costs["rest"].items():
        hours.append(sum(row["accelerator_hours"] for row in costs[name] + rest))
    yield "hours stopped", (figure("hours lost"), *map(amount, hours))

    page.goto(f"{url}/report?{urlencode(ALL_TIME)}")
    yield "goodput", (figure("Goodput"), share(report["total"]["goodput"]))
    hours = [report["total"]["lost"]["total"]]
    for parts in (report[f"by_{name}"] for name in ("job", "team", "cause", "node")):
        rows = filter(None, (*parts["rows"], parts["rest"], parts["unassigned"]))
        hours.append(sum(row["lost"]["total"] for row in rows))
    yield "hours lost", (figure("hours lost"), *map(amount, hours))


def check(server, pictures):
    """Yields all that is wrong."""
    api = httpx.Client(base_url=f"{server.url}/api/v1", trust_env=False, timeout=60)
    with api, sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser, paths, errors = (
            playwright.chromium.launch(executable_path=path),
            addresses(api),
            [],
        )
        for look, (scheme, width) in LOOKS.items():
            page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800})
            page.on("pageerror", errors.append)
            # Else a refresh would replace the links while they are walked.
            page.route(
                "**/*", lambda r: r.abort() if "x-refresh" in r.request.headers else r.continue_()
            )
            for number, path in enumerate(paths):
                picture = pictures and pictures / f"{number:02}-{look}.png"
                wrong = [*look_at(page, server.url + path, picture)]
                wrong += walk(page) if look == "light" else []
                yield from (f"{path} ({look}): {text}" for text in wrong)
        print(f"{len(paths)} pages, each in {len(LOOKS)} looks")
        for name, values in totals(api, page, server.url):
            print(f"{name}: {' = '.join(values)}")
            if len(set(values)) > 1:
                yield f"the {name} differ"
        yield from map(str, errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--nodes", type=int, default=16_000)
    parser.add_argument("--incidents", type=int, default=50_000)
    parser.add_argument("--pictures", type=Path, help="keep a picture of each page here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder), args) as server:
        wrong = list(check(server, args.pictures))
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main()
