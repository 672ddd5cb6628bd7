"""Opens the database and brings its schema up to date."""

import os
import socket
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from clusterd.engine.port import StoreError
from clusterd.store.files import Files

Check = Callable[[Connection], object]

LOCK_WAIT = 3
_MIGRATION_LOCK = int.from_bytes(b"clusterd")
_READ_ONLY = "25006"
_PSYCOPG = "postgresql+psycopg"
_DRIVERS = {"sqlite": "sqlite", "postgres": _PSYCOPG, "postgresql": _PSYCOPG}


class NewerFormatError(StoreError):
    pass


def parse_url(text: str) -> URL:
    """Parses a URL, or the path of a SQLite file."""
    try:
        url = make_url(text) if "://" in text else URL.create("sqlite", database=text)
    except (ArgumentError, ValueError):
        raise StoreError("the database URL cannot be read") from None
    driver = _DRIVERS.get(url.get_backend_name().lower())
    if driver is None:
        raise StoreError(f"the database must be sqlite or postgresql, not {url.drivername}")
    if driver == "sqlite" and url.database in (None, "", ":memory:"):
        raise StoreError("a SQLite database needs a file, as in sqlite:///clusterd.db")
    return url.set(drivername=driver)


def describe(url: URL) -> str:
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    return url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)


@contextmanager
def translated_errors(url: URL) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError, sqlite3.Error) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        text = getattr(cause, "strerror", None) or str(cause).strip().partition("\n")[0]
        raise StoreError(f"cannot use the database {describe(url)}: {text}") from error


@contextmanager
def watchdog(connection: Connection, seconds: float) -> Iterator[None]:
    """Disconnects from a frozen Postgres. Its kernel still answers, so TCP would never time out."""
    if connection.dialect.name != "postgresql":
        yield
        return
    driver: Any = connection.connection.driver_connection
    ran_out = threading.Event()
    with socket.socket(fileno=os.dup(driver.fileno())) as line:

        def hang_up() -> None:
            ran_out.set()
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, hang_up)
        timer.start()
        try:
            yield
        except DBAPIError:
            if ran_out.is_set():
                raise TimeoutError("it does not answer") from None
            raise
        finally:
            timer.cancel()


def _prepare_sqlite(connection: Any, _: object) -> None:
    # The driver's own transaction handling leaves DDL and reads out; `_begin` takes over.
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    # A storm touches the same pages of the indexes again and again. Only a commit may outgrow the
    # cache: a larger one would stay filled, in each connection.
    connection.execute("PRAGMA cache_spill=4000")  # pages
    connection.execute("PRAGMA wal_autocheckpoint=4000")  # pages


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")


def _disconnect_if_read_only(context: ExceptionContext) -> None:
    """Drops the connections to a read-only server. The address may now lead to the new primary."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True


def _connect_to_postgres(url: URL, writes: bool) -> Engine:
    defaults: dict[str, object] = {"connect_timeout": LOCK_WAIT, "tcp_user_timeout": 10_000}
    if writes:
        defaults["target_session_attrs"] = "read-write"
    options = {name: value for name, value in defaults.items() if name not in url.query}
    # Behind a pooler, the next transaction may get a session that lacks a prepared statement.
    engine = create_engine(url, connect_args=options | {"prepare_threshold": None})
    event.listen(engine, "handle_error", _disconnect_if_read_only)
    return engine


def connect(url: URL, writes: bool = True) -> Engine:
    if url.get_backend_name() != "sqlite":
        return _connect_to_postgres(url, writes)
    # Reuse the latest connection: SQLite drops a connection's cache once another has written.
    engine = create_engine(url, connect_args={"timeout": LOCK_WAIT}, pool_use_lifo=True)
    event.listen(engine, "connect", _prepare_sqlite)
    event.listen(engine, "begin", _begin)
    return engine


def alembic_config() -> Config:
    packaged = Path(__file__).with_name("migrations")
    folder = packaged if packaged.is_dir() else Path(__file__).parents[2] / "migrations"
    config = Config()
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config


def format_of(connection: Connection, url: URL) -> str | None:
    """Returns the database's Alembic revision, or None if no server has used it."""
    found = MigrationContext.configure(connection).get_current_revision()
    known = ScriptDirectory.from_config(alembic_config()).walk_revisions()
    if found is not None and found not in {script.revision for script in known}:
        raise NewerFormatError(
            f"the database {describe(url)} has format {found}, from a newer clusterd; "
            "it was left as it is"
        )
    return found


def require_format(connection: Connection, url: URL) -> str:
    if (found := format_of(connection, url)) is None:
        raise StoreError(f"{describe(url)} is not a database of clusterd")
    return found


def upgrade_schema(connection: Connection, revision: str) -> None:
    config = alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def migrate(engine: Engine, check: Check | None = None) -> None:
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":  # replicas start together
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        format_of(connection, engine.url)  # refuses a newer one
        upgrade_schema(connection, "head")
        if check:
            check(connection)
        # A database that is locked or read-only should fail now, not in the first recovery.
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = version_num")


@contextmanager
def open_database(text: str, check: Check | None = None) -> Iterator[Engine]:
    """Opens and migrates the database for its one writer. If `check` raises, nothing changes."""
    url = parse_url(text)
    with ExitStack() as stack:
        with translated_errors(url):
            files = Files(str(url.database)) if url.get_backend_name() == "sqlite" else None
            if files:
                stack.callback(files.close)
            engine = connect(url)
            stack.callback(engine.dispose)
            migrate(engine, check)
            if files:
                files.watch(engine)
        yield engine


@contextmanager
def read_only(url: URL) -> Iterator[Connection]:
    """Opens a consistent snapshot of a database that may be in use, or of another release."""
    with translated_errors(url), ExitStack() as stack:
        if url.get_backend_name() == "sqlite":
            file = Path(str(url.database))
            if not file.is_file():
                raise StoreError(f"there is no database {file}")
            uri = f"{file.absolute().as_uri()}?mode=ro"
            engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True))
            event.listen(engine, "begin", _begin)
        else:
            engine = connect(url, writes=False)
            engine.update_execution_options(
                isolation_level="REPEATABLE READ", postgresql_readonly=True
            )
        stack.callback(engine.dispose)
        yield stack.enter_context(engine.connect())
