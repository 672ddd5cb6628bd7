"""Finds what the webhook has not yet been told, by comparing incidents with what it was told.

No message is queued, so a crash after an incident's commit cannot lose one.
"""

from enum import StrEnum
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Engine, false, func, select

from clusterd.core.model.incidents import TOGETHER, Incident
from clusterd.store import tables
from clusterd.store.database import translated_errors
from clusterd.store.reading import has_rows, reading

_told, _incidents = tables.announcements, tables.incidents
_BATCH = 50
LONGEST_HOLD = 60


class News(StrEnum):
    OPENED = "opened"
    NEEDS_PERSON = "needs-person"
    ENDED = "ended"


class Due(NamedTuple):
    incident: Incident
    news: list[News]
    needs_person: bool
    held: bool = False  # it is not yet to be told


def begin(database: Engine, since: float) -> None:
    """Starts a new webhook at `since`. Of earlier incidents, it follows only the open ones."""
    c = _incidents.c
    with reading(database) as connection:
        if has_rows(connection, _told):
            return
        newest = connection.scalar(select(func.max(c.id)).where(c.opened < since)) or 0
        known = set(connection.scalars(select(c.id).where(c.closed.is_(None), c.id <= newest)))
    rows = [
        {"incident": number, "needs_person": False, "ended": number not in known, "held": False}
        for number in known | {newest}
    ]
    # A second transaction: in SQLite, a write after a read fails if another wrote between them.
    with translated_errors(database.url), database.begin() as connection:
        connection.execute(_told.insert(), rows)


def _may_grow(incident: Incident, now: float) -> bool:
    """A node's incident waits for the other nodes with its fault, so that all are told as one."""
    end = min(max(incident.opened, incident.joined) + TOGETHER, incident.opened + LONGEST_HOLD)
    return not (incident.job or incident.closed) and incident.opened - TOGETHER < now < end


def due(connection: Connection, now: float) -> list[Due]:
    """Returns a batch of the incidents that have something to announce, oldest first."""
    c, told = _incidents.c, _told.c
    known = (
        select(c.incident, c.needs_person, told.needs_person, told.held)
        .join_from(_told, _incidents, told.incident == c.id)
        .order_by(told.incident)
    )
    changed = known.where(
        ~told.ended, ~told.held, c.closed.is_not(None) | (c.needs_person != told.needs_person)
    )
    newest = select(func.max(told.incident)).scalar_subquery()
    new = select(c.incident, c.needs_person, false(), ~false()).where(c.id > newest).order_by(c.id)
    found = []
    for query in (changed, known.where(told.held), new):
        for text, needs_person, knows_need, is_new in connection.execute(query.limit(_BATCH)):
            incident = msgspec.json.decode(text, type=Incident)
            if is_new and _may_grow(incident, now):
                found += [Due(incident, [], False, held=True)] * (query is new)
                continue
            opened = is_new and not (incident.kind and needs_person)  # one message says both
            holds = (opened, needs_person and not knows_need, incident.closed is not None)
            news = [kind for kind, it_does in zip(News, holds, strict=True) if it_does]
            found.append(Due(incident, news, needs_person))
    return found


def holds_any(connection: Connection) -> bool:
    return has_rows(connection, _told, _told.c.held)


def record(
    database: Engine, incident: int, *, needs_person: bool, ended: bool, held: bool = False
) -> None:
    told, state = _told.c, {"needs_person": needs_person, "ended": ended, "held": held}
    with translated_errors(database.url), database.begin() as connection:
        if not connection.execute(_told.update().where(told.incident == incident), state).rowcount:
            connection.execute(_told.insert(), {"incident": incident, **state})
        newest = select(func.max(_told.alias().c.incident)).scalar_subquery()
        connection.execute(_told.delete().where(told.ended, told.incident < newest))
