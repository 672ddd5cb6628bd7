"""Limits a connection to the rows of some jobs, whatever is asked of it.

Each statement gets a common table expression for every table, under the table's own name. So no
query has to know of the limit, and a table whose rows belong to no job reads as empty.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import CTE, ColumnElement, Connection, column, event, false, select, table

from clusterd.store import tables


@dataclass(frozen=True)
class Sight:
    """The jobs of some namespaces, and one job by its id or `namespace/name`."""

    namespaces: tuple[str, ...] = ()
    job: str | None = None

    def covers(self, jobs: Any) -> ColumnElement[bool]:
        own: ColumnElement[bool] = jobs.namespace.in_(self.namespaces)
        if self.job is not None:
            space, _, name = self.job.partition("/")
            own |= (jobs.id == self.job) | ((jobs.namespace == space) & (jobs.name == name))
        return own


@lru_cache(maxsize=256)
def _shadows(sight: Sight, schema: str | None, hint: str) -> list[CTE]:
    real = {
        name: table(name, *(column(c.name, c.type) for c in one.c), schema=schema)
        for name, one in tables.metadata.tables.items()
    }
    jobs = real[tables.jobs.name]
    own = select(jobs.c.id).where(sight.covers(jobs.c))

    def shown(one: Any) -> ColumnElement[bool]:
        # Only a job's own row, or its run, has the name that one job's sight needs.
        if "namespace" in one.c and (sight.job is None or "name" in one.c):
            return sight.covers(one.c)
        return one.c.job.in_(own) if "job" in one.c else false()

    return [select(one).where(shown(one)).cte(name).prefix_with(hint) for name, one in real.items()]


def limit(connection: Connection, sight: Sight) -> None:
    dialect = connection.dialect
    # SQLite takes a bare name for the expression itself. Before 3.35 it copied none.
    schema = "main" if dialect.name == "sqlite" else None
    hint = "NOT MATERIALIZED" if (dialect.server_version_info or ()) >= (3, 35) else ""
    shadows = _shadows(sight, schema, hint)

    @event.listens_for(connection, "before_execute", retval=True)
    def shadow(_: Connection, statement: Any, many: Any, values: Any, options: Any) -> Any:
        return statement.add_cte(*shadows), many, values


def namespaces(connection: Connection) -> list[str]:
    """Lists those that have a job."""
    space = tables.jobs.c.namespace
    return list(connection.scalars(select(space).where(space > "").distinct().order_by(space)))
