import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, select

from clusterd.core.model import events
from clusterd.core.model.config import RepeatPolicy, Rescheduling
from clusterd.core.model.incidents import Entry, EntryKind
from clusterd.core.model.policy import Eviction
from clusterd.core.model.records import Changes, Problem
from clusterd.engine.port import StoreError
from clusterd.store import tables
from clusterd.store.database import open_database
from clusterd.store.sql import SqlStore
from tests.support.ports import free_port
from tests.support.story import Story


class Both:
    """Commits to the database and to the story's own ledger, so that the two can be compared."""

    def __init__(self, *stores):
        self.stores = stores

    def commit(self, changes):
        for store in self.stores:
            store.commit(changes)
            store.commit(changes)  # as after a commit whose answer was lost


def test_the_migrations_make_the_schema(database_url):
    with open_database(database_url) as database, database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_what_is_committed_comes_back(database_url):
    story = Story(rescheduling=Rescheduling.ON)
    story.acknowledges_writes, in_memory = False, story._store
    with open_database(database_url) as database:
        story._store = Both(in_memory, SqlStore(database))
        story.post(events.RepeatPolicySet(RepeatPolicy(3, 60, None)), events.ProblemSeen("a", "b"))
        job = story.job(strategies="recover", eviction=Eviction.FORCE).connect()
        story.fault("node-1", "3")
        job.report_fault(11)
        job.remove(1)
    with open_database(database_url) as database:
        loaded, expected = SqlStore(database).load(), in_memory.load()
    for name in loaded.__struct_fields__:
        got, wanted = getattr(loaded, name), getattr(expected, name)
        assert wanted, name
        if isinstance(got, list):
            got, wanted = sorted(got, key=repr), sorted(wanted, key=repr)
        assert got == wanted


def test_any_text_can_be_stored(database_url):
    text = "nul \0, half \ud800, quote ', 故障"
    with open_database(database_url) as database:
        store = SqlStore(database)
        store.commit(Changes(problems={text: Problem(text, text, 1)}))
        assert store.load().problems[0].cause == "nul \ufffd, half ?, quote ', 故障"


def test_a_commit_that_the_database_cannot_take_leaves_nothing(database_url):
    entry, problem = Entry(1, 1, EntryKind.JOB, "text"), Problem("a", "b", 1)
    with open_database(database_url) as database:
        with database.begin() as connection:
            connection.exec_driver_sql("DROP TABLE problems")
        with pytest.raises(StoreError):
            SqlStore(database).commit(Changes(entries=[entry], problems={"a": problem}))
        with database.connect() as connection:
            assert connection.scalar(select(func.count()).select_from(tables.journal)) == 0


def test_a_newer_format_is_refused_untouched(database_url):
    with open_database(database_url) as database, database.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    for _ in range(2):
        with (
            pytest.raises(StoreError, match="format 9999, from a newer"),
            open_database(database_url),
        ):
            pass


def test_a_second_server_is_refused_a_sqlite_file(tmp_path):
    path = str(tmp_path / "clusterd.db")
    with (
        open_database(path),
        pytest.raises(StoreError, match="another server"),
        open_database(path),
    ):
        pass


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("{folder}/missing/clusterd.db", "No such file or directory"),
        ("{folder}/notes.txt", "file is not a database"),
        ("sqlite://", "needs a file"),
        ("mysql://127.0.0.1/clusterd", "must be sqlite or postgresql"),
        ("postgresql://me:hunter2@127.0.0.1:port/x", "cannot be read"),
        ("postgresql://me:hunter2@127.0.0.1:{port}/x", "Connection refused"),
    ],
)
def test_a_database_that_cannot_be_used(tmp_path, url, complaint):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to be looked at")
    url = url.format(folder=tmp_path, port=free_port())
    with pytest.raises(StoreError, match=complaint) as refused, open_database(url):
        pass
    assert "hunter2" not in str(refused.value)
