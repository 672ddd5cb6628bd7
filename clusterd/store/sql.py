"""Commits the core's changes, and reads them back as a snapshot."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Column, Connection, Engine, func, select

from clusterd import drivers
from clusterd.core.model.incidents import Incident
from clusterd.core.model.nodes import NodeRecord, NodeView
from clusterd.core.model.pods import Pod
from clusterd.core.model.records import Changes, ClusterRecord, PendingWrite, Problem, Snapshot
from clusterd.core.model.views import JobView
from clusterd.store import refusals, rows, tables
from clusterd.store.database import translated_errors, watchdog
from clusterd.store.files import files_of
from clusterd.store.reading import DamagedRowError, has_rows
from clusterd.store.usage import Usage

log = logging.getLogger(__name__)

T = TypeVar("T")

# How long a commit may take, with more for a large one.
COMMIT_WAIT = 10
_ROWS_A_SECOND = 500


def _decoded(
    connection: Connection, column: Column[Any], kind: Any, *where: Any, drop: bool = False
) -> dict[Any, Any]:
    """Returns a column's values by key. With `drop`, a row that cannot be read is None."""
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


def _read(found: dict[Any, T | None]) -> list[T]:
    return [row for row in found.values() if row is not None]


def _unread(found: dict[str, Any]) -> dict[str, Any]:
    return {key: None for key, row in found.items() if row is None}


def _decisions(connection: Connection) -> Snapshot:
    jobs, incidents, pending = tables.jobs.c, tables.incidents.c, tables.pending_writes.c
    journal = tables.journal.c
    latest = select(journal.id, journal.at).order_by(journal.id.desc()).limit(1)
    last_entry, last_entry_at = connection.execute(latest).first() or (0, 0)
    writes = _decoded(connection, pending.write, rows.ANY_WRITE)
    cluster = _decoded(connection, tables.cluster.c.record, ClusterRecord)
    records = _decoded(connection, jobs.record, drivers.record_type(), jobs.record.is_not(None))
    still_open = _decoded(connection, incidents.incident, Incident, incidents.closed.is_(None))
    return Snapshot(
        cluster=cluster.get(1, ClusterRecord()),
        jobs=_read(records),
        node_records=_decoded(connection, tables.node_memories.c.memory, NodeRecord),
        open_incidents=_read(still_open),
        last_incident=max(
            connection.scalar(select(func.max(c))) or 0 for c in (incidents.id, journal.incident)
        ),
        last_entry=last_entry,
        last_entry_at=last_entry_at,
        pending_writes=[
            PendingWrite(writes[key], due)
            for key, due in connection.execute(select(pending.key, pending.due))
        ],
    )


class SqlStore:
    def __init__(
        self,
        database: Engine,
        fence: Callable[[Connection], None] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`fence` opens each commit, and raises StoreError if this server may not write."""
        self._database, self._fence, self._clock = database, fence, clock
        self._refused, self._files = set[str](), files_of(database)
        self._usage: Usage | None = None

    def is_new(self) -> bool:
        main_tables = tables.nodes, tables.jobs, tables.journal
        with translated_errors(self._database.url), self._database.connect() as connection:
            return not any(has_rows(connection, table) for table in main_tables)

    def commit(self, changes: Changes) -> None:
        """Stores the changes. A row that is refused is set aside, and shown as a problem."""
        parts = [part for part in rows.by_table(changes) if part[1]]
        try:
            self._commit(changes, parts, sifting=False)
        except Exception as error:
            if not refusals.is_refusal(error):
                raise
            self._commit(changes, parts, sifting=True)

    def _commit(self, changes: Changes, parts: list[rows.Part], sifting: bool) -> None:
        refused: refusals.Causes = {}
        usage, self._usage = self._usage, None  # it is read anew if this commit fails
        with self._transaction(sum(len(values) for _, values, _ in parts)) as connection:
            for part in parts:
                if sifting:
                    refused |= refusals.write_around(connection, part)
                else:
                    rows.write(connection, part)
            usage = usage or Usage(connection)
            self._note(connection, usage, changes, sifting)
            if not parts and connection.dialect.name == "sqlite":  # on Postgres the fence writes
                connection.exec_driver_sql("PRAGMA user_version = 0")
            shown = refusals.show(connection, self._refused, parts, refused)
        self._refused, self._usage = shown, usage

    def _note(self, connection: Connection, usage: Usage, changes: Changes, sifting: bool) -> None:
        now = self._clock()
        kinds: list[Any] = [(usage.note_jobs, changes.jobs), (usage.note_nodes, changes.nodes)]
        for note, values in kinds:
            if not sifting:
                note(connection, values, now)
            for key, value in values.items() if sifting else ():
                try:
                    with connection.begin_nested():
                        note(connection, {key: value}, now)
                except Exception as error:
                    if not refusals.is_refusal(error):  # else its own row shows the problem
                        raise

    @contextmanager
    def _transaction(self, size: int) -> Iterator[Connection]:
        with (
            translated_errors(self._database.url),
            self._files.kept() if self._files else nullcontext(),
            self._database.connect() as connection,
            watchdog(connection, COMMIT_WAIT + size / _ROWS_A_SECOND),
            connection.begin(),
        ):
            if self._fence:
                self._fence(connection)
            yield connection

    def load(self) -> Snapshot:
        with translated_errors(self._database.url), self._database.connect() as connection:
            snapshot = _decisions(connection)
            jobs = tables.jobs.c
            views = _decoded(connection, jobs.view, JobView, jobs.record.is_not(None), drop=True)
            nodes = _decoded(connection, tables.nodes.c.view, NodeView, drop=True)
            pods = _decoded(connection, tables.pods.c.pod, Pod, drop=True)
            problems = [Problem(*row) for row in connection.execute(tables.problems.select())]
            self._usage = Usage(connection)
        snapshot.job_views, snapshot.problems = _read(views), problems
        snapshot.nodes, snapshot.pods = _read(nodes), _read(pods)
        repairs = refusals.mend(snapshot)
        repairs.nodes, repairs.pods = _unread(nodes), _unread(pods)
        if repairs != Changes():
            self.commit(repairs)
        return snapshot
