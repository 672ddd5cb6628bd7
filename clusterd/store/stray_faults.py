"""Closes the fault spans that a crash left open, although their node no longer has the fault."""

import msgspec
from sqlalchemy import Engine

from clusterd.core.model.incidents import FaultSpan
from clusterd.store import queries, tables
from clusterd.store.database import translated_errors
from clusterd.store.history import Kind, stored
from clusterd.store.reading import reading

_BATCH = 50


def close_strays(database: Engine, now: float) -> int:
    """It is safe beside a running core, which stores a node no later than its spans."""
    c, count = tables.faults.c, 0
    listing = stored(Kind.FAULT, [c.opened, c.id], c.closed.is_(None))
    for page in listing.pages(lambda: reading(database), _BATCH):
        strays = {}
        with reading(database) as connection:
            for record in page:
                span = msgspec.json.decode(record.data, type=FaultSpan)
                node = queries.nodes(name=span.node).first(connection)
                known = {(f.source, f.fault.key, f.received) for f in node.faults} if node else ()
                if (span.source, span.fault.key, span.opened) not in known:
                    strays[record.id] = msgspec.structs.replace(span, closed=max(now, span.opened))
        for key, span in strays.items():
            ended = {"closed": span.closed, "span": msgspec.json.encode(span).decode()}
            with translated_errors(database.url), database.begin() as connection:
                closing = tables.faults.update().where(c.id == key, c.closed.is_(None))
                count += connection.execute(closing, ended).rowcount
    return count
