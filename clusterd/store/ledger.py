"""Commits the core's changes, and reads them back as a snapshot."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce
from hashlib import blake2b
from operator import or_
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Column, Connection, Engine, Table, func, select

from clusterd.core.effects import Write
from clusterd.core.incidents import FaultSpan, Incident
from clusterd.core.nodes import NodeMemory, NodeView
from clusterd.core.pods import Pod
from clusterd.core.records import (
    Changes,
    ClusterRecord,
    JobRecord,
    Owed,
    Problem,
    Snapshot,
    StoredJob,
)
from clusterd.core.views import JobView
from clusterd.store import derived, tables
from clusterd.store.database import patience, translated_errors
from clusterd.store.reading import DamagedRowError

log = logging.getLogger(__name__)

T = TypeVar("T")
Row = dict[str, Any]

# How long a commit may take, with more for a large one.
COMMIT_WAIT = 10
_ROWS_A_SECOND = 500


def _kinds_of(base: type[Write]) -> Iterator[Any]:
    for kind in base.__subclasses__():
        yield kind
        yield from _kinds_of(kind)


_ANY_WRITE = reduce(or_, _kinds_of(Write))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _job_row(job: StoredJob) -> Row:
    view = job.view
    return {
        "namespace": view.spec.namespace,
        "name": view.spec.name,
        "status": view.status.value,
        "created": view.created,
        "finished": view.finished,
        "view": _json(view),
        "record": _json(job.record) if job.record else None,
    }


def _incident_row(incident: Incident) -> Row:
    return {
        "job": incident.job,
        "node": incident.node,
        "opened": incident.opened,
        "closed": incident.closed,
        "action": incident.action.value,
        "outcome": incident.outcome.value,
        "needs_person": bool(incident.needs_person) and not incident.acknowledged_by,
        "incident": _json(incident),
        **derived.incident_columns(incident),
    }


def _node_row(node: NodeView) -> Row:
    return {"health": node.health.value, "view": _json(node), **derived.node_columns(node)}


def _pod_row(pod: Pod) -> Row:
    return {"job": pod.job, "node": pod.node, "pod": _json(pod), **derived.pod_columns(pod)}


def _span_row(span: FaultSpan) -> Row:
    return {
        "node": span.node,
        "code": span.fault.code,
        "level": span.fault.level.value,
        "opened": span.opened,
        "closed": span.closed,
        "span": _json(span),
    }


def _span_id(key: object) -> str:
    return blake2b(msgspec.json.encode(key), digest_size=12).hexdigest()


def _by_table(changes: Changes) -> Iterator[tuple[Table, Mapping[Any, Any], Callable[[Any], Row]]]:
    cluster = {1: changes.cluster} if changes.cluster else {}
    spans = {_span_id(key): span for key, span in changes.spans.items()}
    yield tables.cluster, cluster, lambda record: {"record": _json(record)}
    yield tables.jobs, changes.jobs, _job_row
    yield tables.node_memories, changes.memories, lambda memory: {"memory": _json(memory)}
    yield tables.incidents, changes.incidents, _incident_row
    yield tables.journal, {entry.id: entry for entry in changes.entries}, msgspec.structs.asdict
    yield tables.owed_writes, changes.owed, lambda o: {"due": o.due, "write": _json(o.write)}
    yield tables.nodes, changes.nodes, _node_row
    yield tables.pods, changes.pods, _pod_row
    yield tables.faults, spans, _span_row
    yield tables.problems, changes.problems, msgspec.structs.asdict


@cache
def _statements(dialect: str, table: Table) -> tuple[str, str]:
    """An upsert and a delete, as text: SQLAlchemy's work on each row would double a commit's."""
    mark = "?" if dialect == "sqlite" else "%s"
    names = [f'"{column.name}"' for column in table.columns]
    key, *others = names
    upsert = (
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(mark for _ in names)}) "
        f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in others)}"
    )
    return upsert, f"DELETE FROM {table.name} WHERE {key} = {mark}"


def _write(
    connection: Connection, table: Table, values: Mapping[Any, Any], to_row: Callable[[Any], Row]
) -> None:
    upsert, delete = _statements(connection.dialect.name, table)
    columns = table.columns.keys()[1:]  # the key is the first
    rows, gone = [], []
    for key, value in values.items():
        if value is None:
            gone.append((tables.storable(key),))
        else:
            row = to_row(value)
            rows.append(tuple(map(tables.storable, (key, *(row[name] for name in columns)))))
    for statement, parameters in ((upsert, rows), (delete, gone)):
        if parameters:
            connection.exec_driver_sql(statement, parameters)


def _decoded(
    connection: Connection, column: Column[Any], kind: Any, *where: Any, drop: bool = False
) -> dict[Any, Any]:
    """By key. With `drop`, a row that cannot be read is None."""
    decode, found = msgspec.json.Decoder(kind).decode, dict[Any, Any]()
    for key, text in connection.execute(select(column.table.c[0], column).where(*where)):
        try:
            found[key] = decode(text)
        except msgspec.DecodeError as error:
            damage = DamagedRowError(column.table.name, key, error)
            if not drop:
                raise damage from None
            log.warning("%s; it will be observed again", damage)
            found[key] = None
    return found


def _read(rows: dict[Any, T | None]) -> list[T]:
    return [row for row in rows.values() if row is not None]


def _unread(rows: dict[str, Any]) -> dict[str, Any]:
    return {key: None for key, row in rows.items() if row is None}


def _decisions(connection: Connection) -> Snapshot:
    jobs, incidents, owed = tables.jobs.c, tables.incidents.c, tables.owed_writes.c
    journal = tables.journal.c
    latest = select(journal.id, journal.at).order_by(journal.id.desc()).limit(1)
    last_entry, last_entry_at = connection.execute(latest).first() or (0, 0)
    writes = _decoded(connection, owed.write, _ANY_WRITE)
    return Snapshot(
        cluster=_decoded(connection, tables.cluster.c.record, ClusterRecord).get(
            1, ClusterRecord()
        ),
        jobs=_read(_decoded(connection, jobs.record, JobRecord, jobs.record.is_not(None))),
        memories=_decoded(connection, tables.node_memories.c.memory, NodeMemory),
        open_incidents=_read(
            _decoded(connection, incidents.incident, Incident, incidents.closed.is_(None))
        ),
        last_incident=connection.scalar(select(func.max(incidents.id))) or 0,
        last_entry=last_entry,
        last_entry_at=last_entry_at,
        owed=[
            Owed(writes[key], due) for key, due in connection.execute(select(owed.key, owed.due))
        ],
    )


class SqlLedger:
    def __init__(self, database: Engine, fence: Callable[[Connection], None] | None = None) -> None:
        """`fence` opens each commit, and raises StoreError if this server may not write."""
        self._database, self._fence = database, fence

    def is_new(self) -> bool:
        keys = (tables.nodes.c.name, tables.jobs.c.id, tables.journal.c.id)
        with translated_errors(self._database.url), self._database.connect() as connection:
            return all(connection.scalar(select(key).limit(1)) is None for key in keys)

    def commit(self, changes: Changes) -> None:
        work = list(_by_table(changes))
        seconds = COMMIT_WAIT + sum(len(values) for _, values, _ in work) / _ROWS_A_SECOND
        with (
            translated_errors(self._database.url),
            self._database.connect() as connection,
            patience(connection, seconds),
            connection.begin(),
        ):
            if self._fence:
                self._fence(connection)
            for table, values, to_row in work:
                if values:
                    _write(connection, table, values, to_row)

    def load(self) -> Snapshot:
        with translated_errors(self._database.url), self._database.connect() as connection:
            snapshot = _decisions(connection)
            jobs = tables.jobs.c
            views = _decoded(connection, jobs.view, JobView, jobs.record.is_not(None), drop=True)
            nodes = _decoded(connection, tables.nodes.c.view, NodeView, drop=True)
            pods = _decoded(connection, tables.pods.c.pod, Pod, drop=True)
            problems = [Problem(*row) for row in connection.execute(tables.problems.select())]
        unread = Changes(nodes=_unread(nodes), pods=_unread(pods))
        if unread != Changes():
            self.commit(unread)
        return msgspec.structs.replace(
            snapshot,
            job_views=_read(views),
            nodes=_read(nodes),
            pods=_read(pods),
            problems=problems,
        )
