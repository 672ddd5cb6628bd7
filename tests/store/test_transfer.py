import json
import shutil

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from clusterd import store
from clusterd.cli.app import app
from clusterd.core.model import events
from clusterd.store import tables, transfer
from clusterd.store.database import open_database, parse_url, read_only
from tests.support.short_jobs import ShortJobs


def db(*arguments):
    return CliRunner().invoke(app, ["db", *map(str, arguments)])


def content(url):
    with read_only(parse_url(str(url))) as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in tables.metadata.sorted_tables
        }


def fill(database, url, name="job"):
    jobs = ShortJobs(database, url, None)
    jobs.post(events.Pause("安娜", "upgrade"))
    jobs.fault("E1")
    jobs.run([name], fails=True, deleted=False, seconds=0.123456789)
    return jobs


def filled(url, name="job"):
    with open_database(str(url)) as database:
        fill(database, str(url), name)
    return url


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """A database that no test changes."""
    return filled(tmp_path_factory.mktemp("source") / "good.db", "saved")


def alter(url, statement):
    with open_database(str(url)) as database, database.begin() as connection:
        connection.exec_driver_sql(statement)


def test_a_backup_is_one_moment_of_a_database_in_use(database_url, tmp_path, monkeypatch):
    backup, upgrade_schema = tmp_path / "back up?.db", store.database.upgrade_schema
    with open_database(database_url) as database:
        jobs = fill(database, database_url)
        before = content(database_url)

        def write_meanwhile(*arguments):
            jobs.run(["later"])
            upgrade_schema(*arguments)

        monkeypatch.setattr(store.database, "upgrade_schema", write_meanwhile)
        result = db("backup", backup, "--database", database_url, "--json")
    assert json.loads(result.stdout)["rows"] == sum(map(len, before.values()))
    assert [file.name for file in tmp_path.glob("back*")] == [backup.name]
    assert content(backup) == before != content(database_url)


def test_a_copy_holds_every_row_but_the_lease(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_BATCH", 2)
    source = filled(tmp_path / "source.db")
    before = content(source)
    alter(source, f"INSERT INTO {tables.lease.name} VALUES (1, 1, 'a server', 1e18)")
    assert db("copy", source, database_url).exit_code == 0
    assert content(database_url) == before
    with open_database(database_url) as database:
        assert (
            ShortJobs(database, database_url, None).core.world.cluster.operator_pause.who == "安娜"
        )


def test_a_restore_overwrites_only_when_asked_and_never_under_a_server(
    database_url, good, monkeypatch
):
    monkeypatch.setattr(store.database, "LOCK_WAIT", 0.5)
    restore = ("restore", good, "--database", database_url)
    before = content(filled(database_url))
    refused = db(*restore)
    assert (refused.exit_code, "--force replaces it" in refused.stderr) == (1, True)
    with open_database(database_url):
        assert "server" in db(*restore, "--force").stderr
    assert content(database_url) == before
    monkeypatch.undo()
    assert db(*restore, "--force").exit_code == 0
    assert content(database_url) == content(good)


def test_a_database_that_holds_nothing_yet_needs_no_force(database_url, good):
    with open_database(database_url):
        pass
    assert db("copy", good, database_url).exit_code == 0


def test_a_newer_format_is_refused_on_either_side(database_url, tmp_path):
    other = filled(tmp_path / "other.db", "other")
    alter(filled(database_url), "UPDATE alembic_version SET version_num = '9999'")
    before = content(database_url), other.read_bytes()
    for pair in ((other, database_url), (database_url, other)):
        result = db("copy", *pair, "--force")
        assert (result.exit_code, "from a newer clusterd" in result.stderr) == (1, True)
    assert (content(database_url), other.read_bytes()) == before


def test_a_copy_that_fails_half_way_leaves_the_target_as_it_was(database_url, tmp_path):
    source = filled(tmp_path / "source.db", "other")
    alter(source, "DROP TABLE problems")
    before = content(filled(database_url))
    assert f"{source}: no such table" in db("copy", source, database_url, "--force").stderr
    assert content(database_url) == before
    assert not list(tmp_path.glob("*.part"))


def test_a_damaged_database_can_be_restored_over(tmp_path):
    backup, target = filled(tmp_path / "backup.db"), tmp_path / "clusterd.db"
    target.write_text("damaged " * 100)
    assert "is not empty" in db("restore", backup, "--database", target).stderr
    assert db("restore", backup, "--database", target, "--force").exit_code == 0
    assert content(target) == content(backup)


@pytest.mark.parametrize(
    ("source", "target", "complaint"),
    [
        ("missing.db", "new.db", "there is no database"),
        ("notes.txt", "new.db", "file is not a database"),
        ("empty.db", "new.db", "is not a database of clusterd"),
        ("good.db", "./good.db", "onto itself"),
        ("good.db", ".", "is not a file"),
        ("good.db", "nowhere/new.db", "No such file"),
        ("good.db", "mysql://me:hunter2@127.0.0.1/a", "must be sqlite or postgresql"),
    ],
)
def test_a_wrong_source_or_target_is_named(tmp_path, monkeypatch, good, source, target, complaint):
    monkeypatch.chdir(tmp_path)
    shutil.copy(good, "good.db")
    (tmp_path / "notes.txt").write_text("notes " * 100)
    (tmp_path / "empty.db").touch()
    result = db("copy", source, target, "--force")
    assert (complaint in result.stderr, "hunter2" in result.stderr) == (True, False)
    assert result.exit_code and not (tmp_path / "new.db").exists()
