"""Keeps when a server began to lead, and how its version and settings differed from the last."""

import hashlib
from collections.abc import Iterator, Mapping

import msgspec
from sqlalchemy import Engine, select

from clusterd.store.database import translated_errors
from clusterd.store.reading import reading
from clusterd.store.tables import starts

_DIGEST = "#"


def digest(text: str) -> str:
    """Stands for a value that no viewer should read, as a command may hold a password."""
    return _DIGEST + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name, value in new.items():
        if (was := old.get(name, value)) != value:
            is_hidden = was.startswith(_DIGEST) or value.startswith(_DIGEST)
            yield f"another {name}" if is_hidden else f"{name} {value} (was {was})"


def note(database: Engine, now: float, settings: Mapping[str, str], keep_for: float) -> None:
    # Apart, since SQLite lets no transaction write that has read before another's commit.
    with reading(database) as connection:
        last = connection.scalar(select(starts.c.settings).order_by(starts.c.at.desc()).limit(1))
    changed = ", ".join(_differences(msgspec.json.decode(last or "{}"), settings))
    text = "the server started" + (f" with {changed}" if changed else "")
    with translated_errors(database.url), database.begin() as connection:
        connection.execute(starts.delete().where(starts.c.at < now - keep_for))
        row = {"at": now, "text": text, "settings": msgspec.json.encode(settings).decode()}
        connection.execute(starts.insert(), row)
