"""The child process that renders pages while they are in demand."""

import os
import re
import signal
from functools import partial

import httpx
import psutil
import pytest

from clusterd.store.database import open_database
from clusterd.store.files import files_of
from clusterd.web import readers
from tests.support import loopback
from tests.support.process import ServerProcess
from tests.support.security import Keys
from tests.support.server import Server
from tests.support.status_view import RESCHEDULED, SETTINGS, api, reschedule
from tests.support.waiting import eventually, running, until


def child_of(server, **options):
    """Reads pages until the server hands them to a new child."""
    earlier = len(server.log)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=30, **options) as client:

        def announced():
            for _ in range(20):
                client.get("/").raise_for_status()
            return re.search(r"process (\d+) renders", server.log[earlier:])

        return psutil.Process(int(until(announced, "a child")[1]))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_server_outlives_its_child_and_no_child_its_server(tmp_path):
    with Server(tmp_path, **SETTINGS) as server:
        server.get("/api/v1/summary")
        assert not psutil.Process(server.process.pid).children()
        child = child_of(server)
        assert not child.net_connections("inet")
        assert not any(file.path.endswith(".lock") for file in child.open_files())

        child.suspend()
        with api(server) as client:
            assert client.post("/isolate", json={"nodes": ["absent"]}).status_code == 404
        assert not has_ended(child), "the order waited until the server gave the child up"
        child.kill()
        assert reschedule(server, "meanwhile")

        child = child_of(server)
        child.suspend()  # so that it cannot notice by itself
        server.kill()
        until(lambda: has_ended(child), "the child to end")
        assert "Traceback" not in server.log


def test_the_child_keeps_a_team_to_its_own_jobs(tmp_path):
    keys = Keys(tmp_path)
    server = Server(tmp_path, token_secrets_file=keys.secrets_file)
    for name in ("ours", "theirs"):
        server.add_job(f"job-{name}", RESCHEDULED, namespace=name)
    viewer, team = ("", keys.token("viewer", "v")), ("", keys.token("team", "t", 0, ("ours",)))
    with server:
        child = child_of(server, auth=viewer)
        before = child.io_counters().write_chars
        for path in ("/jobs", "/api/v1/jobs?sort=name", "/api/v1/jobs.csv"):
            assert "job-theirs" in loopback.get(server.url + path, auth=viewer).text
            shown = loopback.get(server.url + path, auth=team).text
            assert "job-ours" in shown and "job-theirs" not in shown
        assert loopback.get(f"{server.url}/jobs/job-theirs", auth=team).status_code == 404
        assert child.io_counters().write_chars > before
        assert server.kill(signal.SIGTERM) == 0
        assert not child.is_running()


def test_a_deposed_leader_leaves_no_child_behind(tmp_path, postgres):
    settings = {"database": postgres.new_database(), "lease": 3}
    old, new = (ServerProcess(tmp_path, ["serve"], settings) for _ in range(2))
    with old:
        until(lambda: old.url in old.log, "the leader")
        child = child_of(old)
        old.process.send_signal(signal.SIGSTOP)
        with new:
            until(lambda: new.url in new.log and new.get("/livez")["status"] == "ok", "a leader")
            old.process.send_signal(signal.SIGCONT)
            until(lambda: "standing by" in old.log, "the old leader to start afresh")
            assert not child.is_running()
            assert old.get("/api/v1/summary")["server"]["status"] == "standby"


@pytest.fixture
def database(tmp_path):
    with open_database(str(tmp_path / "clusterd.db")) as opened:
        yield opened


@pytest.fixture
async def where(database, monkeypatch):
    """Returns the id of the process that runs a task. Any task is too much for the threads."""
    monkeypatch.setattr(readers, "BURST", 0)
    pool = readers.Readers(database)
    async with running(pool.run()):
        yield partial(pool.do, own_id)


def own_id(_database):
    return os.getpid()


async def next_child(where, earlier=None):
    async def elsewhere():
        return (found := await where()) not in (os.getpid(), earlier) and found

    return await eventually(elsewhere)


async def test_a_frozen_child_is_replaced_and_its_task_is_done(where, monkeypatch):
    os.kill(frozen := await next_child(where), signal.SIGSTOP)
    await eventually(lambda: psutil.Process(frozen).status() == psutil.STATUS_STOPPED)
    with monkeypatch.context() as briefly:
        briefly.setattr(readers, "ANSWER_WAIT", 0.1)
        assert await where() == os.getpid()
    await next_child(where, frozen)
    assert not psutil.pid_exists(frozen)


async def test_a_child_leaves_once_it_is_idle(where, monkeypatch):
    child = await next_child(where)
    monkeypatch.setattr(readers, "LINGER", 0)
    await eventually(lambda: not psutil.pid_exists(child))


async def test_a_child_never_reads_a_database_that_was_written_anew(where, database, tmp_path):
    stale = await next_child(where)
    (tmp_path / "clusterd.db").unlink()
    with files_of(database).kept():
        assert await where() != stale
    await next_child(where, stale)


async def test_a_child_of_another_release_is_not_used(where, monkeypatch, caplog):
    monkeypatch.setattr(readers, "__version__", "0.0.1")
    await where()
    await eventually(lambda: "another release" in caplog.text)
    assert await where() == os.getpid()
