"""Queries for the status view's lists. A filter that is None matches everything."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import msgspec
from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Engine,
    Row,
    exists,
    func,
    literal_column,
    or_,
    select,
    tuple_,
    union,
)

from clusterd.core.model.faults import Health, Level
from clusterd.core.model.incidents import Action, Entry, EntryKind, FaultSpan, Incident, Outcome
from clusterd.core.model.nodes import NodeView, OperatorOrder
from clusterd.core.model.pods import Pod
from clusterd.core.model.records import ClusterRecord, Problem
from clusterd.core.model.views import JobStatus, JobView
from clusterd.store import tables
from clusterd.store.matching import Match, Part, condition, contains, has_words
from clusterd.store.reading import Listing, has_rows
from clusterd.store.retention import Retention

T = TypeVar("T")
Conditions = list[ColumnElement[bool]]
ENTRY_COLUMNS = [tables.journal.c[name] for name in Entry.__struct_fields__]


@cache
def _decoder(kind: type[T]) -> Callable[[Any], T]:
    decoder = msgspec.json.Decoder(kind)
    return lambda row: decoder.decode(row[0])


def unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """Keeps a column's index from being used. Without statistics, SQLite would choose any."""
    return column.concat(literal_column("''"))


def _equal(columns: Any, **values: object) -> Conditions:
    """Builds equality filters. Pass the narrowest first: only its index is used."""
    where: Conditions = []
    for name, value in values.items():
        if value is not None:
            later_text = where and isinstance(value, str)
            where.append(
                condition(unindexed(columns[name]) if later_text else columns[name], value)
            )
    return where


def _between(at: ColumnElement[float], since: float | None, until: float | None) -> Conditions:
    bounds = [] if since is None else [at >= since]
    return bounds if until is None else [*bounds, at < until]


def _holds(text: ColumnElement[str], part: str | None) -> Conditions:
    return [contains(text, part)] if part else []


def _is_open(closed: ColumnElement[Any], is_open: bool | None) -> Conditions:
    return [] if is_open is None else [closed.is_(None) if is_open else closed.is_not(None)]


def _nodes_of_waiting_incidents() -> CompoundSelect[Any]:
    c, lines = tables.incidents.c, tables.journal.c
    asks = c.needs_person, unindexed(c.job) == ""
    sharing = select(lines.node).where(lines.incident.in_(select(c.id).where(*asks)))
    return union(select(c.node).where(*asks), sharing)


def nodes(
    *,
    name: str | None = None,
    search: str | None = None,
    health: Health | None = None,
    withheld: bool | None = None,
    needs_person: bool | None = None,
    unseen: bool | None = None,
    first: str | None = None,
    last: str | None = None,
) -> Listing[NodeView]:
    c = tables.nodes.c
    where = _equal(c, name=name, health=health, withheld=withheld, unseen=unseen)
    if needs_person is not None:
        waits = c.needs_person | c.name.in_(_nodes_of_waiting_incidents())
        where.append(waits if needs_person else ~waits)
    where += [contains(c.name, search) | contains(c.address, search)] if search else []
    place = tuple_(c.sort_key, c.name)
    where += [place >= (tables.sort_key(first), first)] if first else []
    where += [place <= (tables.sort_key(last), last)] if last else []
    return Listing([c.view], [c.sort_key, c.name], _decoder(NodeView), where, is_sorted=True)


def nodes_waiting_without_incident() -> Listing[NodeView]:
    """Lists nodes that need a person, but for those whose own incident already asks for one."""
    c = tables.nodes.c
    return replace(nodes(), where=[c.needs_person, c.name.not_in(_nodes_of_waiting_incidents())])


def with_retention(database: Engine, retention: Retention) -> Engine:
    """Returns the same database, with the retention that `retained` applies."""
    return database.execution_options(retention=retention)


def retained(connection: Connection) -> Conditions:
    """Leaves out the jobs that ended too long ago. Their rows stay for the incidents' sake."""
    retention: Retention | None = connection.get_execution_options().get("retention")
    return [retention.is_listed(time.time())] if retention else []


def shown(connection: Connection) -> Conditions:
    """Keeps the jobs that have a page: within retention, or an incident still points to them."""
    cited = exists().where(tables.incidents.c.job == tables.jobs.c.id).correlate(tables.jobs)
    return [listed | cited for listed in retained(connection)]


def jobs(
    *only: ColumnElement[bool],
    id: str | None = None,
    namespace: str | None = None,
    name: str | None = None,
    search: str | None = None,
    status: JobStatus | None = None,
    since: float | None = None,
    until: float | None = None,
) -> Listing[JobView]:
    c = tables.jobs.c
    where = _equal(c, id=id, name=name, status=status, namespace=namespace)
    where += _holds(c.namespace + "/" + c.name, search) + _between(c.created, since, until)
    if only and not search:
        # On its own, so that the few that are left are found by their index.
        only = (c.id.in_(select(c.id).where(*only).correlate(None)),)
    where += only
    return Listing([c.view], [c.created, c.id], _decoder(JobView), where, descending=True)


def jobs_by_id(connection: Connection, ids: set[str]) -> dict[str, JobView]:
    c = tables.jobs.c
    listing = Listing([c.view], [c.id], _decoder(JobView), [c.id.in_(ids)])
    return {view.spec.id: view for view in listing.page(connection, len(ids)).items}


def find_job(connection: Connection, text: str) -> JobView | None:
    """Finds a job by id, or the newest of that name, with or without its namespace."""
    namespace, _, name = text.rpartition("/")
    named = jobs(namespace=namespace or None, name=name)
    return jobs(id=text).first(connection) or named.first(connection)


def is_shown(connection: Connection, job: str) -> bool:
    return has_rows(connection, tables.jobs, tables.jobs.c.id == job, *shown(connection))


def pods(
    *, job: Match | None = None, node: str | None = None, search: str | None = None
) -> Listing[Pod]:
    c = tables.pods.c
    where = _equal(c, job=job, node=node) + _holds(c.name, search)
    return Listing([c.pod], [c.rank, c.uid], _decoder(Pod), where)


def health_of(connection: Connection, names: set[str]) -> dict[str, Health]:
    c = tables.nodes.c
    rows = connection.execute(select(c.name, c.health).where(c.name.in_(names)))
    return {name: Health(health) for name, health in rows}


def incidents(
    *,
    id: int | None = None,
    job: Match | None = None,
    namespace: str | None = None,
    node: str | None = None,
    action: Action | None = None,
    outcome: Outcome | None = None,
    needs_person: bool | None = None,
    category: str | None = None,
    slowdowns: bool = True,
    search: str | None = None,
    since: float | None = None,
    until: float | None = None,
) -> Listing[Incident]:
    c, lines = tables.incidents.c, tables.journal.c
    where = _equal(c, id=id, job=job, outcome=outcome, action=action, category=category)
    where += _equal(c, needs_person=needs_person, namespace=namespace)
    where += _between(c.opened, since, until)
    where += [] if slowdowns else [c.slowed.is_(None)]
    if node is not None:
        # The column has only the node of the first evidence.
        named = select(lines.incident).where(condition(lines.node, node))
        where.append(c.id.in_(union(select(c.id).where(condition(c.node, node)), named)))
    if number := re.fullmatch(r"\s*#?([0-9]{1,15})\s*", search or ""):
        where.append(c.id == int(number[1]))
    elif search:
        told = lines.words.is_not(None), has_words(lines.words, search)
        where.append(c.id.in_(select(lines.incident).where(*told)))
    return Listing([c.incident], [c.id], _decoder(Incident), where, descending=True)


def incidents_by_id(connection: Connection, ids: set[int]) -> dict[int, Incident]:
    listing = replace(incidents(), where=[tables.incidents.c.id.in_(ids)])
    return {one.id: one for one in listing.page(connection, len(ids)).items} if ids else {}


def open_slowdowns() -> Listing[Incident]:
    c = tables.incidents.c
    return replace(incidents(), where=[c.outcome == Outcome.OPEN, c.slowed.is_not(None)])


def incidents_touching(job: str) -> Listing[Incident]:
    """Lists the incidents of nodes whose timelines name the job."""
    c, lines = tables.incidents.c, tables.journal.c
    named = select(lines.incident).where(lines.job == job)
    where = [c.id.in_(named), unindexed(c.job) == ""]
    return Listing([c.incident], [c.id], _decoder(Incident), where, descending=True)


def jobs_on(connection: Connection, nodes: Sequence[str]) -> dict[str, list[str]]:
    """Returns `namespace/name` of the jobs with unfinished pods on each node, daemons aside."""
    c, found = tables.pods.c, {node: set[str]() for node in nodes}
    query = select(c.pod, tables.jobs.c.name).where(c.node.in_(nodes))
    for row in connection.execute(
        query.join_from(tables.pods, tables.jobs, c.job == tables.jobs.c.id)
    ):
        pod: Pod = _decoder(Pod)(row)
        if pod.is_live and not pod.tied_to_node:
            found[pod.node].add(f"{pod.namespace}/{row.name}")
    return {node: sorted(names) for node, names in found.items()}


def faults(
    *,
    node: str | None = None,
    code: str | None = None,
    level: Level | None = None,
    open: bool | None = None,
    since: float | None = None,
    until: float | None = None,
) -> Listing[FaultSpan]:
    c = tables.faults.c
    where = _equal(c, node=node, code=code, level=level)
    where += _is_open(c.closed, open) + _between(c.opened, since, until)
    return Listing([c.span], [c.opened, c.id], _decoder(FaultSpan), where, descending=True)


def faults_like(text: str, codes: set[str], levels: set[Level]) -> ColumnElement[bool]:
    """Matches the faults with one of those codes or levels, or with the words of the text."""
    c = tables.faults.c
    known = (
        unindexed(column).in_(some) for column, some in ((c.code, codes), (c.level, levels)) if some
    )
    return or_(*known, has_words(c.words, *text.split()))


def entry_of(row: Row[Any]) -> Entry:
    return Entry(row.id, row.at, EntryKind(row.kind), row.text, row.incident, row.job, row.node)


def journal(
    *,
    incident: int | None = None,
    job: Match | None = None,
    node: str | None = None,
    kind: EntryKind | None = None,
    since: float | None = None,
    until: float | None = None,
    oldest_first: bool = False,
) -> Listing[Entry]:
    c, other = tables.journal.c, tables.journal.alias().c
    where = _equal(c, incident=incident, job=job, node=node, kind=kind)
    # Ids rise with time, so a range of time is a range of ids, which every index here ends in.
    if since is not None:
        first = select(other.id).where(other.at >= since).order_by(other.at, other.id)
        where.append(c.id >= first.limit(1).scalar_subquery())
    if until is not None:
        last = select(other.id).where(other.at < until).order_by(other.at.desc(), other.id.desc())
        where.append(c.id <= last.limit(1).scalar_subquery())
    found = Listing(ENTRY_COLUMNS, [c.id], entry_of, where, descending=not oldest_first)
    # The sum keeps a planner from walking all the lines in order, in search of a rare name.
    return found.sorted([c.id + 0], found.descending) if isinstance(node, Part) else found


def last_entry(connection: Connection) -> int:
    return connection.scalar(select(func.max(tables.journal.c.id))) or 0


def problems() -> Listing[Problem]:
    c = tables.problems.c
    return Listing(list(c), [c.subject], lambda row: Problem(row.subject, row.cause, row.since))


def pause(connection: Connection, now: float) -> OperatorOrder | None:
    c = tables.cluster.c
    record = Listing([c.record], [c.id], _decoder(ClusterRecord)).first(connection)
    order = record.operator_pause if record else None
    return order if order and (order.until is None or order.until > now) else None
