import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import NullPool, create_engine

from clusterd.core.model import events
from clusterd.core.model.faults import Fault, Level, Part
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.policy import Policy
from clusterd.store import announcements
from tests.support import loopback
from tests.support.ports import free_port
from tests.support.process import clean_environment
from tests.support.server import Server
from tests.support.status_view import (
    SETTINGS,
    api,
    channel_to,
    fail_job,
    items,
    reschedule,
    send_report,
)
from tests.support.tools import programs
from tests.support.waiting import until

RULES = Path(__file__).parents[2] / "deploy/alerts.yaml"


def metrics(server):
    text = loopback.get(f"{server.url}/metrics").raise_for_status().text
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(s.name, *s.labels.values()): s.value for s in samples}


def test_metrics_count_an_incident_once(server):
    number = reschedule(server, "train")["id"]
    with api(server) as client:
        client.post("/acknowledge", json={"incident": number}).raise_for_status()
    now = metrics(server)
    assert now["clusterd_incidents_ended_total", "reschedule-pod", "recovered"] == 1
    assert now["clusterd_recovery_seconds_count",] == now["clusterd_nodes", "faulty"] == 1
    assert set(re.findall(r"clusterd_\w+", RULES.read_text())) <= {name for name, *_ in now}


def test_prometheus_takes_the_rules_and_raises_an_alert(server, tmp_path):
    tools, address = programs("prometheus"), f"127.0.0.1:{free_port()}"
    fail_job(server, "doomed")
    others = [
        {"record": "clusterd_needs_person", "expr": f"vector({number})", "labels": {"kind": kind}}
        for kind, number in (("blindness", 1), ("node", 2))
    ]
    (tmp_path / "others.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": others}]}))
    target = {"targets": [server.url.removeprefix("http://")]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
        "rule_files": [str(RULES), "others.yml"],
        "scrape_configs": [{"job_name": "clusterd", "static_configs": [target]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = [f"--web.listen-address={address}"]

    def alerts():
        try:
            answer = loopback.get(f"http://{address}/api/v1/alerts")
            found = answer.raise_for_status().json()["data"]["alerts"]
        except httpx.HTTPError:
            return set()
        return {
            alert["annotations"]["summary"]
            for alert in found
            if alert["labels"]["alertname"] == "ClusterdNeedsPerson"
        }

    with subprocess.Popen([tools / "prometheus", *flags], cwd=tmp_path) as prometheus:
        try:
            until(lambda: prometheus.poll() is not None or len(alerts()) == 3)
            assert prometheus.poll() is None, "it refuses the rules"
            assert alerts() == {
                "1 incident needs a person.",
                "2 nodes need a person.",
                "clusterd is blind, so faults would go unnoticed.",
            }
        finally:
            prometheus.kill()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status
        self.server.heard.append((status, message))
        self.send_response(status)
        self.end_headers()


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as listening:
        listening.status, listening.heard = 503, []
        threading.Thread(target=listening.serve_forever, args=(0.05,), daemon=True).start()
        yield listening
        listening.shutdown()


def test_the_webhook_hears_everything_once_in_spite_of_an_outage_and_a_restart(tmp_path, receiver):
    def taken(status=200):
        return [message for answered, message in receiver.heard if answered == status]

    url = f"http://127.0.0.1:{receiver.server_port}/hook/s3cret"
    with Server(tmp_path, webhook_url=url, **SETTINGS) as server:
        failed = fail_job(server, "<!channel>")["id"]
        until(lambda: len(receiver.heard) >= 2, "a second attempt")
        assert "it answered 503" in server.log
        assert "s3cret" not in server.log
        server.kill()
        receiver.status = 200
        server.start()
        until(lambda: len(taken()) >= 3, "the messages")
        assert [m["id"] for m in taken()] == [
            f"{failed}-{event}" for event in ("opened", "needs-person", "ended")
        ]
        assert "needs a person" in taken()[1]["text"]
        assert "<!channel>" not in taken()[0]["text"]
        assert taken()[0]["incident"]["job"] == "<!channel>"

        receiver.status = 400
        second = fail_job(server, "refused")["id"]
        until(lambda: len(taken(400)) >= 3, "each message to be tried")
        assert [m["event"] for m in taken(400)] == ["opened", "needs-person", "ended"]
        assert {m["incident"]["id"] for m in taken(400)} == {second}


def is_due(server):
    with create_engine(server.settings["database"], poolclass=NullPool).connect() as connection:
        return any(due.news for due in announcements.due(connection, time.time()))


def test_forty_ports_are_one_incident_one_message_and_one_release(tmp_path, receiver):
    url, receiver.status = f"http://127.0.0.1:{receiver.server_port}/hook", 200
    down = Fault("port-down", Level.PRE_SEPARATE_NODE, Part.HOST, "mlx5_0/1")
    with Server(tmp_path, webhook_url=url, reschedule="on", **SETTINGS) as server:
        server.add_job("train", Policy(), pods=8)
        names = [*server.nodes, *(f"idle-{number}" for number in range(32))]
        for name in names:
            server.nodes[name] = events.NodeSeen(name, NodeFacts(topology=("leaf=s1",)))
        server.tell(*server.nodes.values())
        with channel_to(server) as channel:
            for name in names:
                send_report(channel, name, [down])
        [(_, message)] = until(lambda: list(receiver.heard), "the message")
        assert (message["event"], len(message["incident"]["nodes"])) == ("needs-person", 40)
        for part in ("40 nodes have fault port-down", "leaf=s1", "job default/train"):
            assert part in message["text"]
        # A message that is sent but not yet recorded would rightly come again.
        until(lambda: not is_due(server), "its record")
        server.kill()
        server.start()
        assert server.get("/api/v1/summary")["headline"] == "1 incident needs a person"
        told = " ".join(server.get("/api/v1/why", subject="train")["sentences"])
        assert "Incident 1 touches it" in told and "No fault has stopped it" not in told
        assert "Incidents of its nodes" in loopback.get(f"{server.url}/jobs/train").text
        assert "They share leaf=s1" in loopback.get(f"{server.url}/incidents/1").text

        with api(server) as client:
            done = client.post("/release", json={"incident": 1}).json()
        assert done["message"] == "40 of 40 nodes are released."
        until(lambda: len(receiver.heard) > 1, "the end")
        assert [message["id"] for _, message in receiver.heard] == ["1-needs-person", "1-ended"]
        assert [one["outcome"] for one in items(server, "incidents")] == ["released"]
        assert items(server, "nodes", withheld=True) == []


@pytest.fixture(scope="module")
def on_postgres(tmp_path_factory, postgres):
    with Server(tmp_path_factory.mktemp("postgres"), postgres.new_database()) as running:
        yield running


@contextmanager
def standby(database):
    command = [sys.executable, "-m", "clusterd", "serve", "--grpc-port=0", "--http-port=0"]
    options = {"env": clean_environment(CLUSTERD_DATABASE=database), "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield next(
                found[0] for line in process.stderr if (found := re.search(r"http://[^,]+", line))
            )
        finally:
            process.kill()


def test_a_standby_serves_the_view_and_passes_orders_on(on_postgres):
    leader = on_postgres
    with standby(leader.settings["database"]) as url:
        with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
            assert client.head("/healthz").status_code == 200
            assert client.get("/healthz").raise_for_status().json()["status"] == "standby"
            assert "clusterd_leader 0" in client.get("/metrics").text
            client.post("/api/v1/pause", json={"reason": "upgrade"}).raise_for_status()
            assert "upgrade" in client.get("/").text
        assert metrics(leader)["clusterd_leader",] == metrics(leader)["clusterd_paused",] == 1


def test_a_lost_database_shows_everywhere_and_passes(on_postgres, postgres):
    server = on_postgres
    with api(server) as client:
        postgres.stop()
        try:
            assert client.post("/pause", json={}).status_code == 503
            assert client.get("/nodes").json()["error"]["code"] == "unavailable"
            assert client.get(f"{server.url}/healthz").json()["status"] == "database-lost"
            assert metrics(server)["clusterd_database_up",] == 0
        finally:
            postgres.start()
        until(lambda: metrics(server)["clusterd_database_up",] == 1, "the database")
        assert "Traceback" not in server.log
