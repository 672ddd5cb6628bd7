"""Cleans the free texts that callers and the platform put in events, whichever way they came."""

from typing import TypeVar

from msgspec.structs import replace

from clusterd.bounds import clean_name, clean_text
from clusterd.core.model import events
from clusterd.drivers.mindcluster import messages

E = TypeVar("E", bound=events.Event)

_FIELDS: dict[type, tuple[str, ...]] = {
    events.ProblemSeen: ("cause",),
    events.Written: ("error",),
    messages.Register: ("role",),
    **dict.fromkeys(events.OperatorRequest.__subclasses__(), ("who", "why")),
}


def cleaned(event: E) -> E:
    fields: dict[str, object] = {
        name: clean_text(getattr(event, name)) for name in _FIELDS.get(type(event), ())
    }
    if isinstance(event, events.ProblemSeen):
        fields["subject"] = clean_name(event.subject)
    elif isinstance(event, messages.StressReport):
        fields["results"] = tuple(
            replace(one, operation=clean_text(one.operation), detail=clean_text(one.detail))
            for one in event.results
        )
    if isinstance(event, events.Request):
        fields["origin"] = clean_text(event.origin)
    return replace(event, **fields) if fields else event
