"""What replicas share on Postgres: the leader's lease, and the requests forwarded to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, reduce
from operator import or_

import msgspec
from sqlalchemy import Connection, Double, Engine, Executable, column, extract, func, select, table
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError

from clusterd.core.model.events import OperatorRequest, Reply, Status
from clusterd.engine.port import PendingError, StoreError
from clusterd.store.database import LOCK_WAIT, translated_errors
from clusterd.store.tables import lease, passed_requests

_requests = passed_requests.c

# The database's clock alone says when a lease has run out.
_NOW = extract("epoch", func.clock_timestamp()).cast(Double)
_KEPT = 60
_ANY_REQUEST: msgspec.json.Decoder[OperatorRequest] = msgspec.json.Decoder(
    reduce(or_, OperatorRequest.__subclasses__())
)


@contextmanager
def _single_statements(database: Engine) -> Iterator[Connection]:
    """Connects in autocommit mode, so that a server that freezes holds no lock."""
    with translated_errors(database.url), database.connect() as connection:
        yield connection.execution_options(isolation_level="AUTOCOMMIT")


def _commit_name(term: int) -> str:
    return f"clusterd commit of term {term}"


def _end_commits(connection: Connection, term: int) -> None:
    """Ends the sessions of a leader that froze in a commit, and so still holds its locks.

    No timeout of Postgres covers that: in the middle of a batch, a session counts as active.
    """
    activity = table("pg_stat_activity", *map(column, ("pid", "datname", "application_name"))).c
    here = activity.datname == func.current_database()
    frozen = activity.application_name == _commit_name(term)
    connection.execute(select(func.pg_terminate_backend(activity.pid)).where(here, frozen))


@lru_cache(maxsize=1)  # building it takes as long as running it
def _fence(term: int) -> Executable:
    named = func.set_config("application_name", _commit_name(term), True)
    limit = func.set_config("lock_timeout", f"{LOCK_WAIT}s", True)
    ours = select(named, limit).select_from(lease).where(lease.c.term == term)
    return ours.with_for_update(read=True, key_share=True)


def is_led(connection: Connection) -> bool:
    is_shared = connection.dialect.name == "postgresql"
    return is_shared and bool(connection.scalar(select(lease.c.expires > _NOW)))


class SqlLease:
    def __init__(self, database: Engine, holder: str, seconds: float) -> None:
        """`holder` names a port that this process has bound, so an earlier holder of it is dead."""
        self._database, self._holder, self.seconds = database, holder, seconds
        self._term = 0

    def claim(self) -> bool:
        ours = {"holder": self._holder, "expires": _NOW + self.seconds}
        free = (lease.c.expires <= _NOW) | (lease.c.holder == self._holder)
        with _single_statements(self._database) as connection:
            # Asked first, since even an update that changes nothing would lock the row.
            if present := connection.execute(select(lease.c.term, free)).first():
                if not present[1]:
                    return False
                _end_commits(connection, present[0])
            taking = insert(lease).values(id=1, term=1, **ours)
            taking = taking.on_conflict_do_update(
                index_elements=[lease.c.id], set_=ours | {"term": lease.c.term + 1}, where=free
            )
            self._term = connection.scalar(taking.returning(lease.c.term)) or 0
        return bool(self._term)

    def _extend(self, seconds: float) -> bool:
        extending = lease.update().where(lease.c.term == self._term).values(expires=_NOW + seconds)
        with _single_statements(self._database) as connection:
            return bool(connection.execute(extending).rowcount)

    def renew(self) -> bool:
        return self._extend(self.seconds)

    def give_up(self) -> None:
        self._extend(0)

    def fence(self, connection: Connection) -> None:
        """Pins the term until the transaction ends. The lease can still be renewed."""
        if connection.scalar(_fence(self._term)) is None:
            raise StoreError("another server leads now")


class SqlForwardedRequests:
    def __init__(self, database: Engine) -> None:
        self._database = database

    def put(self, request: OperatorRequest) -> int:
        text = msgspec.json.encode(request).decode()
        with _single_statements(self._database) as connection:
            connection.execute(passed_requests.delete().where(_requests.at < _NOW - _KEPT))
            adding = passed_requests.insert().values(at=_NOW, request=text, taken=False)
            try:
                return int(connection.execute(adding.returning(_requests.id)).scalar_one())
            except DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                why = "the database hung up; the journal will tell whether it was carried out"
                raise PendingError(why) from None

    def withdraw(self, number: int) -> bool:
        leaving = passed_requests.delete().where(_requests.id == number, ~_requests.taken)
        with _single_statements(self._database) as connection:
            return bool(connection.execute(leaving).rowcount)

    def take(self, max_age: float) -> list[tuple[int, OperatorRequest]]:
        waiting = ~_requests.taken & (_requests.at > _NOW - max_age)
        taking = passed_requests.update().where(waiting).values(taken=True)
        with _single_statements(self._database) as connection:
            taken = connection.execute(taking.returning(_requests.id, _requests.request)).all()
        requests = []
        for number, text in sorted(taken):
            try:
                requests.append((number, _ANY_REQUEST.decode(text)))
            except msgspec.DecodeError as error:  # the standby may be of a later release
                self.answer(number, Reply(Status.INVALID, f"the leader cannot read it: {error}"))
        return requests

    def answer(self, number: int, reply: Reply) -> None:
        text = msgspec.json.encode(reply).decode()
        answering = passed_requests.update().where(_requests.id == number).values(reply=text)
        with _single_statements(self._database) as connection:
            connection.execute(answering)

    def reply(self, number: int) -> Reply | None:
        with _single_statements(self._database) as connection:
            text = connection.scalar(select(_requests.reply).where(_requests.id == number))
        return msgspec.json.decode(text, type=Reply) if text else None
