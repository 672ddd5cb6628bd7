"""Shifts every stored time when the system clock is set, so that no wait changes its length."""

from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.values import Instant, Value
from clusterd.core.nodes.history import spans
from clusterd.core.prose import duration

LEAST_STEP = 1  # a smaller difference from the system clock is left alone


@cache
def _timed_fields(kind: Any) -> dict[str, Any]:
    """Returns the fields of a struct or dataclass that hold an `Instant` at any depth."""
    is_record = isinstance(kind, type) and (issubclass(kind, Struct) or is_dataclass(kind))
    hints = get_type_hints(kind, include_extras=True) if is_record else {}
    return {name: hint for name, hint in hints.items() if _holds_time(hint)}


def _holds_time(hint: Any) -> bool:
    return hint == Instant or bool(_timed_fields(hint)) or any(map(_holds_time, get_args(hint)))


def _shifted(value: Any, hint: Any, step: float, done: set[int]) -> Any:
    """Returns the value with its times moved. A mutable record is changed in place, once."""
    origin, inner = get_origin(hint), get_args(hint)
    if not value or id(value) in done:
        return value
    if hint == Instant:
        return value + step
    if origin in (Union, UnionType):
        return _shifted(value, inner[0], step, done)  # a record's own type outranks the hint
    if isinstance(value, dict):
        return {key: _shifted(item, inner[1], step, done) for key, item in value.items()}
    if isinstance(value, list | tuple):
        hints = inner[:1] * len(value) if origin is list or ... in inner else inner
        return type(value)(_shifted(*pair, step, done) for pair in zip(value, hints, strict=True))
    kind: Any = type(value)
    timed = _timed_fields(kind)
    fields = {name: _shifted(getattr(value, name), timed[name], step, done) for name in timed}
    if isinstance(value, Value):
        return replace(value, **fields)
    for name, field in fields.items():
        setattr(value, name, field)
    done.add(id(value))
    return value


def shift(cx: Context, step: float) -> None:
    """Moves all times by `step`, except those in the journal and of closed faults."""
    world = cx.world
    for node in world.nodes.values():
        # An open fault's row has its time in its key.
        cx.changes.spans |= dict.fromkeys(spans(node.view))
    _shifted(world, type(world), step, set())
    world.quiet_agents = None
    for node in world.nodes.values():
        cx.enqueue_node(node.name)
        if node.view and (node.view.findings or not node.view.lifecycle.in_service):
            cx.changes.spans |= spans(node.view)
            cx.changes.nodes[node.name] = node.view
            cx.changes.evidence.add(node.name)
    for job in world.jobs.values():
        cx.enqueue(job)
        for state in (*job.record.drivers.values(), *job.connections.values()):
            _shifted(state, type(state), step, set())
    for incident in list(world.incidents.values()):
        incident_log.save(cx, incident)
    cx.delayed_writes = sorted((due + step, key) for due, key in cx.delayed_writes)
    cx.changes.node_records |= world.absent
    cx.changes.pending_writes |= world.pending_writes
    cx.changes.cluster = world.cluster
    way = "forward" if step > 0 else "back"
    cx.log(EntryKind.OPERATOR, f"the server's clock was set {way} by {duration(abs(step))}")
