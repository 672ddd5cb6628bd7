"""The schema. Columns are what queries filter by; the rest of each row is the core's own JSON."""

import re
from typing import Any, TypeVar

from sqlalchemy import (
    Column,
    Dialect,
    Index,
    MetaData,
    Table,
    TypeDecorator,
    UniqueConstraint,
    true,
)
from sqlalchemy.types import BigInteger, Boolean, Double, Integer, Text

T = TypeVar("T")

metadata = MetaData()
# In place of null, so that one range of an index finds the outages that still last too.
NOT_YET = 1e18
_MAX_WORDS = 1500  # bytes, so that Postgres can index them


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def storable(value: T) -> T | str:
    """Replaces NUL, which Postgres cannot store, and lone surrogates, which no database can."""
    if isinstance(value, str):
        return encodable(value).replace("\0", "\N{REPLACEMENT CHARACTER}")
    return value


def sort_key(name: str) -> str:
    """Puts `gpu-2` before `gpu-10`. It is stored, since SQLite could not compute it."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name.lower())


def words(text: str) -> str:
    """Returns what a search looks through. It is stored, since computing it is most of the cost."""
    return (
        "".join(text.lower().split()).encode(errors="replace")[:_MAX_WORDS].decode(errors="ignore")
    )


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True
    python_type = str

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return storable(value)


# SQLite makes only an INTEGER key the row's own id.
Id = BigInteger().with_variant(Integer, "sqlite")


def _table(name: str, /, *, nullable: tuple[str, ...] = (), **types: Any) -> Table:
    """Defines a table from its columns' names and types. The first column is the key."""
    key, *others = types
    first = Column(key, types[key], primary_key=True, autoincrement=False)
    rest = (Column(other, types[other], nullable=other in nullable) for other in others)
    return Table(name, metadata, first, *rest)


def _index(table: Table, name: str, columns: str, only: Any = None) -> None:
    """The columns that end most indexes spare a query from reading the table's wide rows."""
    listed = (table.c[column] for column in columns.split())
    Index(name, *listed, sqlite_where=only, postgresql_where=only)


cluster = _table("cluster", id=Integer, record=Text)
owner = _table("owner", id=Integer, platform=Text, cluster=Text)  # an unknown cluster is empty
node_memories = _table("node_memories", name=AnyText, memory=Text)
pending_writes = _table("owed_writes", key=AnyText, due=Double, write=Text)
problems = _table("problems", subject=AnyText, cause=AnyText, since=Double)
# What the webhook has been told. The row of the newest incident stays, to mark the place.
announcements = _table(
    "announcements", incident=Id, needs_person=Boolean, ended=Boolean, held=Boolean
)

jobs = _table(
    "jobs",
    id=AnyText,
    namespace=AnyText,
    name=AnyText,
    status=Text,
    created=Double,
    finished=Double,
    view=Text,
    record=Text,  # null once the job is deleted
    sort_key=AnyText,
    nullable=("finished", "record"),
)
_index(jobs, "jobs_by_name", "name")
_index(jobs, "jobs_by_age", "created id")
_index(jobs, "jobs_by_end", "finished")
_index(jobs, "jobs_by_status", "status created id")

incidents = _table(
    "incidents",
    id=Id,
    job=AnyText,
    node=AnyText,
    opened=Double,
    closed=Double,
    action=Text,
    outcome=Text,
    needs_person=Boolean,
    stopped_job=Boolean,
    devices=Integer,
    category=AnyText,
    faulty_node=AnyText,
    began=Double,
    decided=Double,
    ended=Double,
    incident=Text,
    would_replace=Integer,
    slowed=Double,  # null unless it only slows its job
    namespace=AnyText,  # of its job
    sort_key=AnyText,  # likewise
    nullable=("closed", "slowed"),
)
_index(incidents, "incidents_by_job", "job id")
_index(incidents, "incidents_by_node", "node id namespace")
_index(incidents, "incidents_by_end", "closed")
_index(incidents, "incidents_by_time", "opened")
_index(incidents, "incidents_by_need", "needs_person id")
_index(incidents, "incidents_not_acted_on", "would_replace ended job")
_index(incidents, "incidents_by_outcome", "outcome id action sort_key namespace")
_OUTAGE = "ended began devices opened decided outcome"
_index(incidents, "incidents_by_outage", f"stopped_job {_OUTAGE} namespace category")
for _key in ("job", "category", "faulty_node"):  # so that costs are summed by each without a sort
    _index(incidents, f"incident_costs_by_{_key}", f"{_key} namespace stopped_job {_OUTAGE}")

journal = _table(
    "journal",
    id=Id,
    at=Double,
    kind=Text,
    text=AnyText,
    incident=BigInteger,
    job=AnyText,
    node=AnyText,
    words=AnyText,  # null unless it is evidence
    nullable=("incident", "words"),
)
_index(journal, "journal_evidence", "incident job words", only=journal.c.words.is_not(None))
_index(journal, "journal_by_incident", "incident id")
_index(journal, "journal_by_job", "job id")
_index(journal, "journal_by_node", "node id incident job")
_index(journal, "journal_by_time", "at")
_index(journal, "journal_by_kind", "kind id")

nodes = _table(
    "nodes",
    name=AnyText,
    devices=Integer,
    withheld=Boolean,
    needs_person=Boolean,
    health=Text,
    view=Text,
    unenforced=Boolean,
    planned_work=Boolean,
    in_repair=Boolean,
    spare=Text,  # its state, or empty
    unseen=Boolean,
    sort_key=AnyText,
    address=AnyText,
)
_index(nodes, "nodes_by_health", "health name")
_index(nodes, "nodes_in_repair", "in_repair")
_index(nodes, "nodes_by_spare", "spare")
_index(nodes, "nodes_unseen", "unseen")
_BRIEF = "health withheld needs_person devices unenforced planned_work address"
_index(nodes, "nodes_in_brief", f"sort_key name {_BRIEF}")

pods = _table("pods", uid=AnyText, job=AnyText, node=AnyText, rank=Integer, pod=Text, name=AnyText)
_index(pods, "pods_by_job", "job rank uid")
_index(pods, "pods_by_node", "node")

faults = _table(
    "faults",
    id=Text,
    node=AnyText,
    code=AnyText,
    level=Text,
    opened=Double,
    closed=Double,
    span=Text,
    sort_key=AnyText,  # of its node
    words=AnyText,
    breakdown=Boolean,
    nullable=("closed",),
)
_index(faults, "faults_by_node", "node opened")
_index(faults, "faults_by_time", "opened id level code words")
_index(faults, "faults_by_end", "closed")
_index(faults, "faults_by_code", "code opened")
_index(faults, "faults_in_order_of_nodes", "sort_key opened id level code")
_index(faults, "breakdowns", "node opened closed breakdown", only=faults.c.breakdown == true())


def _spans(name: str, /, **types: Any) -> Table:
    """Defines a table of stretches of time. Each key has at most one that ends `NOT_YET`."""
    key = next(iter(types))
    columns = types | {"devices": Integer, "began": Double, "ended": Double}
    made = (
        Column(n, kind, primary_key=n in (key, "ended"), nullable=False)
        for n, kind in columns.items()
    )
    return Table(name, metadata, *made, sqlite_with_rowid=False)


runs = _spans("runs", id=AnyText, namespace=AnyText, name=AnyText)  # of jobs
_index(runs, "runs_by_end", "ended")
benchings = _spans("benchings", node=AnyText, cause=AnyText)
_index(benchings, "benchings_by_cause", "cause ended began devices")
starts = _table("starts", at=Double, text=AnyText, settings=Text)  # of a leading server

# What replicas share on Postgres.
lease = _table("lease", id=Integer, term=BigInteger, holder=Text, expires=Double)
lease.append_constraint(UniqueConstraint("term"))
passed_requests = Table(
    "passed_requests",
    metadata,
    Column("id", Id, primary_key=True),  # the only key that the database chooses
    Column("at", Double, nullable=False),
    Column("request", Text, nullable=False),
    Column("taken", Boolean, nullable=False),
    Column("reply", Text),
)
