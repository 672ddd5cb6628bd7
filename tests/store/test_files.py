"""Files that are deleted, replaced or cannot grow under a running server."""

import resource
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from clusterd.core.model.incidents import Entry, EntryKind
from clusterd.core.model.records import Changes
from clusterd.engine.port import StoreError
from clusterd.store import queries, transfer
from clusterd.store.database import open_database, parse_url
from clusterd.store.files import files_of
from clusterd.store.reading import reading
from clusterd.store.sql import SqlStore
from tests.support.server import Server
from tests.support.status_view import RESCHEDULED, api, items
from tests.support.waiting import until


def write(database, number):
    SqlStore(database).commit(Changes(entries=[Entry(number, 1, EntryKind.JOB, "text")]))


def lines(file):
    with closing(sqlite3.connect(file)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [number for (number,) in connection.execute("SELECT id FROM journal")]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data/clusterd.db"


@pytest.fixture
def backup(tmp_path):
    with open_database(str(tmp_path / "other.db")) as other:
        write(other, 99)
        transfer.copy(other.url, parse_url(str(tmp_path / "backup.db")), overwrite=False)
    return tmp_path / "backup.db"


@pytest.mark.parametrize("pattern", ["clusterd.db", "*-wal", "*-shm", "*", "the folder"])
@pytest.mark.parametrize("then", ["a commit", "the end"])
def test_what_is_deleted_is_written_anew(file, tmp_path, pattern, then):
    with open_database(str(file)) as database:
        write(database, 1)
        with reading(database) as reader:  # it outlasts its files
            queries.last_entry(reader)
            for path in file.parent.glob(pattern):
                path.unlink()
            if pattern == "the folder":
                shutil.rmtree(file.parent)
            with pytest.raises(StoreError, match="has been deleted"), reading(database):
                pass
            if then == "a commit":
                write(database, 2)
        if then == "a commit":
            del reader
            write(database, 3)
            assert "was deleted" in files_of(database).news
            with pytest.raises(StoreError, match="another server"), open_database(str(file)):
                pass
    assert lines(file) == ([1, 2, 3] if then == "a commit" else [1])


def test_a_file_that_takes_its_place_is_kept_too(file, backup):
    with open_database(str(file)) as database:
        write(database, 1)
        backup.replace(file)
        write(database, 2)
        (aside,) = file.parent.glob("*.found-*")
        assert str(aside) in files_of(database).news
    assert (lines(file), lines(aside)) == ([1, 2], [99])


def test_a_backup_that_is_written_over_it_stays_whole_for_the_next_start(file, backup):
    with open_database(str(file)) as database:
        write(database, 1)
        shutil.copyfile(backup, file)
        for _ in range(2):
            with pytest.raises(StoreError, match="overwritten; restart"):
                write(database, 2)
    assert lines(file) == [99]


def test_nothing_is_acknowledged_until_it_can_be_written_anew(file):
    with open_database(str(file)) as database:
        write(database, 1)
        shutil.rmtree(file.parent)
        file.parent.touch()
        with pytest.raises(StoreError, match="was deleted, and cannot be written anew"):
            write(database, 2)
        file.parent.unlink()
        write(database, 3)
    assert lines(file) == [1, 3]


def test_a_start_says_that_the_database_is_gone(file, caplog):
    for expected in (False, True):
        with open_database(str(file)):
            assert ("is gone" in caplog.text) == expected
        file.unlink()


def test_an_idle_server_notices_and_a_kill_then_loses_nothing(tmp_path):
    with Server(tmp_path) as server, api(server) as client:
        server.add_job("llm", RESCHEDULED)
        client.post("/isolate", json={"node": "llm-n0"}).raise_for_status()
        until(lambda: len(items(server, "pods", job="llm")) == 2, "all to be stored")
        for count, name in enumerate(("clusterd.db-wal", "clusterd.db"), 1):
            (tmp_path / name).unlink()
            until(lambda: server.log.count("wrote it anew") == count, "a copy")  # noqa: B023
        until(lambda: "clusterd.db was deleted" in client.get("/summary").text, "the problem")
        server.restart()
        assert [node["name"] for node in items(server, "nodes", withheld=True)] == ["llm-n0"]
        assert server.kill(signal.SIGTERM) == 0
        assert "Traceback" not in server.log


def test_an_order_that_meets_a_full_disk_is_refused_for_good(tmp_path):
    with Server(tmp_path) as server, api(server) as client:
        server.add_job("llm", RESCHEDULED)
        until(lambda: len(items(server, "pods", job="llm")) == 2, "all to be stored")
        size, none = (tmp_path / "clusterd.db-wal").stat().st_size, resource.RLIM_INFINITY
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, none))
        refused = client.post("/isolate", json={"node": "llm-n1", "evict": True})
        assert (refused.status_code, "pending" in refused.text) == (503, False)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (none, none))
        until(lambda: client.post("/pause", json={}).is_success, "the database")
        assert len(items(server, "journal", kind="operator")) == 1
