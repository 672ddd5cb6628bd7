"""One row that the database will never take holds up no other, and no restart."""

import math
import random

import pytest
from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod, JobRef, PodRef
from clusterd.core.model.incidents import Entry, EntryKind, Incident
from clusterd.core.model.nodes import Lifecycle, NodePhase, NodeRecord
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.policy import Eviction
from clusterd.core.model.records import Changes, PendingWrite
from clusterd.store import queries, refusals, rows
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.store.sql import SqlStore
from tests.support.story import Story


@pytest.fixture
def database(database_url):
    with open_database(database_url) as database:
        yield database


def listed(database, listing):
    with reading(database) as connection:
        return listing().page(connection, 1000).items


def story_on(database):
    story = Story(rescheduling=Rescheduling.ON)
    story._store = SqlStore(database)
    return story


def memory(since=1.0, reason="fine"):
    return NodeRecord(lifecycle=Lifecycle(NodePhase.ISOLATED, reason, since=since))


@pytest.mark.parametrize(("pods", "wants"), [(1, 2**31), (10, 10**18 - 1)])
def test_a_count_past_its_column_is_stored_all_the_same(database, pods, wants):
    job = story_on(database).job(pods=pods, devices=0)
    for rank in range(pods):
        job.update(rank, wants=wants)
    job.update(0, phase=PodPhase.FAILED)
    assert listed(database, queries.incidents)[0].devices == pods * wants
    assert listed(database, queries.problems) == []


@pytest.mark.parametrize(
    "bad",
    [memory(since=math.inf), memory(reason="\ud800"), memory(reason=object())],
    ids=["unreadable", "surrogate", "unencodable"],
)
def test_a_refused_row_is_a_problem_until_it_is_stored(database, bad):
    store, sound = SqlStore(database), {f"n{number}": memory() for number in range(9)}
    store.commit(
        Changes(node_records=sound | {"n4": bad}, entries=[Entry(1, 1, EntryKind.JOB, "x")])
    )
    (problem,) = listed(database, queries.problems)
    assert problem.subject == "the database's row node_memories/n4"
    assert len(listed(database, queries.journal)) == 1
    store.commit(Changes(node_records={"n5": memory(reason="later")}))
    assert listed(database, queries.problems) == [problem]
    store.commit(Changes(node_records={"n4": memory()}))
    assert listed(database, queries.problems) == []
    assert store.load().node_records == sound | {"n5": memory(reason="later")}


def test_what_the_database_itself_refuses_is_set_aside_too(database):
    long_name = random.Random(1).randbytes(5000).hex()  # past what Postgres can index
    entries = [
        Entry(1, 1, EntryKind.JOB, "kept"),
        Entry(2, 1, EntryKind.JOB, None),
        Entry(3, 1, EntryKind.JOB, "too large", incident=2**70),
        Entry(4, 1, EntryKind.JOB, "too long", job=long_name),
        Entry(5, 1, EntryKind.JOB, "kept"),
    ]
    SqlStore(database).commit(Changes(entries=entries))
    lost = [2, 3] if database.dialect.name == "sqlite" else [2, 3, 4]
    assert {entry.id for entry in listed(database, queries.journal)} == {1, 2, 3, 4, 5} - {*lost}
    assert [int(one.subject[-1]) for one in listed(database, queries.problems)] == lost


def test_only_so_many_are_shown(database, monkeypatch):
    monkeypatch.setattr(refusals, "MAX_SHOWN", 3)
    incidents = {number: Incident(number, math.nan, "") for number in range(1, 9)}
    SqlStore(database).commit(Changes(incidents=incidents))
    assert len(listed(database, queries.problems)) == 3


def test_a_write_that_was_replaced_is_not_carried_out_after_a_restart(database):
    first = DeletePod(JobRef("j", "ns", "j"), PodRef("p", "ns", "p"), True, "first")
    store = SqlStore(database)
    for write in (first, replace(first, force=False, reason="\ud800")):
        store.commit(Changes(pending_writes={first.key: PendingWrite(write, 1)}))
    assert store.load().pending_writes == []


@pytest.mark.parametrize(
    "table", ["incidents", "jobs", "node_memories", "journal", "nodes", "pods"]
)
@pytest.mark.parametrize("since", ["the fault", "its end"])
def test_a_server_starts_and_recovers_whichever_rows_were_refused(
    database, monkeypatch, table, since
):
    def refuse(when):
        def write(connection, part):
            if part[0].name == table:
                raise ValueError("refused")
            real(connection, part)

        if when == since:
            monkeypatch.setattr(rows, "write", write)

    def fault_and_replacement(node, spare):
        story.fault(node, "0")
        story.fault("idle", "0")
        refuse("its end")
        job.replace(1, spare)
        story.clear("idle")
        story.wait(5)

    real, story = rows.write, story_on(database)
    story.node("idle")
    job = story.job(eviction=Eviction.FORCE, pod_rescheduling=True)
    refuse("the fault")
    if since == "the fault":
        story.fault("node-1", "0")
        story.fault("idle", "0")
        job.update(1, terminating=True)
    else:
        fault_and_replacement("node-1", "spare")
    assert listed(database, queries.problems)
    numbers = {incident.id for incident in story.incidents}

    monkeypatch.undo()
    for _ in range(2):  # the second start finds no sign of the refusals
        story._store = SqlStore(database)
        story.restart(1)
    job.replace(1, "spare-2")
    story.clear("idle")
    story.wait(3600)
    assert job.view.status == "running"
    story.post(events.JobGone(job.id))
    story.clear("node-1")
    story.fault("idle", "7")
    story.clear("idle")
    story.wait(3600)
    stored = listed(database, queries.incidents)
    assert [incident.id for incident in stored if incident.closed is None] == []
    assert stored[0].id > max(numbers)
    assert listed(database, queries.problems) == []
