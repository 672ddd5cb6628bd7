"""Looks at a database, which may be in use or of another version, without changing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from alembic import command
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine

from clusterd.engine.port import StoreError
from clusterd.store.database import alembic_config, connect, describe, translated_errors


class NewerFormatError(StoreError):
    pass


@contextmanager
def snapshot(url: URL) -> Iterator[Connection]:
    """Read-only, and of one moment."""
    with translated_errors(url), ExitStack() as stack:
        if url.get_backend_name() == "sqlite":
            file = Path(str(url.database))
            if not file.is_file():
                raise StoreError(f"there is no database {file}")
            uri = f"{file.absolute().as_uri()}?mode=ro"
            engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True))
            stack.callback(engine.dispose)
            connection = stack.enter_context(engine.connect())
            connection.exec_driver_sql("BEGIN")
        else:
            engine = connect(url, writes=False)
            stack.callback(engine.dispose)
            connection = stack.enter_context(engine.connect())
            connection.execution_options(
                isolation_level="REPEATABLE READ", postgresql_readonly=True
            )
        yield connection


@cache
def _known_formats() -> set[str]:
    return {
        each.revision for each in ScriptDirectory.from_config(alembic_config()).walk_revisions()
    }


def format_of(connection: Connection, url: URL) -> str | None:
    """None if no server has used it."""
    found = MigrationContext.configure(connection).get_current_revision()
    if found is not None and found not in _known_formats():
        raise NewerFormatError(
            f"the database {describe(url)} has format {found}, from a newer clusterd; "
            "it was left as it is"
        )
    return found


def require_format(connection: Connection, url: URL) -> str:
    if (found := format_of(connection, url)) is None:
        raise StoreError(f"{describe(url)} is not a database of clusterd")
    return found


def create_schema(connection: Connection, revision: str) -> None:
    config = alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)
