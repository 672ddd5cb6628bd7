import math
import time

import pytest
from msgspec.structs import replace
from sqlalchemy import text

from clusterd.core.model.faults import Fault, Health, Level
from clusterd.core.model.incidents import (
    Action,
    Entry,
    EntryKind,
    Evidence,
    FaultSpan,
    Incident,
    Outcome,
)
from clusterd.core.model.nodes import DeviceIsolation, NodeView, OperatorHold, OperatorOrder
from clusterd.core.model.pods import JobSpec, Pod
from clusterd.core.model.records import Changes, StoredJob
from clusterd.core.model.views import JobStatus, JobView
from clusterd.engine.port import StoreError
from clusterd.store import announcements, queries, totals
from clusterd.store.costs import Loss, Period, added
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.store.retention import Retention
from clusterd.store.sql import SqlStore
from tests.support import fleet

NOW = 1_800_000_000.1234567


@pytest.fixture
def database(database_url):
    with open_database(database_url) as engine:
        yield engine


def commit(database, *incidents, **rows):
    SqlStore(database).commit(Changes(incidents={each.id: each for each in incidents}, **rows))


def walk(database, listing, limit=7):
    found, cursor = [], None
    with reading(database) as connection:
        while True:
            page = listing.page(connection, limit, cursor)
            found, cursor = found + page.items, page.next
            if cursor is None:
                return found


def job(id, name, created=NOW, namespace="default"):
    spec = JobSpec(id, namespace, name, "Job", 1)
    return StoredJob(JobView(spec, JobStatus.RUNNING, created), None)


def test_pages_hold_every_row_once_and_in_order(database):
    fleet.fill(database, NOW, nodes=21, incidents=15)
    twins = {f"a~{n}": job(f"a~{n}", "twin") for n in range(9)}
    ranks = [None, *range(12)]
    pods = {f"u{rank}": Pod(f"u{rank}", "j", "ns", "p", rank) for rank in ranks}
    commit(database, jobs=twins, pods=pods)

    assert [n.name for n in walk(database, queries.nodes())] == [*map(fleet.node_name, range(21))]
    assert [i.id for i in walk(database, queries.incidents())] == list(range(15, 0, -1))
    assert [e.id for e in walk(database, queries.journal(), 100)] == list(range(300, 0, -1))
    assert [j.spec.id for j in walk(database, queries.jobs())] == [
        *reversed(twins),
        "past-1",
        "past-0",
    ]
    assert [p.rank for p in walk(database, queries.pods(job="j"))] == [*range(12), None]
    opened = [span.opened for span in walk(database, queries.faults())]
    assert len(set(opened)) == 60
    assert opened == sorted(opened, reverse=True)


def test_filters(database):
    names = ("50%_off", "50x-off", "GPU-1", "it's")
    lines = [
        Entry(n, NOW + n // 2, EntryKind.EVIDENCE, "", 1 if n < 3 else None, node=f"n{n}")
        for n in range(1, 8)
    ]
    commit(
        database,
        Incident(1, NOW, "", node="n1"),
        Incident(2, NOW + 5, "", node="n2", needs_person="help"),
        Incident(3, NOW + 9, "", needs_person="help", acknowledged_by="someone"),
        nodes={name: NodeView(name, Health.HEALTHY) for name in names},
        jobs={
            "1": job("1", "x", NOW - 1),
            "2": job("2", "x"),
            "3": job("3", "x", NOW - 2, "other"),
        },
        entries=lines,
    )

    def ids(listing):
        return [getattr(item, "id", None) or item.name for item in walk(database, listing)]

    assert ids(queries.nodes(search="%_")) == ["50%_off"]
    assert ids(queries.nodes(search="gpu")) == ["GPU-1"]
    assert ids(queries.nodes(search="'")) == ["it's"]
    assert ids(queries.nodes(search="\0")) == []
    assert walk(database, queries.jobs(search="\0")) == []
    assert ids(queries.incidents(node="n2")) == [2, 1]
    assert ids(queries.incidents(needs_person=True)) == [2]
    assert ids(queries.incidents(since=NOW + 5, until=NOW + 9)) == [2]
    assert ids(queries.journal(since=NOW + 1, until=NOW + 3)) == [5, 4, 3, 2]
    assert ids(queries.journal(since=NOW + 99)) == ids(queries.journal(until=NOW)) == []
    with reading(database) as connection:
        found = [queries.find_job(connection, text) for text in ("1", "x", "other/x", "y")]
    assert [view and view.spec.id for view in found] == ["1", "2", "3", None]


def test_totals(database):
    fleet.fill(database, NOW, nodes=120, incidents=1)
    isolated = NodeView("z1", Health.FAULTY, isolations=(DeviceIsolation("2", "79", NOW),))
    seen_to = replace(
        isolated, name="z2", holds=(OperatorHold(OperatorOrder("sre", "repair", NOW), "2"),)
    )
    fault = Fault("79", Level.SEPARATE)
    spans = {(at,): FaultSpan("n", "agent", fault, NOW + at) for at in (-1, 0, 9, 10, 30)}
    commit(database, nodes={"z1": isolated, "z2": seen_to}, spans=spans)

    with reading(database) as connection:
        whole, groups = totals.fleet(connection), totals.fleet_in_groups(connection, 50)
        steps = totals.new_faults(connection, NOW, 10, 3)
    assert whole.by_health == {"healthy": 118, "unknown": 0, "degraded": 1, "faulty": 3}
    assert (whole.withheld, whole.needing_person, whole.devices) == (1, 1, 960)
    assert [(g.first, g.last, g.by_health["faulty"]) for g in groups] == [
        ("gpu-00000", "gpu-00049", 1),
        ("gpu-00050", "gpu-00099", 0),
        ("gpu-00100", "z2", 2),
    ]
    assert steps == [(2, 0), (1, 0), (0, 0)]


def test_a_node_whose_incident_waits_does_not_wait_too(database):
    nodes = {name: NodeView(name, Health.FAULTY, refusal="the cap is reached") for name in "abc"}
    SqlStore(database).commit(Changes(nodes=nodes))
    commit(
        database,
        Incident(1, 1, "", node="a", needs_person="yes"),
        Incident(2, 1, "", node="b", needs_person="yes", acknowledged_by="someone"),
        Incident(3, 1, "", "job", node="c", needs_person="yes"),
    )
    with reading(database) as connection:
        waiting = queries.nodes_waiting_without_incident().page(connection, 9).items
    assert [node.name for node in waiting] == ["b", "c"]


def test_costs_are_cut_to_the_period(database):
    broken = (Evidence(0, "", "n1", fault=Fault("79", Level.SEPARATE)),)
    done = {"outcome": Outcome.RECOVERED, "closed": 5000}
    commit(
        database,
        Incident(1, 1002, "", "a", "", "n1", 8, 1000, broken, decided=1005, resumed=1015, **done),
        Incident(2, 990, "", "a", "", "n2", 2, decided=995, resumed=1010, **done),  # began before
        Incident(3, 1090, "", "b", "", "n2", 4),  # not yet decided
        Incident(4, 1010, "", "", "", "n3", evidence=broken),  # stopped no job
        Incident(5, 1010, "", "c", devices=8, outcome=Outcome.CLEARED, closed=1050),
        Incident(6, 500, "", "d", devices=8, began=1, resumed=510, **done),  # a clock far behind
        Incident(7, 1010, "", "e", action=Action.HOT_SWITCH, outcome=Outcome.CANCELLED),
    )
    period = Period(1000, 1100)
    with reading(database) as connection:
        assert period.total(connection) == Loss("", 3, 35, 16, 24 + 40, 80 + 20)
        assert period.costliest(connection, "job", 1) == ([Loss("a", 2, 25, 16, 24, 100)], 1, None)
        assert period.costliest(connection, "faulty_node", 1) == (
            [Loss("n1", 1, 15, 16, 24, 80)],
            0,
            Loss("", 2, 20, 0, 40, 20),
        )
        causes, _, failures, recovered = period.outages(connection)
        assert [loss.key for loss in causes] == ["device fault 79", "process or pod failure"]
        assert (added(causes), failures, recovered) == (period.total(connection), 2, 2)
        assert Period(1000, 1100, "b").total(connection) == Loss("", 1, 10, 0, 40, 0)
        assert Period(0, 1).outages(connection) == ([], [], 0, 0)
        assert period.recovery_times(connection, 0.5, 0.95) == [15, 20]
        assert Period(0, 1100, "d").total(connection).detect == 8 * 300
        assert totals.oldest_outage(connection) == 1090


def test_jobs_without_accelerators_are_ranked_by_how_long_they_stood_still(database):
    commit(database, *(Incident(n, 10, "", f"job{n}", closed=10 + n % 3) for n in range(1, 4)))
    with reading(database) as connection:
        assert Period(0, 99).costliest(connection, "job", 1).losses[0].key == "job2"


def test_a_hot_switch_costs_only_its_pause(database):
    switch = {"action": Action.HOT_SWITCH, "devices": 8, "began": 1000, "decided": 1005}
    done = {"outcome": Outcome.RECOVERED, "resumed": 1060, "closed": 1060}
    commit(
        database,
        Incident(1, 1002, "", "done", training_stopped_at=1050, **switch, **done),
        Incident(2, 1002, "", "preparing", **switch),
        Incident(3, 1002, "", "migrating", training_stopped_at=1095, **switch),
    )
    period = Period(1000, 1100)
    with reading(database) as connection:
        assert period.total(connection) == Loss("", 2, 15, 0, 0, 8 * 15)
        assert period.recovery_times(connection, 0.5) == [10]
        assert totals.oldest_outage(connection) == 1095


def test_announcements_are_what_the_webhook_has_not_heard(database):
    def tell():
        with reading(database) as connection:
            batch = announcements.due(connection, math.inf)
        for incident, _, needs_person, _ in batch:
            ended = incident.closed is not None
            announcements.record(database, incident.id, needs_person=needs_person, ended=ended)
        return [(due.incident.id, *due.news) for due in batch]

    earlier, later = Incident(1, NOW, ""), Incident(3, NOW, "")
    commit(database, earlier, Incident(2, NOW, "", closed=NOW, needs_person="it failed"))
    announcements.begin(database, NOW + 1)
    assert tell() == []
    commit(database, replace(earlier, needs_person="help"), later)
    announcements.begin(database, NOW + 1)
    assert tell() == [(1, "needs-person"), (3, "opened")]
    commit(database, replace(earlier, closed=NOW), replace(later, closed=NOW, needs_person="help"))
    assert tell() == [(1, "ended"), (3, "needs-person", "ended")]
    assert tell() == []


def test_a_long_query_is_cut_off(database):
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000000)"
    with pytest.raises(StoreError, match=r"interrupted|timeout"), reading(database, 0.05) as db:
        db.execute(text(f"{counting} SELECT count(*) FROM n"))
    commit(database, Incident(1, NOW, ""))  # the limit has not stayed on the connection
    assert len(walk(database, queries.incidents())) == 1


def test_jobs_past_retention_leave_the_lists(database):
    def ended(id, ago):
        stored = job(id, id)
        view = replace(stored.view, status=JobStatus.FAILED, finished=time.time() - ago)
        return replace(stored, view=view)

    jobs = {"on": job("on", "on"), "new": ended("new", 1), "old": ended("old", 9000)}
    commit(database, Incident(1, NOW, "", "cited"), jobs=jobs | {"cited": ended("cited", 9000)})
    with reading(queries.with_retention(database, Retention(3600, 3600, 86400))) as db:
        listed = queries.jobs(*queries.retained(db)).page(db, 9).items
        assert [view.spec.id for view in listed] == ["on", "new", "cited"]
        assert totals.jobs_by_status(db)[JobStatus.FAILED] == 2
        assert [queries.is_shown(db, id) for id in ("new", "old", "cited")] == [True, False, True]
