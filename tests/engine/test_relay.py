"""An order given to a standby is said to have failed only if nobody will carry it out."""

import asyncio

import pytest
from sqlalchemy import event

from clusterd.core.model import events
from clusterd.core.model.events import Reply, Status
from clusterd.engine import relay
from clusterd.engine.port import PendingError, UnavailableError
from clusterd.store.database import open_database
from clusterd.store.replicas import SqlForwardedRequests
from tests.support.waiting import running

ORDER = events.Pause("ops", "why")


class Leader:
    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)

    async def ask(self, request):
        if isinstance(outcome := self.outcomes.pop(0), Exception):
            raise outcome
        return outcome


@pytest.fixture
def database(postgres, monkeypatch):
    monkeypatch.setattr(relay, "PERIOD", 0.01)
    with open_database(postgres.new_database()) as database:
        yield database


@pytest.fixture
def impatient(monkeypatch):
    async def no_reply(forwarded, number):
        await asyncio.to_thread(meanwhile[0])
        raise TimeoutError

    meanwhile = [lambda: None]
    monkeypatch.setattr(relay, "_reply", no_reply)
    return meanwhile


async def test_one_that_no_leader_took_is_withdrawn(database, impatient):
    with pytest.raises(UnavailableError, match=r"^the leading server did not answer"):
        await relay.pass_on(SqlForwardedRequests(database), ORDER)
    assert SqlForwardedRequests(database).take(600) == []


async def test_one_that_was_taken_and_not_answered_is_pending(database, impatient):
    impatient[0] = lambda: SqlForwardedRequests(database).take(600)
    with pytest.raises(PendingError):
        await relay.pass_on(SqlForwardedRequests(database), ORDER)


async def test_one_that_cannot_be_withdrawn_is_pending(database, impatient, postgres):
    impatient[0] = postgres.stop
    try:
        with pytest.raises(PendingError):
            await relay.pass_on(SqlForwardedRequests(database), ORDER)
        with pytest.raises(UnavailableError, match=r"^cannot use the database"):
            await relay.pass_on(SqlForwardedRequests(database), ORDER)
    finally:
        postgres.start()


async def test_one_whose_connection_broke_as_it_was_passed_on_is_pending(database):
    @event.listens_for(database, "before_cursor_execute", retval=True)
    def hang_up(connection, cursor, statement, parameters, *_):
        if statement.startswith("INSERT"):
            return "SELECT pg_terminate_backend(pg_backend_pid())", ()
        return statement, parameters

    with pytest.raises(PendingError):
        await relay.pass_on(SqlForwardedRequests(database), ORDER)


async def test_each_of_several_gets_its_own_outcome(database):
    forwarded, leader = (
        SqlForwardedRequests(database),
        Leader(UnavailableError("full"), PendingError("full"), Reply()),
    )
    refused, pending, done = (forwarded.put(ORDER) for _ in range(3))
    with database.begin() as connection:
        unknown = connection.exec_driver_sql(
            "INSERT INTO passed_requests (at, request, taken) "
            """VALUES (1e12, '{"type": "OfALaterRelease"}', false) RETURNING id"""
        ).scalar()
    async with running(relay.serve(forwarded, leader)), asyncio.timeout(60):
        replies = [await relay._reply(forwarded, number) for number in (refused, done, unknown)]
    assert [reply.status for reply in replies] == [Status.LOADING, Status.OK, Status.INVALID]
    assert forwarded.reply(pending) is None
