"""The report and the costs: on a day whose numbers are worked out by hand, and through a server."""

import itertools
import json
import time

import pytest
from msgspec.structs import replace
from sqlalchemy import event

from clusterd.cli.wiring.starts import values
from clusterd.core.model.faults import AGENT, OPERATOR, Fault, Finding, Health, Level, Part, Report
from clusterd.core.model.incidents import Diagnosis, Evidence, FaultSpan, Incident, Outcome
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.pods import JobSpec
from clusterd.core.model.policy import Policy
from clusterd.core.model.records import Changes, StoredJob
from clusterd.core.model.views import JobStatus, JobView
from clusterd.engine.port import StoreError
from clusterd.settings import Settings
from clusterd.store import sight, starts, tables, usage
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.store.sql import SqlStore
from clusterd.web import costs, report
from tests.support import loopback
from tests.support.fleet import DEVICES
from tests.support.status_view import api, items, lost_gpu, reschedule
from tests.support.waiting import until

START = 1_700_000_000
IDLE = NodeView("n1", Health.HEALTHY, reports={AGENT: Report(devices=DEVICES)})
BROKEN = replace(IDLE, findings=(Finding(lost_gpu(), AGENT, 0, True),))
HELD = replace(
    IDLE, findings=(Finding(Fault("", Level.PRE_SEPARATE_NODE, Part.HOST), OPERATOR, 0, False),)
)


def hour(number):
    return START + 3600 * number


def job(name, status, devices, started=0, finished=None):
    spec = JobSpec(name, *name.split("/"), "Job", 1, Policy())
    times = {"started": hour(started), "finished": finished and hour(finished)}
    return {
        name: StoredJob(JobView(spec, JobStatus(status), START, devices=devices, **times), None)
    }


def outage(number, name, devices, began, ended, **fields):
    fields |= {"devices": devices, "resumed": hour(ended), "closed": hour(ended)}
    return {
        number: Incident(number, hour(began), "", name, name, outcome=Outcome.RECOVERED, **fields)
    }


def span(node, code, opened, closed):
    made = FaultSpan(
        node, AGENT, Fault(code, Level.SEPARATE), hour(opened), closed and hour(closed)
    )
    return {(node, AGENT, code, opened): made}


@pytest.fixture
def day(database_url):
    def at(when, **rows):
        times.append(hour(when))
        store.commit(Changes(**rows))

    hardware = (Evidence(0, "", "n1", fault=lost_gpu()),)
    from_log = (Diagnosis("p", "n2", "device_hardware", "infrastructure"),)
    with open_database(database_url) as database:
        times = []
        store = SqlStore(database, clock=lambda: times[-1])
        starts.note(database, hour(-1), values(Settings()), 1e9)
        at(0, jobs=job("a/big", "running", 16) | job("b/quiet", "running", 4))
        at(0, nodes={"n1": IDLE, "n2": replace(IDLE, name="n2")})
        at(2, jobs=job("a/big", "recovering", 8), nodes={"n1": BROKEN})
        at(3, incidents=outage(1, "a/big", 16, 2, 3, evidence=hardware))
        at(4, nodes={"n1": replace(BROKEN, closed="tainted", in_use=frozenset("01"))})
        at(5, nodes={"n1": HELD}, spans=span("n1", "79", 2, 5) | span("n1", "48", 3, 4))
        at(6, nodes={"n1": IDLE}, jobs=job("b/quiet", "pending", 0))  # suspended
        at(7, incidents=outage(2, "a/big", 16, 6, 6.5, diagnoses=from_log))
        at(8, jobs=job("b/quiet", "running", 4), incidents=outage(3, "a/big", 16, 7, 7.25))
        at(9, incidents=outage(4, "a/big", 16, 8, 9, slowed=4, rule="slow-node"))
        at(9, nodes={"n2": replace(BROKEN, name="n2", unenforced="it only watches")})
        at(11, spans=span("n2", "79", 9, None), jobs=job("b/quiet", "succeeded", 0, finished=9))
        changed = Settings(reschedule="off", reboot_command="ipmitool -P s3cret {node}")
        starts.note(database, hour(1), values(changed) | {"version": "9"}, 1e9)
        with database.begin() as connection:  # as rotation does with a job that had no incident
            connection.execute(tables.jobs.delete().where(tables.jobs.c.id == "b/quiet"))
        yield database


def ask(database, since=0, only=None, **fields):
    period = {"since": hour(since), "until": hour(10), "limit": 20, **fields}
    with reading(database) as connection:
        if only:
            sight.limit(connection, only)
        return (
            report.write(connection, report.ReportQuery.model_construct(**period)),
            costs.report(connection, costs.CostsQuery.model_construct(**period)),
        )


def lost(rows):
    return {row.name: row.lost.total for row in rows if row}


def test_an_outage_that_cost_nothing_ranks_above_jobs_that_had_none(day):
    SqlStore(day, clock=lambda: hour(9.5)).commit(
        Changes(jobs=job("c/small", "running", 1), incidents=outage(5, "c/small", 1, 9.5, 9.5))
    )
    made, _ = ask(day, since=9.25, limit=1)
    assert [(row.name, row.outages) for row in made.by_job.rows] == [("c/small", 1)]


def test_a_day_adds_up_as_by_hand(day):
    made, _ = ask(day)
    # Benched: 1 device for 2 hours, 6 for 1, and 8 for 1 on an operator's order.
    assert dict(made.total.lost) == {"stopped": 28, "slowed": 4, "benched": 16, "total": 48}
    assert (made.total.held_hours, made.total.goodput) == (188, pytest.approx(156 / 188))
    goodput = {row.name: (row.held_hours, row.goodput) for row in made.by_job.rows}
    assert goodput == {"a/big": (160, 0.8), "b/quiet": (28, 1)}
    assert lost([*made.by_team.rows, made.by_team.unassigned]) == {
        "a": 32,
        "b": 0,
        "Benched devices": 16,
    }
    assert lost(made.by_cause.rows) == {
        "device fault 79": 24,
        "device_hardware": 8,
        "planned work": 8,
        "process or pod failure": 4,
        "slow node": 4,
    }
    assert [row.label for row in made.by_cause.rows[:2]] == ["Xid 79", "device_hardware"]
    assert "bus" in made.by_cause.rows[0].meaning
    assert made.by_cause.rows[1].meaning == "An accelerator reported a hardware fault"
    assert lost(made.by_node.rows) == {"n1": 32, "n2": 8}

    times = made.reliability
    assert (times.job_failures, times.seconds_between_job_failures) == (3, 17 * 3600 / 3)
    assert (times.node_failures, times.seconds_between_node_failures) == (2, 5 * 3600)
    assert times.node_seconds_between_failures == 10 * 3600
    assert (times.repairs, times.seconds_to_repair) == (1, 3 * 3600)
    assert [(n.name, n.faulty_seconds) for n in made.worst_nodes] == [("n1", 10800), ("n2", 3600)]
    (change,) = (one.text for one in made.changes)
    assert "version 9 (was " in change
    assert "another reboot_command" in change
    with reading(day) as connection:
        assert "s3cret" not in str(connection.execute(tables.starts.select()).all())

    # What the server did not watch is no time without failures, and a part counts as a part.
    assert ask(day, -100)[0].reliability.seconds_between_node_failures == 5.5 * 3600
    assert dict(ask(day, 4.5)[0].total.lost)["benched"] == 11

    for limit in (1, 2, 20):
        made, paid = ask(day, limit=limit)
        assert (paid.total.accelerator_hours, paid.slowed_hours) == (28, 4)
        for parts in (made.by_job, made.by_team, made.by_cause, made.by_node):
            assert sum(lost([*parts.rows, parts.rest, parts.unassigned]).values()) == 48
        for name, rest in paid.rest:
            rows = [*getattr(paid, name), *rest]
            assert sum(row.accelerator_hours for row in rows) == 28, name
            assert sum(row.incidents for row in rows) == 3, name

    for made, paid in (ask(day, namespace="b"), ask(day, only=sight.Sight(("b",)))):
        assert (made.total.held_hours, made.total.lost.total, paid.total.incidents) == (28, 0, 0)
    assert ask(day, namespace="a")[0].reliability.node_failures is None

    usage.forget(day, hour(9.5))
    assert lost(ask(day)[0].by_job.rows) == {"a/big": 32}


def test_usage_is_right_after_a_failed_commit_and_after_another_leader(database_url):
    def fail(_):
        raise OSError("the disk is full")

    with open_database(database_url) as database:
        clock = itertools.count(1).__next__
        store, other = SqlStore(database, clock=clock), SqlStore(database, clock=clock)
        store.commit(Changes(nodes={"n1": IDLE}))
        event.listen(database, "commit", fail, once=True)
        with pytest.raises(StoreError):
            store.commit(Changes(nodes={"n1": BROKEN}))
        store.commit(Changes(nodes={"n1": BROKEN}))
        other.commit(Changes(nodes={"n1": IDLE}))
        store.load()
        store.commit(Changes(nodes={"n1": BROKEN}))
        with reading(database) as connection:
            rows = connection.execute(tables.benchings.select()).all()
    assert sorted((row.began, row.ended) for row in rows) == [(3, 4), (5, tables.NOT_YET)]


def test_the_page_and_the_commands_tell_what_the_api_does(server):
    incident = reschedule(server, "train")
    with api(server) as client:
        client.post("/isolate", json={"node": "train-n1", "reason": "new fans"}).raise_for_status()
    until(lambda: server.get("/api/v1/report")["total"]["lost"]["benched"], "a benched device")
    server.settings["probation"] = 77
    server.restart()
    until(lambda: server.get("/api/v1/report")["change_count"] == 3, "the second start")

    end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60))
    told = json.loads(server.command_line("report", "--json", "--until", end).stdout)
    assert told["total"]["lost"]["stopped"] == pytest.approx(
        incident["accelerator_hours_lost"], abs=1e-4
    )
    assert 0 < told["total"]["goodput"] < 1
    page = loopback.get(f"{server.url}/report").text
    for text in (page, server.command_line("report").stdout):
        for part in (
            "default/train",
            "train-n1",
            "Xid 79",
            "new fans",
            "probation 77 (was ",
        ):
            assert part in text

    (line,) = server.command_line("faults", "--open").stdout.splitlines()[1:]
    assert items(server, "faults")[0]["meaning"] in line
    assert "there is no node" in server.command_line("faults", "--node", "typo").stderr
