"""What each format's own code has stored opens whole with today's."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from clusterd.cli.app import app
from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Fault
from clusterd.core.model.incidents import Entry, FaultSpan, Incident
from clusterd.core.model.nodes import Lifecycle
from clusterd.core.model.records import Changes, StoredJob
from clusterd.core.model.views import JobView
from clusterd.drivers.mindcluster import messages
from clusterd.engine.port import StoreError
from clusterd.noded.folder import Folder
from clusterd.store import queries, tables, transfer
from clusterd.store.database import open_database, parse_url
from clusterd.store.reading import reading
from clusterd.store.search import Query, Search
from clusterd.store.sql import SqlStore
from tests.support.agents import append
from tests.support.formats import SAMPLES, agent, full, revision_of, samples
from tests.support.formats.moves import moved
from tests.support.story import JobStory, Story


def each(*names):
    found = [sample for name in names for sample in samples(name)]
    return pytest.mark.parametrize("sample", found, ids=lambda s: f"{revision_of(s)}-{s.stem}")


def restored(script, folder):
    with closing(sqlite3.connect(folder / "sample.db")) as connection:
        connection.executescript(script)
    return str(folder / "sample.db")


def values(value, path=""):
    """As a set, since a set's order in JSON is not fixed, and later code may add fields."""
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in values(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in values(item, f"{path}[]")}
    return {(path, value)}


def as_stored(value):
    return values(json.loads(msgspec.json.encode(value)))


def rows(file):
    with closing(sqlite3.connect(file)) as connection:
        connection.row_factory = sqlite3.Row
        names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            (name, row[0]): values(dict(row))
            for (name,) in names
            for row in connection.execute(f"SELECT * FROM {name}")
            if name not in ("alembic_version", "runs", "benchings")  # the last two are derived
        }


def all_that_is_read(database):
    stored = SqlStore(database).load()
    records = {record.spec.id: record for record in stored.jobs}
    with reading(database) as connection:
        views, incidents, entries, spans = (
            listing().page(connection, 1000).items
            for listing in (queries.jobs, queries.incidents, queries.journal, queries.faults)
        )
    return Changes(
        cluster=stored.cluster,
        jobs={view.spec.id: StoredJob(view, records.get(view.spec.id)) for view in views},
        node_records=stored.node_records,
        incidents={incident.id: incident for incident in incidents},
        entries=entries,
        pending_writes={owed.write.key: owed for owed in stored.pending_writes},
        spans={full.span_key(span): span for span in spans},
        nodes={node.name: node for node in stored.nodes},
        pods={pod.uid: pod for pod in stored.pods},
        problems={problem.subject: problem for problem in stored.problems},
    )


@each("story.sql", "full.sql")
def test_every_key_and_value_of_a_database_is_read(sample, database_url, tmp_path):
    """It is migrated on each kind of database, and what is read is stored anew and compared."""
    old, new = restored(sample.read_text(), tmp_path), str(tmp_path / "new.db")
    transfer.copy(parse_url(old), parse_url(database_url), overwrite=False)
    with open_database(database_url) as database, open_database(new) as again:
        SqlStore(again).commit(all_that_is_read(database))
        with database.connect() as source, again.begin() as target:
            for told in source.execute(select(tables.announcements)).mappings():
                target.execute(tables.announcements.insert(), dict(told))
        for table in (tables.incidents, tables.journal, tables.faults):
            derived = {"id", "namespace", "sort_key", "words", "breakdown"} & set(table.c.keys())
            query = select(*(table.c[name] for name in derived))
            with reading(database) as migrated, reading(again) as fresh:
                assert set(migrated.execute(query)) == set(fresh.execute(query))
    before, after = rows(old), rows(new)
    before = {key: {(moved(p), v) for p, v in row if moved(p)} for key, row in before.items()}
    assert before.keys() == after.keys()
    assert {key: lost for key in before if (lost := before[key] - after[key])} == {}


@each("story.sql")
def test_a_job_that_was_running_is_in_the_report(sample, tmp_path):
    with open_database(restored(sample.read_text(), tmp_path)) as database, reading(database) as db:
        view, runs = queries.jobs(id="llm").first(db), db.execute(select(tables.runs)).all()
    assert ("llm", view.spec.namespace, view.spec.name, 4, view.started, tables.NOT_YET) in runs


@each("story.sql")
def test_a_recovery_that_was_under_way_is_finished(sample, tmp_path):
    with open_database(restored(sample.read_text(), tmp_path)) as database:
        story, stored = Story(rescheduling=Rescheduling.ON), SqlStore(database).load()
        story._store = SqlStore(database)
        nodes = [events.NodeSeen(node.name, node.facts) for node in stored.nodes]
        spec = stored.jobs[0].spec
        story.restart(10, [*nodes, events.JobSeen(spec), *map(events.PodSeen, stored.pods)])
        job = JobStory(story, spec, 2).connect()
        job.offer()
        assert job.heard() == ["global ranks=2-3 pods=1", "recover ranks=2-3"]
        assert job.deleted() == ["llm-1"]
        assert story.view("node-0").closed == "held by ops: new firmware"
        with reading(database) as connection:  # its reporter has not come back
            (span,) = queries.faults(code="E1").page(connection, 9).items
        assert span.closed == story.now
        story.post(events.PodGone("llm-1#2"))
        job.create(1, "spare")
        job.report_status(strategy="recover")
        assert (job.view.status, job.incident.outcome) == ("running", "recovered")
        assert (job.incident.id, job.view.reschedulings) == (stored.jobs[0].incident, 1)


def first_format(folder, table, column, change):
    """The story's database, with `change` made to the JSON of the table's first row."""
    file = restored((SAMPLES / "0001/story.sql").read_text(), folder)
    with closing(sqlite3.connect(file)) as connection, connection:
        row, text = connection.execute(f"SELECT rowid, {column} FROM {table}").fetchone()
        text = json.dumps(change(json.loads(text)))
        connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (text, row))
    return file


@pytest.mark.parametrize(("table", "column"), [("node_memories", "memory"), ("nodes", "view")])
@pytest.mark.parametrize(
    ("old", "phase", "deadline"),
    [
        ({}, "isolated", None),
        ({"probation_ends": 9.5}, "probation", 9.5),
        ({"flapping": True}, "needs-operator", None),
    ],
)
def test_a_quarantine_becomes_a_phase(table, column, old, phase, deadline, tmp_path):
    old = {"quarantine": {"since": 1.5, "reason": "故障", "relapses": 2, **old}}
    with open_database(first_format(tmp_path, table, column, lambda row: row | old)) as database:
        stored = SqlStore(database).load()
    node = stored.nodes[0] if table == "nodes" else next(iter(stored.node_records.values()))
    assert node.lifecycle == Lifecycle(phase, "故障", deadline, 1.5, relapses=2)


@pytest.mark.parametrize(
    ("fields", "status"), [({}, "not-initialised"), ({"initialised": True}, "ok")]
)
def test_a_client_that_had_only_called_init_may_register(fields, status, tmp_path):
    def fresh(record):
        return {"spec": record["spec"], "created": record["created"], **fields}

    with open_database(first_format(tmp_path, "jobs", "record", fresh)) as database:
        story = Story()
        story._store = SqlStore(database)
        spec = story._store.load().jobs[0].spec
        story.restart(1, [events.JobSeen(spec)])
        assert story.post(messages.Register(spec.id, "taskd")).status == status


@each("journal.1.jsonl.gz")
def test_every_value_of_an_archive_is_read(sample):
    kinds = {"job": JobView, "incident": Incident, "entry": Entry, "fault": FaultSpan}
    text = gzip.decompress(sample.read_bytes())
    lines = {line["type"]: line for line in map(json.loads, text.splitlines())}
    found = Search(Query(), 100)
    found.in_archives(sample.parent)
    assert (sorted(record.type for record in found.records), found.problems) == (sorted(kinds), [])
    for record in found.records:
        line, data = lines[record.type], msgspec.json.decode(record.data, type=kinds[record.type])
        assert values(line) <= as_stored(record)
        assert values(line["data"]) <= as_stored(data)


@each("full.sql")
def test_history_reads_a_database_that_no_server_has_migrated(sample, tmp_path):
    flags = ["--database", restored(sample.read_text(), tmp_path), "--job-dir", str(sample.parent)]
    result = CliRunner().invoke(app, ["history", "--json", *flags])
    assert result.exit_code == 0, result.output
    assert {"job", "incident", "entry", "fault"} == {
        item["type"] for item in json.loads(result.stdout)["items"]
    }


@each("full-agent.json", "agent/state.json")
def test_every_value_of_the_agent_s_state_is_read(sample, tmp_path):
    shutil.copyfile(sample, tmp_path / "state.json")
    assert values(sample.read_text()) <= as_stored(Folder(tmp_path).load())


@each("agent")
async def test_an_agent_keeps_its_faults_and_its_place_in_the_log(sample, tmp_path):
    folder = shutil.copytree(sample, tmp_path / "agent")
    held = msgspec.json.decode((sample / "faults.json").read_bytes(), type=list[Fault])
    append(folder / "kern.log", agent.xid("10", 119))
    async with agent.running(folder) as server:
        first = server.reports[0]
    assert [fault.code for fault in first.faults if fault not in held] == ["119"]
    assert (len(first.faults), first.probe_errors) == (len(held) + 1, ())


def damaged(table, folder):
    column = {"nodes": "view", "pods": "pod", "jobs": "view", "node_memories": "memory"}[table]
    script = (SAMPLES / "0001/story.sql").read_text()
    first = f"(SELECT min(rowid) FROM {table})"
    return restored(f"{script} UPDATE {table} SET {column} = '[]' WHERE rowid = {first};", folder)


@pytest.mark.parametrize("table", ["nodes", "pods", "jobs"])
def test_what_can_be_observed_again_may_be_unreadable(table, tmp_path, caplog):
    whole = restored((SAMPLES / "0001/story.sql").read_text(), tmp_path)
    with open_database(whole) as database:
        stored = SqlStore(database).load()
    (tmp_path / "damaged").mkdir()
    with open_database(damaged(table, tmp_path / "damaged")) as database:
        story = Story(rescheduling=Rescheduling.ON)
        story._store = SqlStore(database)
        nodes = [events.NodeSeen(node.name, node.facts) for node in stored.nodes]
        seen = [*nodes, events.JobSeen(stored.jobs[0].spec), *map(events.PodSeen, stored.pods)]
        story.restart(10, seen)
        assert f"of the table {table} is damaged" in caplog.text
        assert story.view("node-0").closed == "held by ops: new firmware"
        again = all_that_is_read(database)
    assert (len(again.nodes), len(again.pods), len(again.jobs)) == (2, 2, 1)


def test_an_unreadable_pod_that_is_gone_leaves_the_status_view_too(tmp_path):
    with open_database(damaged("pods", tmp_path)) as database:
        with pytest.raises(StoreError, match="'llm-0#1' of the table pods"), reading(database) as c:
            queries.pods().page(c, 9)
        assert list(all_that_is_read(database).pods) == ["llm-1#2"]
        with reading(database) as connection:
            assert queries.pods().count(connection, 9) == 1


def test_an_unreadable_decision_is_named_and_left_alone(tmp_path):
    with open_database(file := damaged("node_memories", tmp_path)) as database:
        before = rows(file)
        with pytest.raises(StoreError, match="row 'node-0' of the table node_memories is damaged"):
            SqlStore(database).load()
    assert rows(file) == before
