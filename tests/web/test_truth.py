"""The API, `status`, the metrics and the pages say the same, and it is true."""

import html
import signal

import pytest
import typer

from clusterd.cli import api as client
from clusterd.core.model.faults import Fault, Level, Part
from tests.support import loopback
from tests.support.process import ServerProcess
from tests.support.server import Server
from tests.support.status_view import (
    RESCHEDULED,
    SETTINGS,
    api,
    channel_to,
    fail_job,
    items,
    latest_incident,
    lost_gpu,
    report,
    reschedule,
    send_report,
)
from tests.support.waiting import until


def text_of(server, path):
    answer = loopback.get(server.url + path, headers={"Accept": "text/html"})
    return html.unescape(answer.raise_for_status().text)


def order(server, name, **fields):
    with api(server) as opened:
        return opened.post(name, json=fields).raise_for_status().json()["message"]


def headline(server):
    return server.get("/api/v1/summary")["headline"]


def test_a_blind_server_needs_a_person(tmp_path):
    with Server(tmp_path, **SETTINGS | {"heartbeat_loss": 1}) as server:
        report(server, "well")
        report(server, "broken", lost_gpu())
        until(lambda: headline(server) == "The server cannot see 2 of 2 nodes")
        status = server.command_line("status")
        assert status.returncode == 1
        assert "a fault on 2 would go unnoticed" in status.stdout
        assert 'clusterd_needs_person{kind="blindness"} 1' in text_of(server, "/metrics")
        assert "verdict bad" in text_of(server, "/")
        assert all("silent" in node["reason"] for node in items(server, "nodes", unseen=True))

        order(server, "isolate", node="well")
        for number in range(9):
            server.add_node(f"no-accelerator-{number}")
        until(lambda: headline(server).endswith("a person, but the server cannot see 1 node"))
        assert "verdict warn" in text_of(server, "/")


def test_a_capped_node_is_open_to_pods_and_stops_asking_once_acknowledged(tmp_path):
    with Server(tmp_path, **SETTINGS | {"isolation_cap": 1}) as server:
        report(server, "first", Fault("48", Level.RESTART, unit="0"))
        report(server, "second", lost_gpu())
        number = latest_incident(server, needs_person=True)["id"]
        page = text_of(server, "/nodes/second")
        assert "New pods can still get all of its devices" in page
        assert "It keeps no pod away for now, because a limit on harm" in page
        assert ">withheld<" not in page
        assert "it stays in service, because the cap" in text_of(server, f"/incidents/{number}")
        assert [node["name"] for node in items(server, "nodes", needs_person=True)] == ["second"]

        order(server, "acknowledge", incident=number, who="ann")
        assert (headline(server), items(server, "nodes", needs_person=True)) == (
            "Nothing needs a person",
            [],
        )
        assert "acknowledged by ann" in text_of(server, "/nodes")
        assert server.command_line("status").returncode == 0


def test_a_server_with_no_platform_advises_no_setting_that_it_cannot_use(tmp_path):
    with ServerProcess(tmp_path, ["serve"], {}) as server:
        until(lambda: "gRPC on" in server.log)
        with channel_to(server) as channel:
            send_report(channel, "alone", [lost_gpu()])
        until(lambda: server.get("/api/v1/summary")["nodes"]["faulty"])
        why = " ".join(server.get("/api/v1/why", subject="alone")["sentences"])
        for text in (why, text_of(server, "/"), text_of(server, "/nodes/alone")):
            assert "has no platform" in text
            assert "reschedule=all" not in text


def test_a_released_fault_shows_until_it_recurs_and_then_counts(server):
    report(server, "released", lost_gpu(since=1))
    order(server, "release", node="released")
    page = text_of(server, "/nodes/released")
    assert "fell off the bus (Xid 79, needs repair), but an operator has overruled that" in page
    assert "It can get new pods" in page and "No fault is open" not in page

    report(server, "released", lost_gpu(since=2))
    until(lambda: server.get("/api/v1/nodes/released")["health"] == "faulty")
    assert not server.get("/api/v1/nodes/released")["takes_pods"]
    outcomes = [one["outcome"] for one in items(server, "incidents", node="released")]
    assert outcomes == ["open", "released"]


def test_a_job_that_ran_on_was_not_stopped(server):
    server.add_job("ran-on", RESCHEDULED)
    order(server, "pause")
    report(server, "ran-on-n1", lost_gpu())
    number = latest_incident(server, job="ran-on")["id"]
    order(server, "release", node="ran-on-n1")
    order(server, "resume")
    assert not latest_incident(server, job="ran-on", outcome="cleared")["stopped_job"]
    assert "Stopped for" not in text_of(server, f"/incidents/{number}")
    assert "Last stopped" not in text_of(server, "/jobs/ran-on")


def test_planned_work_is_told_as_such(server):
    server.add_job("moved", RESCHEDULED)
    report(server, "moved-n1")
    order(server, "isolate", node="moved-n1", device=3, evict=True, reason="firmware update")
    number = latest_incident(server, job="moved", action="reschedule-pod")["id"]
    page = text_of(server, f"/incidents/{number}")
    assert "The cause was planned work" in page and "firmware update" in page
    assert "failed repeatedly" not in page
    node = server.get("/api/v1/nodes/moved-n1")
    assert (node["health"], node["takes_pods"], node["withheld_devices"]) == (
        "healthy",
        True,
        ["3"],
    )


def test_an_acknowledged_failure_looks_so_everywhere(server):
    number = fail_job(server, "doomed")["id"]
    assert "needs a person</span>" in text_of(server, "/incidents?job=doomed")
    order(server, "acknowledge", incident=number, who="ann")
    page = text_of(server, "/incidents?job=doomed")
    assert "acknowledged</span>" in page and "needs a person</span>" not in page
    assert latest_incident(server, job="doomed")["needs_person"] is None


def test_an_nvidia_cluster_reads_words_and_never_npu(server):
    number = reschedule(server, "words")["id"]
    report(server, "words-n0", Fault("48", Level.RESTART, unit="1"))
    lists = ("nodes", "jobs", "pods", "incidents", "faults", "journal")
    paths = ["/", "/costs", "/nodes/words-n0", "/jobs/words", f"/incidents/{number}", "/metrics"]
    paths += [form.format(name) for name in lists for form in ("/{}", "/api/v1/{}.csv")]
    texts = {path: text_of(server, path) for path in paths}
    assert [path for path, text in texts.items() if "NPU" in text] == []
    for path in ("/incidents", "/api/v1/incidents.csv", "/nodes", "/api/v1/journal.csv"):
        assert "GPU 3 of words-n1 fell off the bus (Xid 79, needs repair)" in texts[path], path
    told = "GPU 1 of words-n0 reports: a double-bit error in GPU memory (Xid 48, needs a reset)"
    assert told in texts["/nodes"]
    assert "First decision" in texts[f"/incidents/{number}"]


def test_an_order_that_times_out_has_an_unknown_outcome(server, monkeypatch, capsys):
    monkeypatch.setattr(client, "TIMEOUT", 0.2)
    caller = client.Api(server.url)
    server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(typer.Exit):
            caller.order("resume", "")
    finally:
        server.process.send_signal(signal.SIGCONT)
        caller.close()
    assert "the order's outcome is unknown" in capsys.readouterr().err


def test_a_full_disk_is_not_called_a_hardware_fault(server):
    server.add_job("disk", RESCHEDULED)
    report(server, "disk-n1", Fault("mount-full", Level.SEPARATE_NODE, Part.HOST, "/data"))
    number = latest_incident(server, job="disk")["id"]
    assert "The cause lay with node disk-n1" in text_of(server, f"/incidents/{number}")


def test_a_ticket_shows_its_command_as_code_and_keeps_text_as_text(tmp_path):
    with Server(tmp_path, **SETTINGS | {"repair": "on"}) as server:
        report(server, "worn", Fault("64", Level.SEPARATE, unit="0", message="`<img>`"))
        number = latest_incident(server, needs_person=True)["id"]
        for path in ("/nodes/worn", f"/incidents/{number}"):
            page = loopback.get(server.url + path).text
            assert "run <code>clusterd re" in page
            assert "<img>" not in page
        listed = server.command_line("nodes").stdout
        assert "it cannot be repaired" in listed
        assert listed.count("Xid 64") == 1
