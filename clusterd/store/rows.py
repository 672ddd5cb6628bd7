"""The core's changes as rows, and the statements that write them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce
from hashlib import blake2b
from operator import or_
from typing import Any

import msgspec
from sqlalchemy import Connection, Table

from clusterd import drivers
from clusterd.bounds import MAX_COUNT, clamp_count
from clusterd.core.errors import without_large_fields
from clusterd.core.model.effects import Write
from clusterd.core.model.incidents import Entry, EntryKind, FaultSpan, Incident
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.pods import Pod
from clusterd.core.model.records import Changes, JobRecord, PendingWrite, StoredJob
from clusterd.store import derived, tables

Row = dict[str, Any]
# A table, its values by key (None deletes), and what makes a row of one.
Part = tuple[Table, Mapping[Any, Any], Callable[[Any], Row]]


def _kinds_of(base: type[Write]) -> Iterator[Any]:
    for kind in base.__subclasses__():
        yield kind
        yield from _kinds_of(kind)


drivers.find()  # they define writes of their own
ANY_WRITE = reduce(or_, _kinds_of(Write))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _readable_json(value: object, kind: Any = None) -> str:
    """Encodes a value and checks that it decodes: an infinite time, for one, would not."""
    text = msgspec.json.encode(value)
    msgspec.json.decode(text, type=kind or type(value))
    return text.decode()


def _write_row(pending: PendingWrite) -> Row:
    return {"due": pending.due, "write": _readable_json(pending.write)}


def _record_json(record: JobRecord) -> str:
    """Its large fields hold only names and ranks, and checking them would hold up other jobs."""
    rest = without_large_fields(record)
    checked = _readable_json(rest, drivers.record_type())
    return checked if rest is record else _json(record)


def _job_row(job: StoredJob) -> Row:
    view = job.view
    return {
        "namespace": view.spec.namespace,
        "name": view.spec.name,
        "status": view.status.value,
        "created": view.created,
        "finished": view.finished,
        "view": _json(view),
        "record": _record_json(job.record) if job.record else None,
        "sort_key": tables.sort_key(f"{view.spec.namespace}/{view.spec.name}"),
    }


def _incident_row(incident: Incident) -> Row:
    times = derived.outage(incident)
    return {
        "job": incident.job,
        "node": incident.node,
        "opened": incident.opened,
        "closed": incident.closed,
        "action": incident.action.value,
        "outcome": incident.outcome.value,
        "needs_person": bool(incident.needs_person) and not incident.acknowledged_by,
        "incident": _readable_json(incident),
        "stopped_job": derived.stopped_job(incident),
        "devices": clamp_count(incident.devices),
        "category": derived.category(incident),
        "faulty_node": derived.faulty_node(incident),
        "slowed": incident.slowed,
        "began": times.began,
        "decided": times.decided or tables.NOT_YET,
        "ended": times.ended or tables.NOT_YET,
        "would_replace": clamp_count(incident.would_replace),
        "namespace": incident.job_name.partition("/")[0],
        "sort_key": tables.sort_key(incident.job_name),
    }


def _entry_row(entry: Entry) -> Row:
    words = tables.words(entry.text) if entry.kind is EntryKind.EVIDENCE else None
    return msgspec.structs.asdict(entry) | {"words": words}


def _node_row(node: NodeView) -> Row:
    return {
        "devices": len(node.devices),
        "withheld": derived.withheld(node),
        "needs_person": bool(derived.needs_person(node)),
        "health": node.health.value,
        "view": _json(node),
        "unenforced": bool(node.unenforced),
        "planned_work": node.planned_work,
        "in_repair": node.lifecycle.phase.is_in_repair,
        "spare": node.spare.state.value if node.spare else "",
        "unseen": derived.is_unseen(node),
        "sort_key": tables.sort_key(node.name),
        "address": node.facts.address if node.facts else "",
    }


def _pod_row(pod: Pod) -> Row:
    rank = MAX_COUNT if pod.rank is None else clamp_count(pod.rank)  # those with none come last
    return {"job": pod.job, "node": pod.node, "rank": rank, "pod": _json(pod), "name": pod.name}


def _span_row(span: FaultSpan) -> Row:
    return {
        "node": span.node,
        "code": span.fault.code,
        "level": span.fault.level.value,
        "opened": span.opened,
        "closed": span.closed,
        "span": _json(span),
        "sort_key": tables.sort_key(span.node),
        "words": tables.words(f"{span.fault.code}:{span.fault.message}"),
        "breakdown": derived.is_breakdown(span),
    }


def _span_id(key: tuple[object, ...]) -> str:
    texts = [tables.encodable(part) if isinstance(part, str) else part for part in key]
    return blake2b(msgspec.json.encode(texts), digest_size=12).hexdigest()


def by_table(changes: Changes) -> Iterator[Part]:
    cluster = {1: changes.cluster} if changes.cluster else {}
    spans = {_span_id(key): span for key, span in changes.spans.items()}
    yield tables.cluster, cluster, lambda record: {"record": _readable_json(record)}
    yield tables.jobs, changes.jobs, _job_row
    yield tables.node_memories, changes.node_records, lambda one: {"memory": _readable_json(one)}
    yield tables.incidents, changes.incidents, _incident_row
    yield tables.journal, {entry.id: entry for entry in changes.entries}, _entry_row
    yield tables.pending_writes, changes.pending_writes, _write_row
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


def write(connection: Connection, part: Part) -> None:
    table, values, to_row = part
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
