"""Standbys of Postgres, and poolers before it."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest
from sqlalchemy import make_url

from clusterd.core.model.records import Changes, Problem
from clusterd.engine.port import StoreError
from clusterd.store.database import connect, format_of, open_database, parse_url, read_only
from clusterd.store.replicas import SqlLease
from clusterd.store.sql import SqlStore
from tests.support.postgres import running

CHANGES = Changes(problems={"a": Problem("a", "b", 1)})


class Forward(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.port)) as far, suppress(OSError):
            other = {self.request: far, far: self.request}
            while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                other[end].sendall(data)


@contextmanager
def moving_address(url):
    """New connections go to its `port`, and the open ones stay where they are."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as address:
        address.daemon_threads, address.port = True, url.port
        threading.Thread(target=address.serve_forever, args=(0.01,), daemon=True).start()
        yield address, url.set(port=address.server_address[1])
        address.shutdown()


@pytest.fixture(scope="module")
def pair():
    """The same database on a primary and on its standby."""
    with running() as primary:
        url = make_url(primary.new_database())
        with open_database(str(url)):
            pass
        with running(primary=primary) as standby:
            yield parse_url(str(url)), parse_url(standby.url(url.database))


@pytest.mark.parametrize("options", [{}, {"target_session_attrs": "any"}], ids=["default", "any"])
def test_writes_go_on_once_the_address_leads_to_the_primary_again(pair, options):
    primary, standby = pair
    with moving_address(standby) as (address, url):
        database = connect(url.update_query_dict(options))
        with pytest.raises(StoreError, match="read-only"):
            SqlStore(database).commit(CHANGES)
        address.port = primary.port
        SqlStore(database).commit(CHANGES)
        database.dispose()


def test_of_several_hosts_the_primary_is_chosen(pair):
    hosts = "&".join(f"host=127.0.0.1:{url.port}" for url in reversed(pair))
    with open_database(f"postgresql://clusterd@/{pair[0].database}?{hosts}") as database:
        SqlStore(database).commit(CHANGES)


def test_a_backup_and_the_history_may_be_read_from_a_standby(pair):
    with read_only(pair[1]) as connection:
        assert format_of(connection, pair[1])


@pytest.mark.parametrize("option", ["", "?prepare_threshold=none"])
def test_no_statement_outlasts_its_transaction(postgres, option):
    with open_database(postgres.new_database() + option) as database:
        lease = SqlLease(database, "ours", 600)
        assert lease.claim()
        for number in range(10):
            problems = {name: Problem(name, "b", number) for name in "ab"}
            SqlStore(database, lease.fence).commit(Changes(problems=problems))
        with database.connect() as connection:
            assert connection.exec_driver_sql("TABLE pg_prepared_statements").all() == []
