"""Cleans the free texts that callers and the platform put in events, whichever way they came."""

from typing import Any, TypeVar

from msgspec.structs import replace

from clusterd.bounds import clean_name, clean_text
from clusterd.core.model import events

E = TypeVar("E", bound=events.Event)


def _free_texts(value: Any) -> dict[str, object]:
    return {name: _clean(getattr(value, name)) for name in value.free_texts}


def _clean(field: str | tuple[Any, ...]) -> object:
    if isinstance(field, str):
        return clean_text(field)
    return tuple(replace(item, **_free_texts(item)) for item in field)


def cleaned(event: E) -> E:
    fields = _free_texts(event)
    if isinstance(event, events.ProblemSeen):
        fields["subject"] = clean_name(event.subject)
    if isinstance(event, events.Request):
        fields["origin"] = clean_text(event.origin)
    return replace(event, **fields) if fields else event
