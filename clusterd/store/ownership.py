"""Records which platform and cluster a database belongs to.

Another cluster's server would find none of its nodes and jobs, and treat them all as deleted.
"""

import shlex
from collections.abc import Mapping

import msgspec
from sqlalchemy import Connection, Engine, select

from clusterd.core.model.nodes import NodeView
from clusterd.engine.port import StoreError
from clusterd.store import replicas, tables
from clusterd.store.database import describe, translated_errors
from clusterd.store.reading import has_rows
from clusterd.store.rows import write

# The UIDs of objects that last as long as their cluster, by name.
Marks = Mapping[str, str]

_THIS_MACHINE = "this-machine"  # the one real node of the platform `local`


class ForeignError(StoreError):
    def __init__(self, database: Engine, owner: str, us: str, platform: str) -> None:
        where = describe(database.url)
        named = shlex.quote(where) if database.dialect.name == "sqlite" else "URL"
        command = f"clusterd db hand-over {platform} --database {named}"
        super().__init__(
            f"the database {where} belongs to {owner}, not to {us}. This server would take its "
            f"nodes and jobs for deleted. If that is meant, run `{command}`"
        )


def _guess_platform(connection: Connection) -> str | None:
    """Infers the platform from the stored nodes, since format 0001 did not record it."""
    guess = None
    for text in connection.scalars(select(tables.nodes.c.view)):
        try:
            node = msgspec.json.decode(text, type=NodeView)
        except msgspec.DecodeError:
            continue
        if node.facts:
            return "local" if node.facts.virtual or node.name == _THIS_MACHINE else "kubernetes"
        guess = "none"
    return guess


def _read(connection: Connection) -> tuple[str | None, dict[str, str]]:
    """Returns the owner and its marks. A database with no nodes or jobs has no owner."""
    jobs, owner = tables.jobs, tables.owner.c
    has_nodes = any(has_rows(connection, table) for table in (tables.nodes, tables.node_memories))
    if not (has_nodes or has_rows(connection, jobs, jobs.c.record.is_not(None))):
        return None, {}
    row = connection.execute(select(owner.platform, owner.cluster)).first()
    if row is None:
        return _guess_platform(connection), {}
    return row.platform, dict(mark.split("=", 1) for mark in row.cluster.split())


def _formatted(marks: Marks) -> str:
    return " ".join(f"{name}={uid}" for name, uid in sorted(marks.items()))


def _write(database: Engine, platform: str, marks: Marks) -> None:
    row = {"platform": platform, "cluster": _formatted(marks)}
    with translated_errors(database.url), database.begin() as connection:
        write(connection, (tables.owner, {1: row}, dict))


def check(connection: Connection, platform: str, marks: Marks) -> Marks:
    """Raises ForeignError if the platform differs, or if marks can be compared and all differ."""
    database, (owner, known) = connection.engine, _read(connection)
    if owner not in (None, platform):
        raise ForeignError(database, f"the platform `{owner}`", f"`{platform}`", platform)
    if known.keys() & marks.keys() and not known.items() & marks.items():
        theirs = f"the cluster with {_formatted(known)}"
        ours = f"this one, with {_formatted(marks)}"
        raise ForeignError(database, theirs, ours, platform)
    return {**known, **marks}


def claim(database: Engine, platform: str, marks: Marks) -> None:
    """Checks and records the owner. Only the leader calls it."""
    with translated_errors(database.url), database.connect() as connection:
        marks = check(connection, platform, marks)
    _write(database, platform, marks)


def check_unused(connection: Connection) -> None:
    if replicas.is_led(connection):
        where = describe(connection.engine.url)
        raise StoreError(f"a server is using the database {where}; stop it first")


def hand_over(database: Engine, platform: str) -> None:
    """Gives the database to whichever cluster of that platform uses it next."""
    _write(database, platform, {})
