"""A job's record keeps each driver's state apart, and a node's has a phase.

Summaries also count what is only watched, planned work and spares.
"""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

OF_THE_CLIENT = (
    "client",
    "leader",
    "flow",
    "faults",
    "seen_hardware",
    "mailbox",
    "signal_ids",
    "released_nodes",
    "released_at",
    "hot_switch_off",
    "maintenance",
)
OF_THE_LEADER = ("whole_at", "was_whole", "unheard_at", "restarted_in_place")


def _taken(record: dict, names: tuple[str, ...]) -> dict:
    return {name: record.pop(name) for name in names if name in record}


def upgrade_job(record: dict) -> None:
    client, drivers = _taken(record, OF_THE_CLIENT), {}
    client["leader_state"] = _taken(record, OF_THE_LEADER)
    if record.pop("initialised", False):
        drivers["mindcluster"] = client
    if "gang" in record:
        drivers["launcher"] = record.pop("gang")
    if record.pop("lost_unreported", False):
        record["unverified"] = "it lost a pod and its client never reported that"
    record["drivers"] = drivers


def upgrade_node(node: dict) -> None:
    if (old := node.pop("quarantine", None)) is None:
        return
    flapping, deadline = old.pop("flapping", False), old.pop("probation_ends", None)
    phase = "needs-operator" if flapping else "isolated" if deadline is None else "probation"
    node["lifecycle"] = old | {"phase": phase, "deadline": deadline}


def _rewrite(table_name: str, key_name: str, column_name: str, change, mark: str) -> None:
    """Only rows that contain `mark`. One that is damaged is left for the server to name."""
    table, connection = (
        sa.table(table_name, sa.column(key_name), sa.column(column_name, sa.Text)),
        op.get_bind(),
    )
    key, column = table.c
    rows = []
    for name, text in connection.execute(sa.select(key, column).where(column.contains(mark))):
        try:
            change(value := json.loads(text))
        except (ValueError, TypeError, AttributeError):
            continue
        rows.append(
            {"row": name, "value": json.dumps(value, ensure_ascii=False, separators=(",", ":"))}
        )
    if rows:
        update = table.update().where(key == sa.bindparam("row"))
        connection.execute(update.values({column: sa.bindparam("value")}), rows)


def _fill(
    table_name: str, key_name: str, source_name: str, column_name: str, derive, *only
) -> None:
    """Sets a new text column from another."""
    table = sa.table(table_name, *map(sa.column, (key_name, source_name, column_name)))
    key, source, column = table.c
    rows = []
    for name, text in op.get_bind().execute(sa.select(key, source).where(*only)):
        try:
            rows.append({"row": name, "value": derive(text).replace("\0", "\ufffd")})
        except (ValueError, TypeError, AttributeError, KeyError):
            continue
    if rows:
        update = table.update().where(key == sa.bindparam("row"))
        op.get_bind().execute(update.values({column: sa.bindparam("value")}), rows)


def _sort_key(*names: str) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), "/".join(names).lower())


def _words(text: str) -> str:
    return "".join(text.lower().split()).encode(errors="replace")[:1500].decode(errors="ignore")


def _fill_columns() -> None:
    def of_job(view: dict) -> str:
        return _sort_key(view["spec"]["namespace"], view["spec"]["name"])

    def of_fault(span: dict) -> str:
        return _words(f"{span['fault']['code']}:{span['fault'].get('message', '')}")

    for *where, derive in (
        ("nodes", "name", "view", "sort_key", lambda view: _sort_key(view["name"])),
        ("nodes", "name", "view", "address", lambda view: view["facts"]["address"]),
        ("jobs", "id", "view", "sort_key", of_job),
        ("pods", "uid", "pod", "name", lambda pod: pod["name"]),
        ("incidents", "id", "incident", "namespace", lambda it: it["job_name"].partition("/")[0]),
        ("incidents", "id", "incident", "sort_key", lambda it: _sort_key(it["job_name"])),
        ("faults", "id", "span", "words", of_fault),
    ):
        _fill(*where, lambda text, derive=derive: derive(json.loads(text)))
    _fill("faults", "id", "node", "sort_key", _sort_key)
    _fill("journal", "id", "text", "words", _words, sa.column("kind") == "evidence")
    faults = sa.table("faults", sa.column("level"), sa.column("span"), sa.column("breakdown"))
    mild = ("NotHandleFault", "SubHealthFault", "RestartRequest", "RestartBusiness")
    lasting = faults.c.level.not_in(mild), ~faults.c.span.contains('"source":"operator"')
    op.execute(faults.update().where(*lasting).values(breakdown=sa.true()))


def _add_columns() -> None:
    for table, name, kind, default in (
        ("incidents", "would_replace", sa.Integer, sa.text("0")),
        ("nodes", "unenforced", sa.Boolean, sa.false()),
        ("nodes", "planned_work", sa.Boolean, sa.false()),
        ("nodes", "in_repair", sa.Boolean, sa.false()),
        ("announcements", "held", sa.Boolean, sa.false()),
        ("nodes", "spare", sa.Text, ""),
        ("nodes", "unseen", sa.Boolean, sa.false()),
        ("nodes", "sort_key", sa.Text, ""),
        ("nodes", "address", sa.Text, ""),
        ("jobs", "sort_key", sa.Text, ""),
        ("pods", "name", sa.Text, ""),
        ("incidents", "namespace", sa.Text, ""),
        ("incidents", "sort_key", sa.Text, ""),
        ("faults", "sort_key", sa.Text, ""),
        ("faults", "words", sa.Text, ""),
        ("faults", "breakdown", sa.Boolean, sa.false()),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))
    op.add_column("incidents", sa.Column("slowed", sa.Double))
    op.add_column("journal", sa.Column("words", sa.Text))


def _add_indexes() -> None:
    outage = "ended began devices opened decided outcome"
    brief = "health withheld needs_person devices unenforced planned_work address"
    for table, name, columns in (
        ("nodes", "nodes_in_brief", f"sort_key name {brief}"),
        ("incidents", "incidents_by_outcome", "outcome id action sort_key namespace"),
        ("incidents", "incidents_by_node", "node id namespace"),
        ("incidents", "incidents_by_outage", f"stopped_job {outage} namespace category"),
        *(
            ("incidents", f"incident_costs_by_{key}", f"{key} namespace stopped_job {outage}")
            for key in ("job", "category", "faulty_node")
        ),
        ("journal", "journal_by_node", "node id incident job"),
        ("faults", "faults_by_time", "opened id level code words"),
    ):
        op.drop_index(name, table)
        op.create_index(name, table, columns.split())
    for table, name, columns, only in (
        ("incidents", "incidents_not_acted_on", "would_replace ended job", None),
        ("nodes", "nodes_in_repair", "in_repair", None),
        ("nodes", "nodes_by_spare", "spare", None),
        ("nodes", "nodes_unseen", "unseen", None),
        ("runs", "runs_by_end", "ended", None),
        ("benchings", "benchings_by_cause", "cause ended began devices", None),
        ("faults", "faults_in_order_of_nodes", "sort_key opened id level code", None),
        (
            "faults",
            "breakdowns",
            "node opened closed breakdown",
            sa.column("breakdown") == sa.true(),
        ),
        ("journal", "journal_evidence", "incident job words", sa.column("words").is_not(None)),
    ):
        op.create_index(name, table, columns.split(), sqlite_where=only, postgresql_where=only)


def _add_spans(name: str, key: str, *texts: str) -> sa.Table:
    return op.create_table(
        name,
        sa.Column(key, sa.Text, primary_key=True),
        *(sa.Column(text, sa.Text, nullable=False) for text in texts),
        sa.Column("devices", sa.Integer, nullable=False),
        sa.Column("began", sa.Double, nullable=False),
        sa.Column("ended", sa.Double, primary_key=True),
        sqlite_with_rowid=False,
    )


def _add_tables() -> None:
    op.create_table(
        "starts",
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("settings", sa.Text, nullable=False),
    )
    _add_spans("benchings", "node", "cause")
    runs, rows = _add_spans("runs", "id", "namespace", "name"), []
    # A job that has ended holds no devices, but its incidents know how many it had.
    most = "(SELECT max(devices) FROM incidents WHERE job = jobs.id)"
    jobs = sa.text(f'SELECT id, namespace, name, finished, "view", {most} FROM jobs')
    for *names, finished, text, had in op.get_bind().execute(jobs):
        try:
            view = json.loads(text)
            devices = min(max(view.get("devices", 0), had or 0), 2**31 - 1)
            rows.append((*names, devices, float(view["started"]), finished or 1e18))
        except (ValueError, TypeError, AttributeError, KeyError):  # damaged, or never started
            continue
    op.bulk_insert(runs, [dict(zip(runs.c.keys(), row, strict=True)) for row in rows])


def upgrade() -> None:
    _add_columns()
    _add_tables()
    _fill_columns()
    _add_indexes()
    _rewrite("jobs", "id", "record", upgrade_job, "{")
    _rewrite("node_memories", "name", "memory", upgrade_node, '"quarantine"')
    _rewrite("nodes", "name", "view", upgrade_node, '"quarantine"')
