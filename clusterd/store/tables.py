"""The schema. Columns are what queries filter by; the rest of each row is the core's own JSON."""

from typing import TypeVar

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

T = TypeVar("T")

metadata = MetaData()


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def storable(value: T) -> T | str:
    """Replaces NUL, which Postgres cannot store, and lone surrogates, which no database can."""
    if isinstance(value, str):
        return encodable(value).replace("\0", "\N{REPLACEMENT CHARACTER}")
    return value


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return storable(value)


# SQLite makes only an INTEGER key the row's own id.
Id = BigInteger().with_variant(Integer, "sqlite")

cluster = Table(
    "cluster",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("record", Text, nullable=False),
)
owner = Table(
    "owner",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("platform", Text, nullable=False),
    Column("cluster", Text, nullable=False),  # empty if it is not known
)
jobs = Table(
    "jobs",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("namespace", AnyText, nullable=False),
    Column("name", AnyText, nullable=False),
    Column("status", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("finished", Double),
    Column("view", Text, nullable=False),
    Column("record", Text),  # null once the job is deleted
    Index("jobs_by_name", "name"),
    Index("jobs_by_age", "created", "id"),
    Index("jobs_by_end", "finished"),
    Index("jobs_by_status", "status", "created", "id"),
)
node_memories = Table(
    "node_memories",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("memory", Text, nullable=False),
)
incidents = Table(
    "incidents",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("job", AnyText, nullable=False),
    Column("node", AnyText, nullable=False),
    Column("opened", Double, nullable=False),
    Column("closed", Double),
    Column("action", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("needs_person", Boolean, nullable=False),
    Column("stopped_job", Boolean, nullable=False, default=False),
    Column("devices", Integer, nullable=False, default=0),
    Column("category", AnyText, nullable=False, default=""),
    Column("faulty_node", AnyText, nullable=False, default=""),
    Column("began", Double, nullable=False, default=0),
    Column("decided", Double, nullable=False, default=0),
    Column("ended", Double, nullable=False, default=0),
    Column("incident", Text, nullable=False),
    Index("incidents_by_job", "job", "id"),
    Index("incidents_by_node", "node", "id"),
    Index("incidents_by_end", "closed"),
    Index("incidents_by_time", "opened"),
    Index("incidents_by_need", "needs_person", "id"),
    Index(
        "incidents_by_outage",
        "stopped_job",
        "ended",
        "began",
        "opened",
        "decided",
        "devices",
        "outcome",
    ),
    *(  # so that costs are summed by each of these without a sort
        Index(
            f"incident_costs_by_{key}",
            *(key, "ended", "began", "stopped_job", "devices", "opened", "decided"),
        )
        for key in ("job", "category", "faulty_node")
    ),
    Index("incidents_by_outcome", "outcome", "id"),
)
journal = Table(
    "journal",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("text", AnyText, nullable=False),
    Column("incident", BigInteger),
    Column("job", AnyText, nullable=False),
    Column("node", AnyText, nullable=False),
    Index("journal_by_incident", "incident", "id"),
    Index("journal_by_job", "job", "id"),
    Index("journal_by_node", "node", "id"),
    Index("journal_by_time", "at"),
    Index("journal_by_kind", "kind", "id"),
)
pending_writes = Table(
    "owed_writes",
    metadata,
    Column("key", AnyText, primary_key=True),
    Column("due", Double, nullable=False),
    Column("write", Text, nullable=False),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("devices", Integer, nullable=False, default=0),
    Column("withheld", Boolean, nullable=False, default=False),
    Column("needs_person", Boolean, nullable=False, default=False),
    Column("health", Text, nullable=False),
    Column("view", Text, nullable=False),
    Index("nodes_by_health", "health", "name"),
    Index("nodes_in_brief", "name", "health", "withheld", "needs_person", "devices"),
)
pods = Table(
    "pods",
    metadata,
    Column("uid", AnyText, primary_key=True),
    Column("job", AnyText, nullable=False),
    Column("node", AnyText, nullable=False),
    Column("rank", Integer, nullable=False, default=0),
    Column("pod", Text, nullable=False),
    Index("pods_by_job", "job", "rank", "uid"),
    Index("pods_by_node", "node"),
)
faults = Table(
    "faults",
    metadata,
    Column("id", Text, primary_key=True),
    Column("node", AnyText, nullable=False),
    Column("code", AnyText, nullable=False),
    Column("level", Text, nullable=False),
    Column("opened", Double, nullable=False),
    Column("closed", Double),
    Column("span", Text, nullable=False),
    Index("faults_by_node", "node", "opened"),
    Index("faults_by_time", "opened", "id", "level"),
    Index("faults_by_end", "closed"),
    Index("faults_by_code", "code", "opened"),
)
problems = Table(
    "problems",
    metadata,
    Column("subject", AnyText, primary_key=True),
    Column("cause", AnyText, nullable=False),
    Column("since", Double, nullable=False),
)

# What the webhook has been told. The row of the newest incident stays, to mark the place.
announcements = Table(
    "announcements",
    metadata,
    Column("incident", Id, primary_key=True, autoincrement=False),
    Column("needs_person", Boolean, nullable=False),
    Column("ended", Boolean, nullable=False),
)
