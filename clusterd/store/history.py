"""Converts jobs, incidents, journal entries and faults to the one record type of the archives."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

import msgspec
from sqlalchemy import Column, ColumnElement, Row, select

from clusterd.codes.wording import wording
from clusterd.core.model.incidents import FaultSpan, Incident
from clusterd.core.model.views import JobView
from clusterd.core.prose import describe
from clusterd.store import tables
from clusterd.store.queries import ENTRY_COLUMNS, entry_of
from clusterd.store.reading import Listing


class Kind(StrEnum):
    JOB = "job"
    INCIDENT = "incident"
    ENTRY = "entry"
    FAULT = "fault"


class Record(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    type: Kind
    id: int | str
    at: float
    job: str = ""
    job_name: str = ""  # with its namespace
    node: str = ""
    incident: int | None = None
    text: str
    data: msgspec.Raw  # the whole record, as the database held it

    @property
    def key(self) -> tuple[float, str, str]:
        """Sorts by time. The time also tells apart the ids of a database that was replaced."""
        return self.at, self.type, str(self.id).zfill(20)


def _job(row: Row[Any]) -> Record:
    view = msgspec.json.decode(row.view, type=JobView)
    return Record(
        type=Kind.JOB,
        id=row.id,
        at=view.finished or view.created,
        job=row.id,
        job_name=f"{row.namespace}/{row.name}",
        text=f"{view.status}: {view.reason}" if view.reason else view.status.value,
        data=msgspec.Raw(row.view),
    )


def _incident(row: Row[Any]) -> Record:
    incident = msgspec.json.decode(row.incident, type=Incident)
    return Record(
        type=Kind.INCIDENT,
        id=incident.id,
        at=incident.opened,
        job=incident.job,
        job_name=incident.job_name,
        node=incident.node,
        incident=incident.id,
        text=f"{incident.outcome}: {incident.cause}",
        data=msgspec.Raw(row.incident),
    )


def _entry(row: Row[Any]) -> Record:
    entry = entry_of(row)
    return Record(
        type=Kind.ENTRY,
        id=entry.id,
        at=entry.at,
        job=entry.job,
        job_name=row.job_name or "",
        node=entry.node,
        incident=entry.incident,
        text=entry.text,
        data=msgspec.Raw(msgspec.json.encode(entry)),
    )


def _fault(row: Row[Any]) -> Record:
    span = msgspec.json.decode(row.span, type=FaultSpan)
    return Record(
        type=Kind.FAULT,
        id=row.id,
        at=span.opened,
        node=span.node,
        text=describe(span.node, span.fault, wording(span.fault)),
        data=msgspec.Raw(row.span),
    )


_jobs, _lines = tables.jobs.c, tables.journal.c
_NAME = select(_jobs.namespace + "/" + _jobs.name).where(_jobs.id == _lines.job).label("job_name")
_ROWS: dict[Kind, tuple[list[Any], Callable[[Row[Any]], Record]]] = {
    Kind.JOB: ([_jobs.id, _jobs.namespace, _jobs.name, _jobs.view], _job),
    Kind.INCIDENT: ([tables.incidents.c.incident], _incident),
    Kind.ENTRY: ([*ENTRY_COLUMNS, _NAME], _entry),
    Kind.FAULT: ([tables.faults.c.id, tables.faults.c.span], _fault),
}


def stored(
    kind: Kind, order: Sequence[Column[Any]], *where: ColumnElement[bool], descending: bool = False
) -> Listing[Record]:
    columns, decode = _ROWS[kind]
    return Listing(columns, order, decode, where, descending)
