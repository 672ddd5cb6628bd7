"""Sorting, filters and the search, on both databases."""

import time

import pytest

from clusterd.core.model.faults import Fault, Health, Level
from clusterd.core.model.incidents import Entry, EntryKind, Evidence, FaultSpan, Incident
from clusterd.core.model.nodes import NodeFacts, NodeView
from clusterd.core.model.pods import JobSpec, Pod
from clusterd.core.model.records import Changes, StoredJob
from clusterd.core.model.views import JobStatus, JobView
from clusterd.store import totals
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.store.retention import Retention
from clusterd.store.sql import SqlStore
from clusterd.web import filters
from clusterd.web.dashboard import pages
from clusterd.web.errors import ApiError
from clusterd.web.reads import LISTS

NAMES = ["gpu-1", "gpu-2", "gpu-10", "r2-n10", "r10-n2"]
FAULTS = {
    "gpu-10": Fault("79", Level.SEPARATE, unit="3", message="Xid 79, GPU has fallen off the bus"),
    "gpu-2": Fault("13", Level.NOT_HANDLE, unit="0"),
    "gpu-1": Fault("119", Level.RESTART, unit="0"),
}
RUNS = {"uid-1": "llama", "uid-2": "llama", "uid-3": "llama-70b"}


def rows():
    now, changes = time.time(), Changes()
    for place, name in enumerate(NAMES):
        health = Health.FAULTY if name == "gpu-10" else Health.HEALTHY
        changes.nodes[name] = NodeView(name, health, facts=NodeFacts(address=f"10.0.0.{place}"))
    for place, (node, fault) in enumerate(FAULTS.items()):
        changes.spans[node, "agent", "", now] = FaultSpan(node, "agent", fault, now + place)
    for place, (uid, name) in enumerate(RUNS.items()):
        spec, number, node = JobSpec(uid, "ml", name, "Job", 1), 11 + place, NAMES[place]
        changes.jobs[uid] = StoredJob(JobView(spec, JobStatus.RUNNING, now + place), None)
        changes.pods[uid] = Pod(uid, uid, "ml", f"worker-{uid}", 0, node)
        changes.incidents[number] = Incident(
            number, now, "", uid, node=node, closed=now + place / 7
        )
        text = "it ran out of memory" if place else "it fell off the bus (Xid 79, needs repair)"
        changes.entries.append(Entry(number, now, EntryKind.EVIDENCE, text, number, uid, node))
    return changes


@pytest.fixture
def db(database_url):
    with open_database(database_url) as database:
        SqlStore(database).commit(rows())
        with reading(database) as connection:
            yield connection


def key(item):
    return next(getattr(item, n) for n in ("code", "uid", "id", "name") if hasattr(item, n))


def walk(db, name, limit=2, **asked):
    wanted, found, cursor = filters.sortable(LISTS[name][0])(**asked), [], None
    while True:
        page = wanted.page(db, limit, cursor)
        found, cursor = found + [key(item) for item in page.items], page.next
        if cursor is None:
            return found


def test_lists_are_in_natural_order_and_every_order_pages(db):
    assert walk(db, "nodes") == NAMES
    assert walk(db, "nodes", sort="health")[:3] == ["gpu-10", "gpu-1", "gpu-2"]
    assert walk(db, "faults", sort="node") == ["119", "13", "79"]
    assert walk(db, "faults", sort="code") == ["13", "79", "119"]
    assert walk(db, "faults", sort="level") == ["79", "119", "13"]
    assert walk(db, "incidents", sort="-lasted") == [13, 12, 11]
    for name, (kind, _) in LISTS.items():
        for order in kind.orders:
            whole = walk(db, name, 100, sort=order)
            assert walk(db, name, 1, sort=order) == whole != [], (name, order)
            assert walk(db, name, 1, sort=f"-{order}") == whole[::-1], (name, order)
    for cursor in ("~[1]", "~", "gpu-1"):
        with pytest.raises(ApiError, match="not of this list"):
            filters.Nodes().page(db, 1, cursor)

    groups = [(group.first, group.last) for group in totals.fleet_in_groups(db, 2)]
    assert groups == [("gpu-1", "gpu-2"), ("gpu-10", "r2-n10"), ("r10-n2", "r10-n2")]
    assert [n for a, b in groups for n in walk(db, "nodes", first=a, last=b)] == NAMES


def test_filters_forgive_and_a_name_finds_all_its_runs(db):
    for name, asked, expected in (
        ("incidents", {"job": "llama"}, [12, 11]),
        ("incidents", {"job": " ML/Llama "}, [12, 11]),
        ("incidents", {"job": "uid-1"}, [11]),
        ("incidents", {"job": "llam"}, [13, 12, 11]),
        ("incidents", {"job": "%"}, []),
        ("incidents", {"node": "GPU-1 "}, [11]),
        ("incidents", {"node": "u-1"}, [13, 11]),
        ("journal", {"job": "llama", "kind": "Evidence"}, [12, 11]),
        ("journal", {"node": "u-1", "limit": 1}, [13, 11]),
        ("jobs", {"namespace": "ML ", "search": "70B "}, ["uid-3"]),
        ("nodes", {"health": "Faulty "}, ["gpu-10"]),
        ("faults", {"code": "Xid 79 "}, ["79"]),
        ("faults", {"code": "19"}, []),
        ("faults", {"level": "needs a reset"}, ["119"]),
        ("faults", {"level": "RestartNPU"}, ["119"]),
    ):
        assert walk(db, name, **asked) == expected, asked


def test_a_cause_is_found_by_what_the_costs_call_it(database_url):
    lost = Incident(1, 1, "", evidence=(Evidence(1, "", fault=FAULTS["gpu-10"]),))
    with open_database(database_url) as database:
        SqlStore(database).commit(Changes(incidents={1: lost, 2: Incident(2, 1, "")}))
        with reading(database) as db:
            for name in ("Xid 79", "device fault 79"):
                assert walk(db, "incidents", category=name) == [1]


def test_a_name_finds_a_run_that_succeeded_long_ago_while_it_has_an_incident(database_url):
    changes = rows()
    for uid in ("uid-1", "quiet"):
        spec = JobSpec(uid, "ml", "llama", "Job", 1)
        changes.jobs[uid] = StoredJob(JobView(spec, JobStatus.SUCCEEDED, 1, finished=2), None)
    with open_database(database_url) as database:
        SqlStore(database).commit(changes)
        with reading(database.execution_options(retention=Retention(60, 60, 60))) as db:
            assert walk(db, "jobs") == ["uid-3", "uid-2"]
            assert walk(db, "jobs", search="llama") == ["uid-3", "uid-2", "uid-1"]


def test_the_search_shows_every_kind_of_match(db):
    def search(text):
        values = pages.search(db, pages.SearchQuery(q=text))
        found = {name: list(map(key, page.items)) for name, page in values["found"].items()}
        return values["exact"] or found

    lost = {"incidents": [11], "faults": ["79"]}
    for text, expected in {
        "13": {"incidents": [13], "faults": ["13"]},
        "Xid 79": lost,
        " xid79": lost,
        "Fell  OFF": lost,
        "fallen off": {"faults": ["79"]},
        "needs a reset": {"faults": ["119"]},
        "out of memory": {"incidents": [13, 12]},
        "10.0.0.3": {"nodes": ["r2-n10"]},
        "Worker-uid-2": {"pods": ["uid-2"]},
        "llama": {"jobs": ["uid-3", "uid-2", "uid-1"]},
        "GPU-2 ": ("nodes", "gpu-2"),
        "#12": ("incidents", "12"),
        "_": {},
        " ": {},
    }.items():
        assert search(text) == expected, text
