import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from clusterd.core.model import events
from clusterd.core.model.records import Changes, Problem
from clusterd.engine.port import StoreError
from clusterd.store.database import open_database
from clusterd.store.replicas import SqlForwardedRequests, SqlLease
from clusterd.store.sql import SqlStore
from tests.support.waiting import until

CHANGES = Changes(problems={"a": Problem("a", "b", 1)})


@pytest.fixture
def database(postgres):
    with open_database(postgres.new_database()) as database:
        yield database


def test_replicas_that_start_together_migrate_once_and_elect_one(postgres):
    url = postgres.new_database()

    def start(name):
        with open_database(url) as database:
            return SqlLease(database, name, 600).claim()

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(start, "abcd")) == [False, False, False, True]


def test_a_deposed_leader_can_neither_commit_nor_renew(database):
    old, new = SqlLease(database, "old", 600), SqlLease(database, "new", 600)
    assert (old.claim(), new.claim()) == (True, False)
    old.give_up()
    assert new.claim()
    with pytest.raises(StoreError, match="another server leads"):
        SqlStore(database, old.fence).commit(CHANGES)
    assert SqlStore(database).load().problems == []
    assert (old.renew(), new.renew()) == (False, True)
    SqlStore(database, new.fence).commit(CHANGES)


def test_a_restarted_server_need_not_wait_for_its_own_lease(database):
    before, after = SqlLease(database, "same", 600), SqlLease(database, "same", 600)
    assert (before.claim(), after.claim(), before.renew()) == (True, True, False)


def test_a_leader_frozen_in_a_commit_blocks_nobody_and_commits_nothing(database):
    old, new = SqlLease(database, "old", 1), SqlLease(database, "new", 600)
    assert old.claim()

    def freeze(connection):
        old.fence(connection)
        driver = connection.connection.driver_connection
        with contextlib.suppress(psycopg.Error), driver.pipeline():
            driver.execute("SELECT 1").fetchone()  # in the middle of a batch
            until(new.claim, "the standby to take over")

    with pytest.raises(StoreError):
        SqlStore(database, freeze).commit(CHANGES)
    assert SqlStore(database).load().problems == []


def test_a_passed_request_is_given_out_once_and_only_while_fresh(database):
    forwarded, request = SqlForwardedRequests(database), events.Pause("ops", "why", 5)
    number = forwarded.put(request)
    assert forwarded.take(0) == []
    assert (forwarded.take(60), forwarded.take(60), forwarded.reply(number)) == (
        [(number, request)],
        [],
        None,
    )
    forwarded.answer(number, events.Reply(text="done"))
    assert forwarded.reply(number) == events.Reply(text="done")


def test_a_commit_gives_up_on_a_table_that_someone_has_locked(database):
    lease = SqlLease(database, "ours", 600)
    assert lease.claim()
    with database.connect() as other:
        other.exec_driver_sql("SET idle_in_transaction_session_timeout = '8s'")
        other.exec_driver_sql("LOCK TABLE problems")
        with pytest.raises(StoreError, match="lock timeout"):
            SqlStore(database, lease.fence).commit(CHANGES)
    SqlStore(database, lease.fence).commit(CHANGES)


def test_a_commit_gives_up_on_a_database_that_does_not_answer(database, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="does not answer"):
        patch.setattr("clusterd.store.sql.COMMIT_WAIT", 0.2)
        SqlStore(database, lambda c: c.exec_driver_sql("SELECT pg_sleep(5)")).commit(CHANGES)
    SqlStore(database).commit(CHANGES)
