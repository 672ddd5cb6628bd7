import csv
import html
import io
import json
import re
from datetime import datetime

import pytest

from clusterd.core.model.events import JobSeen
from clusterd.core.model.faults import Fault, Level
from clusterd.core.model.incidents import Diagnosis, Incident, Outcome
from clusterd.core.model.pods import Advice, JobSpec
from clusterd.core.model.records import Changes, Problem
from clusterd.store.database import connect, parse_url
from clusterd.store.sql import SqlStore
from tests.support import loopback
from tests.support.status_view import (
    NASTY,
    RESCHEDULED,
    api,
    fail_job,
    items,
    lost_gpu,
    report,
    reschedule,
)
from tests.support.waiting import until

LISTS = ("nodes", "jobs", "pods", "incidents", "faults", "journal")


@pytest.fixture
def client(server):
    with api(server) as opened:
        yield opened


def page(server, path):
    return loopback.get(server.url + path, headers={"Accept": "text/html"})


def test_an_empty_server_has_every_page(server):
    assert server.get("/healthz")["status"] == "ok"
    for path in ("", *LISTS, "costs", "search?q=x", "docs", "nodes?health=&search="):
        answer = page(server, f"/{path}")
        assert answer.status_code == 200, path
        assert not re.search(r'(src|href)="(https?:)?//', answer.text), "it needs the internet"
        assert "default-src 'self'" in answer.headers["content-security-policy"]


def test_a_fault_can_be_followed_from_its_node_to_its_cost(server):
    number = reschedule(server, "train")["id"]

    node = server.get("/api/v1/nodes/train-n1")
    assert (node["health"], node["withheld_devices"]) == ("faulty", ["3"])
    assert [d["id"] for d in node["devices"] if d["health"] == "faulty"] == ["3"]
    assert "bus" in node["faults"][0]["meaning"]
    assert [each["id"] for each in items(server, "incidents", node="train-n1")][-1] == number

    incident = server.get(f"/api/v1/incidents/{number}")
    kinds = [line["kind"] for line in incident["timeline"]]
    assert (kinds[0], kinds[-1], "decision" in kinds) == ("evidence", "outcome", True)
    assert incident["passed_over"]
    began, resumed = (datetime.fromisoformat(incident[key]) for key in ("began", "resumed"))
    lasted = (resumed - began).total_seconds()
    assert sum(incident["seconds"].values()) == pytest.approx(lasted, abs=0.005)
    assert incident["accelerator_hours_lost"] == pytest.approx(16 * lasted / 3600, abs=1e-4)

    def placements():
        return [
            (p["node"], p["ranks"][0]) for p in server.get("/api/v1/jobs/default/train")["pods"]
        ]

    until(lambda: placements() == [("train-n0", 0), ("train-spare", 8)], "the new pod")
    assert server.get("/api/v1/jobs/train")["budget_left"] == 2

    costs = server.get("/api/v1/costs", job="train")
    hours = pytest.approx(incident["accelerator_hours_lost"], abs=1e-4)
    assert costs["total"]["accelerator_hours"] == hours
    named = [costs[by][0]["name"] for by in ("by_job", "by_cause", "by_node")]
    assert named == ["default/train", "device fault 79", "train-n1"]
    assert 0 < costs["by_job"][0]["effective_share"] < 1

    told = " ".join(server.get("/api/v1/why", subject="train")["sentences"])
    assert "hardware fault on train-n1" in told
    for path in ("/", "/costs", "/nodes/train-n1", "/jobs/train", f"/incidents/{number}"):
        assert "train-n1" in page(server, path).text, path


def test_a_failed_job_needs_a_person_until_acknowledged(server, client):
    number = fail_job(server, "doomed")["id"]
    summary = server.get("/api/v1/summary")
    assert (summary["needs_person"], summary["headline"]) == (True, "1 incident needs a person")

    client.post("/acknowledge", json={"incident": number, "who": "sre"}).raise_for_status()
    assert not server.get("/api/v1/summary")["needs_person"]
    assert server.get(f"/api/v1/incidents/{number}")["acknowledged_by"] == "sre (127.0.0.1)"


def test_orders_take_effect_and_are_audited(server, client):
    report(server, "idle")
    order = {"node": "idle", "device": 2, "who": "sre", "reason": "fan noise"}
    assert client.post("/isolate", json=order).json()["message"] == "Device 2 of idle is isolated."
    until(lambda: server.get("/api/v1/nodes/idle")["withheld_devices"] == ["2"])
    client.post("/release", json={"node": "idle"}).raise_for_status()
    until(lambda: not server.get("/api/v1/nodes/idle")["holds"])
    lines = [line["text"] for line in items(server, "journal", kind="operator", node="idle")]
    assert lines[1:] == ["sre (127.0.0.1) isolated device 2: fan noise"]

    client.post("/pause", json={"reason": "upgrade", "seconds": 600}).raise_for_status()
    assert server.get("/api/v1/summary")["pause"]["reason"] == "upgrade"
    assert "Paused:" in page(server, "/jobs").text
    client.post("/resume", json={}).raise_for_status()
    assert server.get("/api/v1/summary")["pause"] is None


@pytest.mark.parametrize(
    ("path", "parameter"),
    [
        ("/nodes?health=sick", "health"),
        ("/nodes?helth=faulty", "helth"),
        ("/nodes?limit=100000", "limit"),
        ("/jobs?cursor=nonsense", "cursor"),
        ("/journal?since=yesterday", "since"),
        ("/faults?until=2026-13-01", "until"),
        ("/costs?since=-1d", "since"),
        ("/incidents/99999999999999999999", "id"),
    ],
)
def test_a_bad_filter_is_named(server, client, path, parameter):
    answer = client.get(path)
    assert (answer.status_code, answer.json()["error"]["parameter"]) == (422, parameter)
    shown = page(server, path)
    status = 200 if "helth" in path else 422  # a page only names an unknown parameter
    assert (shown.status_code, f"{parameter}: " in shown.text) == (status, True)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[" * 10_000, 400),
        (b'{"node": "\xff"}', 400),
        (b'{"node": "a", "reason": "\\ud800"}', 422),
        (b'{"\\ud800": 1, "node": "a"}', 422),
        (b'{"node": "a", "seconds": NaN}', 422),
        (b'{"node": "nowhere"}', 404),
        (b" " * 20_000, 413),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_order_is_refused(client, body, status):
    answer = client.post("/isolate", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == status
    assert set(answer.json()["error"]) == {"code", "message", "parameter"}


def test_users_text_stays_text(server, client):
    server.add_job(NASTY, RESCHEDULED)
    node = f"{NASTY}-n0"
    until(lambda: items(server, "nodes", first=node, last=node))
    client.post("/isolate", json={"node": node, "who": NASTY, "reason": NASTY}).raise_for_status()
    report(server, "marked", lost_gpu(message=NASTY))

    shown = [page(server, f"/{name}").text for name in ("", *LISTS)]
    links = {html.unescape(link) for text in shown for link in re.findall('href="(/[^"]*)"', text)}
    details = [page(server, link) for link in links if "onerror" in link]
    assert len(details) >= 3
    assert {answer.status_code for answer in details} == {200}
    assert not any("<img src=x" in text for text in (*shown, *(each.text for each in details)))

    rows = list(csv.DictReader(io.StringIO(client.get("/jobs.csv").text, newline="")))
    one_line = NASTY.replace("\n", " ").replace("\x1b", " ")
    assert f"'{one_line}" in [row["name"] for row in rows]
    assert not any(line.startswith("forged") or "\x1b" in line for line in server.log.split("\n"))


def test_an_export_has_all_pages_and_the_same_fields(server, client):
    faults = [Fault(f"c{n}", Level.NOT_HANDLE, unit="0") for n in range(200)]
    for node in ("noisy-1", "noisy-2", "noisy-3"):
        report(server, node, *faults)
    wanted = {"level": "NotHandleFault", "since": "1h"}

    def exported():
        return list(csv.DictReader(io.StringIO(client.get("/faults.csv", params=wanted).text)))

    until(lambda: len(exported()) == 600)
    rows = exported()
    assert len({(row["node"], row["code"]) for row in rows}) == 600
    first = items(server, "faults", **wanted)[0]
    assert rows[0] == {name: value or "" for name, value in first.items() if name != "level"}
    assert '"seconds.repair"' in client.get("/incidents.csv").text


def test_diagnoses_advice_and_problems_are_shown(server):
    found = Diagnosis(
        "p", "n", "oom", "user", "out of memory", (NASTY,), ("Use less.",), (lost_gpu(),)
    )
    past = Incident(
        900, 1, "p failed", "j", "ns/j", diagnoses=(found,), outcome=Outcome.FAILED, closed=2
    )
    database = connect(parse_url(server.settings["database"]))
    problem = Problem("ConfigMap a/b", "it is not JSON", 1)
    SqlStore(database).commit(Changes(incidents={900: past}, problems={problem.subject: problem}))
    database.dispose()
    advice = (Advice(3, "warning", "no checkpoint folder"),)
    server.tell(JobSeen(JobSpec("queued", "ns", "queued", "Job", 4, advice=advice)))
    until(lambda: items(server, "jobs", search="queued"))

    shown = page(server, "/incidents/900").text
    assert "Out of memory: p failed." in shown and "The log of p points to the job itself." in shown
    assert "Use less." in shown
    assert "<img src=x" not in shown
    assert server.get("/api/v1/incidents/900")["category"] == "oom"
    assert "no checkpoint folder" in page(server, "/jobs/queued").text
    assert "it is not JSON" in page(server, "/").text


def entries(response):
    fields = {}
    for line in response.iter_lines():
        if line:
            fields |= [line.split(": ", 1)]
        elif fields.pop("event") == "entry":
            yield fields["id"], json.loads(fields["data"])["text"]


def test_the_feed_resumes_where_it_stopped_even_after_a_restart(server, client):
    with client.stream("GET", "/feed") as response:
        client.post("/pause", json={"reason": "first"})
        last, text = next(each for each in entries(response) if "paused" in each[1])
        assert text.endswith("first")
    client.post("/resume", json={"reason": "missed"})
    server.restart()
    resumed = {"Last-Event-ID": last}
    with api(server) as again, again.stream("GET", "/feed?follow=false", headers=resumed) as rest:
        numbers, texts = zip(*entries(rest), strict=True)
    assert list(map(int, numbers)) == list(range(int(last) + 1, int(numbers[-1]) + 1))
    assert any(text.endswith("missed") for text in texts)
