import gzip
import json
import multiprocessing
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from sqlalchemy import event, select
from typer.testing import CliRunner

from clusterd.cli.app import app
from clusterd.cli.wiring.retention import retention_of, rotation_of
from clusterd.core.model import events
from clusterd.core.model.policy import Policy
from clusterd.engine.port import StoreError
from clusterd.store import rotation, tables
from clusterd.store.archives import Archives, read
from clusterd.store.database import connect, open_database, parse_url
from clusterd.store.history import Kind
from clusterd.store.stray_faults import close_strays
from tests.support.server import Server
from tests.support.short_jobs import DAY, ShortJobs
from tests.support.waiting import until

# Forked from a clean process, since this one may have gRPC's threads in it.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__])

HOUR = 3600
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def cluster(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "BATCH", 7)
    with ExitStack() as stack:
        database = stack.enter_context(open_database(database_url))
        yield lambda **chosen: ShortJobs(database, database_url, tmp_path / "info", **chosen)


def names(count, prefix="job"):
    return [f"{prefix}-{number}" for number in range(count)]


def stored_jobs(jobs, *where):
    with jobs.database.connect() as connection:
        return set(connection.scalars(select(tables.jobs.c.name).where(*where)))


def live_jobs(jobs):
    return stored_jobs(jobs, retention_of(jobs.settings).is_live(jobs.now))


def archive_numbers(jobs):
    return list(Archives(jobs.settings.archive_folder).by_number())


@sqlite_only
def test_failures_can_stay_in_view_longer_than_successes(cluster):
    jobs = cluster(succeeded_job_retention=600)
    jobs.run(["good"], deleted=False, seconds=0)
    jobs.run(["bad"], fails=True, seconds=0)
    seen = []
    for wait in (599, 1, 2999, 1):
        jobs.now += wait
        seen.append(live_jobs(jobs))
    assert seen == [{"good", "bad"}, {"bad"}, {"bad"}, set()]
    assert {record.job_name for record in jobs.history()} == {"default/good", "default/bad"}


@sqlite_only
def test_rotation_needs_both_the_count_and_the_period(cluster):
    jobs = cluster(journal_max_finished_jobs=5, journal_min_rotation_period=10 * HOUR)
    jobs.run(names(5))
    assert jobs.sweep(after=11 * HOUR) == 0
    jobs.run(["recent"])
    before = jobs.history()
    assert jobs.sweep() == 5 * 4  # each job, and its three lines
    assert stored_jobs(jobs) == {"recent"}
    assert jobs.history() == before

    jobs.run(names(9, "later"))
    jobs.now += 9 * HOUR
    jobs.restart()
    assert jobs.sweep() == 0
    assert jobs.sweep(after=HOUR) > 0
    assert archive_numbers(jobs) == [2, 1]


def test_a_job_that_the_platform_still_has_is_hidden_but_stays(cluster):
    jobs = cluster(journal_max_finished_jobs=0)
    jobs.run(["kept"], deleted=False)
    jobs.run(["gone"])
    jobs.run(["last"])
    jobs.sweep(after=2 * HOUR)
    assert (stored_jobs(jobs), live_jobs(jobs)) == ({"kept", "last"}, set())
    jobs.delete(["kept"])
    jobs.run(["newest"])
    assert live_jobs(jobs) == {"newest"}
    jobs.sweep()
    assert stored_jobs(jobs) == {"newest"}


def test_incidents_and_the_audit_trail_outlast_rotation_until_their_own_retention(cluster):
    jobs = cluster(journal_max_finished_jobs=0)
    jobs.run(["bad"], fails=True)
    jobs.post(events.Pause("ana", "upgrade"), events.Resume("ana", ""))
    jobs.fault("E1")
    jobs.fault()
    jobs.wait(HOUR)  # a node's incident ends once it has been quiet
    jobs.fault("open")
    jobs.run(names(3))
    everything = jobs.history()

    jobs.sweep(after=89 * DAY)
    archived = jobs.history(stored=False)
    assert {record.job_name for record in archived} == {"default/job-0", "default/job-1"}

    jobs.sweep(after=3 * DAY)
    jobs.sweep()
    left = jobs.history(archived=False)
    assert {(r.type, r.incident) for r in left if not r.job} == {
        (Kind.INCIDENT, 3),
        (Kind.ENTRY, 3),
        (Kind.FAULT, None),
    }
    assert [r.text for r in left if r.type is Kind.FAULT] == [
        "device 0 of node has fault open (needs repair)"
    ]
    assert stored_jobs(jobs) == {"job-2"}
    assert jobs.history() == everything
    assert jobs.history(job="bad") == [r for r in everything if r.job == "uid-bad"]


def test_ids_are_not_used_again_after_everything_has_aged(cluster):
    jobs = cluster(journal_max_finished_jobs=0)
    jobs.run(names(3), fails=True)
    before = jobs.store.load()
    assert jobs.sweep(after=200 * DAY)
    after = jobs.store.load()
    assert (after.last_incident, after.last_entry) == (3, before.last_entry)


@sqlite_only
def test_a_quiet_cluster_rotates_old_rows_once_a_day(cluster):
    jobs = cluster()
    for _ in range(30):
        jobs.fault("E1")
        jobs.wait(HOUR)
        jobs.fault()
        jobs.wait(HOUR)
    jobs.now += 90 * DAY - 60 * HOUR
    for _ in range(60):
        jobs.sweep(after=HOUR)
    assert archive_numbers(jobs) == [2, 1]


@sqlite_only
@pytest.mark.parametrize("profile", ["default", "high-throughput", "parallel"])
def test_a_month_leaves_the_database_and_the_core_flat(cluster, profile):
    jobs, rows = cluster(profile=profile, journal_max_finished_jobs=10), []
    for day in range(0, 30, 3):
        jobs.run(names(4, f"day-{day}"))
        jobs.sweep(after=3 * DAY)
        rows.append(len(jobs.history(archived=False)))
    assert max(rows[:5]) == max(rows[5:]) <= 10 * 4
    assert len(jobs.history()) == 10 * 4 * 4
    world = jobs.core.world
    assert not (world.jobs or world.pods or world.rosters or world.departed)


def test_a_job_that_comes_back_during_rotation_keeps_its_row(cluster, monkeypatch):
    jobs, write = cluster(journal_max_finished_jobs=0), Archives.write
    jobs.run(["again", "other", "last"])

    def write_then_return(*arguments):
        files = write(*arguments)
        jobs.run(["again"], deleted=False)
        return files

    monkeypatch.setattr(Archives, "write", write_then_return)
    jobs.sweep(after=2 * HOUR)
    assert stored_jobs(jobs) == {"again", "last"}


@sqlite_only
def test_a_search_by_name_reads_one_shard_even_after_the_count_has_changed(cluster):
    for shards in (4, 3, 0):
        jobs = cluster(journal_max_finished_jobs=0, job_dir_shards=shards, job_cache_mb=0)
        jobs.now += shards
        jobs.run([*names(20), "last"])
        jobs.sweep(after=2 * HOUR)
    folder = jobs.settings.archive_folder
    assert len(list(folder.glob("*-of-4/journal.1.jsonl.gz"))) == 4
    assert len(jobs.history(job="uid-job-7", kinds=(Kind.JOB,))) == 3
    for file in folder.glob("*/*.gz"):
        if b'"default/job-7"' not in gzip.decompress(file.read_bytes()):
            file.write_bytes(b"damaged")
    assert len(jobs.history(job="default/job-7")) == 3 * 4


@sqlite_only
def test_nothing_leaves_the_database_while_the_folder_cannot_be_written(cluster):
    jobs = cluster(journal_max_finished_jobs=0)
    jobs.run(names(3))
    jobs.settings.archive_folder.symlink_to("missing")
    with pytest.raises(FileExistsError):
        jobs.sweep(after=2 * HOUR)
    assert len(stored_jobs(jobs)) == 3
    jobs.settings.archive_folder.unlink()
    assert jobs.sweep() == 2 * 4


@sqlite_only
def test_a_damaged_archive_does_not_stop_later_rotations(cluster):
    jobs = cluster(journal_max_finished_jobs=0)
    jobs.run(names(3))
    jobs.settings.archive_folder.mkdir()
    (jobs.settings.archive_folder / "rotating").touch()
    (jobs.settings.archive_folder / "journal.1.jsonl.gz").write_text("damaged")
    with pytest.raises(StoreError, match=r"cannot read the archive .*journal\.1"):
        jobs.sweep(after=2 * HOUR)
    assert jobs.sweep() == 2 * 4


def sweep_and_die(settings, now, batch, fatal_step):
    """Kills this process just before its nth sync, rename or commit."""
    steps, rotation.BATCH = iter(range(1000)), batch

    def step(*_):
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    database = connect(parse_url(settings.database))
    fsync, rename = os.fsync, Path.rename
    os.fsync = lambda descriptor: step() or fsync(descriptor)
    Path.rename = lambda old, new: step() or rename(old, new)
    event.listen(database, "commit", step)
    rotation_of(settings, database, now).sweep(now)


def test_no_record_is_lost_or_doubled_by_a_kill_at_any_step(cluster):
    jobs = cluster(journal_max_finished_jobs=0, job_dir_shards=2)
    # The files' steps are the same on either database.
    stride = 1 if jobs.database.dialect.name == "sqlite" else 5
    for fatal_step in range(0, 100, stride):
        jobs.run([*names(5, f"round-{fatal_step}"), f"last-{fatal_step}"])
        jobs.now += 2 * HOUR
        before = jobs.history()
        child = FORKS.Process(
            target=sweep_and_die, args=(jobs.settings, jobs.now, rotation.BATCH, fatal_step)
        )
        child.start()
        child.join()
        assert jobs.history() == before
        jobs.sweep()
        assert jobs.history() == before
        assert stored_jobs(jobs) == {f"last-{fatal_step}"}
        if child.exitcode != -signal.SIGKILL:
            break
    assert (child.exitcode, fatal_step > 10) == (0, True)
    folder = jobs.settings.archive_folder
    lines = sum(len(list(read(file))) for file in folder.rglob("*.gz"))
    assert lines == len(jobs.history(stored=False))
    assert not [*folder.rglob("*.part"), *folder.glob("rotating")]


def test_a_span_that_a_crash_left_open_is_closed(cluster):
    jobs = cluster()
    jobs.fault("stray", "real")
    jobs.post(events.FaultsReported("node", "plugin", None))
    jobs.core.changes.spans.clear()  # the node is stored, and the server dies before the spans are
    jobs.now += 5
    jobs.fault("real")
    assert close_strays(jobs.database, jobs.now) == 2
    spans = [json.loads(bytes(record.data)) for record in jobs.history(kinds=(Kind.FAULT,))]
    assert [span.get("closed") for span in spans] == [jobs.now, jobs.now, None]


def history(*arguments):
    return CliRunner().invoke(app, ["history", *map(str, arguments)])


def test_the_command_searches_the_database_and_the_archives(cluster, database_url, tmp_path):
    jobs = cluster(journal_max_finished_jobs=0)
    jobs.run(["old\x1b"])
    jobs.run(["bad"], fails=True)
    jobs.sweep(after=2 * HOUR)
    where = ("--database", database_url, "--job-dir", tmp_path / "info")

    def texts(*arguments):
        page = json.loads(history(*where, "--json", *arguments).stdout)
        return [item["text"] for item in page["items"]], page["more"]

    assert texts("--job", "old\x1b", "--type", "Job") == (["succeeded: every pod succeeded"], False)
    assert texts("--search", "RUNNING", "--limit", 1) == (["the job is running"], True)
    assert texts("--incident", 1, "--type", "incident") == (["failed: pod bad failed"], False)
    assert texts("--node", "node", "--type", "entry") == (["pod bad failed"], False)
    assert texts("--until", "2023-11-14T22:13:21Z") == (["the job is running"], False)
    assert texts("--since", "7d") == ([], False)
    assert r"default/old\x1b" in history(*where).stdout
    assert history(*where, "--since", "lately").exit_code == 2

    archive = tmp_path / "info/journal.1.jsonl.gz"
    archive.write_bytes(archive.read_bytes()[:-20])
    result = history(*where)
    assert (result.exit_code, "default/bad" in result.stdout) == (1, True)
    assert f"cannot read the archive {archive}" in result.stderr


def test_the_command_makes_no_database(tmp_path):
    result = history("--database", tmp_path / "typo.db")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "there is no database" in result.stderr


@sqlite_only
def test_a_server_hides_and_then_rotates_a_deleted_job(database_url, tmp_path):
    with Server(tmp_path, finished_job_retention=0.2, journal_max_finished_jobs=0) as server:
        server.add_job("first", Policy(), pods=1)
        server.tell(events.JobGone("first"))
        until(lambda: "was deleted" in server.log, "the deletion")
        until(lambda: server.get("/api/v1/jobs")["items"] == [], "the job to leave the view")
        server.add_job("second", Policy(), pods=1)
        until(lambda: "moved 3 records" in server.log, "a rotation")
        assert (tmp_path / "info/journal.1.jsonl.gz").exists()
        assert "the job was deleted" in history("--job=first", "--database", database_url).stdout
