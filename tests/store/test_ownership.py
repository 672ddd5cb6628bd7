"""A database is refused to a server that would take all its nodes and jobs for deleted."""

import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest
from typer.testing import CliRunner

from clusterd.cli.app import app
from clusterd.core.model import events
from clusterd.core.model.faults import Report
from clusterd.store import ownership, transfer
from clusterd.store.database import connect, format_of, open_database, parse_url, read_only
from clusterd.store.replicas import SqlLease
from clusterd.store.sql import SqlStore
from tests.support.formats import SAMPLES
from tests.support.process import CLUSTERD, ServerProcess, clean_environment
from tests.support.story import Story
from tests.support.waiting import until

PLATFORMS = ("none", "local", "kubernetes")


@pytest.fixture
def database(database_url):
    with open_database(database_url) as database:
        yield database


def story_on(database):
    story = Story()
    story._store = SqlStore(database)
    return story


def run(folder, command):
    options = {"cwd": folder, "env": clean_environment(), "timeout": 60, "text": True}
    return subprocess.run([*CLUSTERD, *command], capture_output=True, **options)


def admitted(database, marks=None):
    def admits(platform):
        try:
            with database.connect() as connection:
                ownership.check(connection, platform, marks or {})
        except ownership.ForeignError:
            return False
        return True

    return list(filter(admits, PLATFORMS))


def test_a_database_has_no_owner_until_it_holds_a_node_or_job(database):
    ownership.claim(database, "none", {})
    assert admitted(database) == list(PLATFORMS)
    ownership.claim(database, "local", {})
    story_on(database).node("n")
    assert admitted(database) == ["local"]


@pytest.mark.parametrize(
    ("name", "facts", "platform"),
    [
        ("virtual-0", {"virtual": True}, "local"),
        ("this-machine", {}, "local"),
        ("gpu-7", {}, "kubernetes"),
        ("gpu-7", None, "none"),
    ],
)
def test_an_unrecorded_platform_is_inferred_from_the_nodes(database, name, facts, platform):
    story = story_on(database)
    story.post(events.AgentReported("a-stranger", Report()))
    if facts is not None:
        story.node(name, **facts)
    assert admitted(database) == [platform]


@pytest.mark.parametrize(
    ("marks", "is_ours"),
    [
        ({"a": "1", "b": "2"}, True),
        ({"a": "1", "b": "new"}, True),
        ({}, True),
        ({"c": "3"}, True),
        ({"a": "new"}, False),
        ({"a": "2", "b": "1"}, False),
    ],
)
def test_one_unchanged_mark_tells_the_cluster(database, marks, is_ours):
    story_on(database).node("n")
    ownership.claim(database, "kubernetes", {"a": "1", "b": "2"})
    ownership.claim(database, "kubernetes", {})  # a start that could read none forgets none
    assert admitted(database, marks) == ["kubernetes"] * is_ours
    ownership.hand_over(database, "kubernetes")
    assert admitted(database, marks) == ["kubernetes"]


def test_a_database_that_is_in_use_or_missing_is_not_handed_over(database, database_url):
    if database.dialect.name == "postgresql":
        assert SqlLease(database, "leader", 600).claim()
    for url, why in ((database_url, "server is using"), ("/nowhere/a.db", "there is no database")):
        result = CliRunner().invoke(app, ["db", "hand-over", "none", "--database", url])
        assert (result.exit_code, why in result.stderr) == (1, True)


def test_a_refused_database_keeps_the_format_of_its_owner(database_url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "released.db")) as connection:
        connection.executescript((SAMPLES / "0001/story.sql").read_text())
    url = parse_url(database_url)
    transfer.copy(parse_url(f"{tmp_path}/released.db"), url, overwrite=False)
    commands = {"belongs to": ["serve", "--grpc-port=0", "--http-port=0"]}
    if url.get_backend_name() == "postgresql":
        owner = connect(url)
        assert SqlLease(owner, "leader", 600).claim()
        owner.dispose()
        commands["server is using"] = ["db", "hand-over", "none"]
    for why, command in commands.items():
        assert why in run(tmp_path, [*command, "--database", database_url]).stderr
        with read_only(url) as connection:
            assert format_of(connection, url) == "0001"


def test_a_bare_server_loses_nothing_of_a_released_database_until_it_is_handed_over(tmp_path):
    def content():
        with closing(sqlite3.connect(tmp_path / "a copy.db")) as connection:
            return list(connection.iterdump())

    with closing(sqlite3.connect(tmp_path / "a copy.db")) as connection:
        connection.executescript((SAMPLES / "0001/story.sql").read_text())
    before, serve = content(), ["serve", "--database", "a copy.db"]
    refused = run(tmp_path, [*serve, "--grpc-port=0", "--http-port=0"])
    assert (refused.returncode, content()) == (1, before)
    assert "belongs to the platform `kubernetes`, not to `none`" in refused.stderr
    assert "Traceback" not in refused.stderr and "Warning" not in refused.stderr

    assert run(tmp_path, shlex.split(refused.stderr.split("`")[-2])[1:]).returncode == 0
    with ServerProcess(tmp_path, serve, {}) as server:
        until(lambda: "the job was deleted" in server.log, "the server to take it over")
