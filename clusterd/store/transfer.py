"""Copies a consistent snapshot of a database to another, atomically. A backup is such a copy."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, MetaData, Table, create_engine, text

from clusterd.engine.port import StoreError
from clusterd.store import database, files, tables
from clusterd.store.reading import has_rows

_BATCH = 1000
_VERSION = "alembic_version"
# These describe the running servers, not the cluster.
_LEFT_OUT = {_VERSION, tables.lease.name, tables.passed_requests.name}
_OTHER_SESSIONS = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    " AND backend_type = 'client backend' AND usename = current_user AND pid <> pg_backend_pid()"
)


class NotEmptyError(StoreError):
    def __init__(self, url: URL) -> None:
        super().__init__(f"{database.describe(url)} is not empty, and was left as it is")


def _our_tables(connection: Connection) -> MetaData:
    """Reflects our tables from a database, whose format may be older than ours."""
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name in {_VERSION, *tables.metadata.tables})
    return found


def _content(connection: Connection) -> list[Table]:
    return [table for table in _our_tables(connection).sorted_tables if table.name not in _LEFT_OUT]


def _has_rows(connection: Connection) -> bool:
    return any(has_rows(connection, table) for table in _content(connection))


def _batches(source: Connection, url: URL, table: Table) -> Iterator[list[dict[Any, Any]]]:
    with database.translated_errors(url):
        rows = source.execute(table.select().execution_options(yield_per=_BATCH))
        for batch in rows.mappings().partitions(_BATCH):
            yield [dict(row) for row in batch]


def _check_file(url: URL, file: Path, overwrite: bool) -> None:
    if file.exists() and not file.is_file():
        raise StoreError(f"{file} is not a file")
    if not file.exists() or not file.stat().st_size:
        return
    try:
        with database.read_only(url) as connection:
            empty = database.format_of(connection, url) is not None and not _has_rows(connection)
    except database.NewerFormatError:
        raise
    except StoreError:  # damaged, or no database at all
        empty = False
    if not (empty or overwrite):
        raise NotEmptyError(url)


@contextmanager
def _new_file(url: URL, overwrite: bool) -> Iterator[Connection]:
    """Opens an empty draft, which replaces the file unless the block raises."""
    file = Path(str(url.database)).resolve()
    with ExitStack() as stack:
        # A server that has ever used the file has left its lock file beside it.
        if Path(f"{url.database}.lock").exists():
            stack.enter_context(files.claim(str(url.database)))
        _check_file(url, file, overwrite)
        folder = stack.enter_context(tempfile.TemporaryDirectory(".part", file.name, file.parent))
        draft = Path(folder, file.name)
        draft.touch(0o600)
        engine = create_engine(URL.create("sqlite", database=str(draft)))
        stack.callback(engine.dispose)
        with engine.begin() as target:
            target.exec_driver_sql("BEGIN")
            yield target
        if file.exists() and os.geteuid() == 0:  # the server may run as another user
            os.chown(draft, file.stat().st_uid, file.stat().st_gid)
        for suffix in ("-wal", "-shm", "-journal"):  # SQLite would apply them to the new file
            Path(f"{file}{suffix}").unlink(missing_ok=True)
        draft.replace(file)
        files.sync(file.parent)


def _await_sole_use(target: Connection, url: URL) -> None:
    """Waits until no other session is open. One that has just closed may still be listed."""
    deadline = time.monotonic() + database.LOCK_WAIT
    while others := target.scalar(_OTHER_SESSIONS):
        if time.monotonic() > deadline:
            raise StoreError(
                f"the database {database.describe(url)} is in use ({others} connections); "
                "stop every server first"
            )
        time.sleep(0.05)
        target.execute(text("SELECT pg_stat_clear_snapshot()"))


@contextmanager
def _emptied_postgres(url: URL, overwrite: bool) -> Iterator[Connection]:
    engine = database.connect(url)
    try:
        with engine.begin() as target:
            # Without a format, tables of our names are someone else's, and creating ours fails.
            if database.format_of(target, url) is not None:
                if not overwrite and _has_rows(target):
                    raise NotEmptyError(url)
                _await_sole_use(target, url)
                _our_tables(target).drop_all(target)
            yield target
    finally:
        engine.dispose()


def _is_same(source: URL, target: URL) -> bool:
    if source.get_backend_name() == target.get_backend_name() == "sqlite":
        return Path(str(source.database)).resolve() == Path(str(target.database)).resolve()
    return source == target


def copy(source: URL, target: URL, *, overwrite: bool) -> dict[str, int]:
    """Returns each table's count of rows. The copy keeps the source's format."""
    if _is_same(source, target):
        raise StoreError(f"{database.describe(source)} cannot be copied onto itself")
    open_empty = _new_file if target.get_backend_name() == "sqlite" else _emptied_postgres
    with database.read_only(source) as original:
        revision = database.require_format(original, source)
        with database.translated_errors(target), open_empty(target, overwrite) as connection:
            database.upgrade_schema(connection, revision)
            counts = {}
            for table in _content(connection):
                counts[table.name] = 0
                for batch in _batches(original, source, table):
                    connection.execute(table.insert(), batch)
                    counts[table.name] += len(batch)
    return counts
