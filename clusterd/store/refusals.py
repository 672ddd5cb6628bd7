"""Sets aside a row that can never be stored, so that it does not hold up the commit."""

import logging
import sqlite3
import time

from msgspec.structs import asdict, replace
from sqlalchemy import Connection
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, SQLAlchemyError

from clusterd.bounds import clean_name, clean_text
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.records import Changes, Problem, Snapshot, StoredJob
from clusterd.core.model.views import JobStatus, JobView
from clusterd.engine.port import StoreError
from clusterd.store import rows, tables

log = logging.getLogger(__name__)

Causes = dict[str, str]  # by the problem's subject

MAX_SHOWN = 100
_PREFIX = "the database's row "
_PAST_A_LIMIT = "54"  # of Postgres, such as on the length of an index's key
# It is better to have none of these than an earlier one.
_NEVER_STALE = (tables.pending_writes, tables.pods)


def _subject(table: str, key: object) -> str:
    return f"{_PREFIX}{table}/{clean_name(str(key))}"


def is_refusal(error: BaseException) -> bool:
    """Returns whether the row is at fault, as opposed to the database being unavailable."""
    if isinstance(error, StoreError):
        return error.__cause__ is not None and is_refusal(error.__cause__)
    if isinstance(error, DBAPIError):
        state = getattr(error.orig, "sqlstate", None) or ""
        return isinstance(error, DataError | IntegrityError) or state.startswith(_PAST_A_LIMIT)
    return not isinstance(error, SQLAlchemyError | sqlite3.Error | OSError | MemoryError)


def write_around(connection: Connection, part: rows.Part) -> Causes:
    """Writes all that it can, and halves the rest until the rows at fault are found."""
    table, values, to_row = part
    try:
        with connection.begin_nested():
            rows.write(connection, part)
    except Exception as error:
        if not is_refusal(error):
            raise
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
    else:
        return {}
    items = list(values.items())
    if len(items) > 1:
        halves = dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])
        first, second = (write_around(connection, (table, half, to_row)) for half in halves)
        return first | second
    ((key, value),) = items
    if table in _NEVER_STALE and value is not None:
        write_around(connection, (table, {key: None}, to_row))
    return {_subject(table.name, key): clean_text(cause, 300)}


def show(
    connection: Connection, shown: set[str], parts: list[rows.Part], causes: Causes
) -> set[str]:
    """Shows each refused row as a problem until a later form is stored. Returns all now shown."""
    if not (shown or causes):
        return shown
    written = {_subject(table.name, key) for table, values, _ in parts for key in values}
    mended = (shown & written) - causes.keys()
    problems: dict[str, Problem | None] = dict.fromkeys(mended)
    subjects = shown - mended
    for subject, cause in causes.items():
        if subject not in subjects and len(subjects) < MAX_SHOWN:
            text = f"it cannot be stored, so a restart would lose it: {cause}"
            log.error("%s: %s", subject, text)
            problems[subject] = Problem(subject, text, time.time())
            subjects.add(subject)
    write_around(connection, (tables.problems, problems, asdict))
    return subjects


def mend(snapshot: Snapshot) -> Changes:
    """Makes jobs, nodes and incidents agree again, if rows were set aside before this start."""
    repairs = Changes()
    ours = [problem for problem in snapshot.problems if problem.subject.startswith(_PREFIX)]
    if not ours:
        return repairs
    snapshot.problems = [problem for problem in snapshot.problems if problem not in ours]
    repairs.problems = {problem.subject: None for problem in ours}
    unclaimed = {incident.id: incident for incident in snapshot.open_incidents}
    views = {view.spec.id: view for view in snapshot.job_views}
    for record in snapshot.jobs:
        number = record.trial.incident if record.trial else record.incident
        if number and unclaimed.pop(number, None) is None:
            record.incident, record.trial, job = None, None, record.spec.id
            view = views.get(job) or JobView(record.spec, JobStatus.PENDING, record.created)
            repairs.jobs[job] = StoredJob(view, record)
        for slowdown in record.slowdowns.values():
            unclaimed.pop(slowdown.incident or 0, None)
    of_nodes = set(unclaimed)  # several nodes may share one
    for name, memory in snapshot.node_records.items():
        if memory.incident in of_nodes:
            unclaimed.pop(memory.incident, None)
        elif memory.incident:
            memory.incident, repairs.node_records[name] = None, memory
    snapshot.open_incidents = [one for one in snapshot.open_incidents if one.id not in unclaimed]
    for one in unclaimed.values():
        ended, why = max(one.opened, snapshot.last_entry_at), "Its end could not be stored."
        repairs.incidents[one.id] = replace(
            one, outcome=Outcome.CANCELLED, closed=ended, reason=why
        )
    return repairs
