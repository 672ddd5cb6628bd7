"""Reads recorded faults: an InfiniteHBD trace, or the fault records of our own history."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.structs import replace

from clusterd.core.model.faults import OPERATOR, SERVER, Fault, Level, Part
from clusterd.core.model.incidents import FaultSpan
from clusterd.times import DAY

T = TypeVar("T")

MAX_BYTES = 64 * 2**20
MAX_FAULTS = 100_000
_LATEST = 1e11


class TraceError(Exception):
    """The message says what is wrong, and where."""


@dataclass
class Outage:
    """The time for which a node had faults that need more than a restart."""

    node: str
    fault: Fault  # the first
    began: float
    ended: float

    @property
    def seconds(self) -> float:
        return self.ended - self.began


@dataclass(frozen=True)
class Trace:
    spans: list[FaultSpan]
    assumptions: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.spans:
            raise TraceError("it holds no fault")
        if len(self.spans) > MAX_FAULTS:
            raise TraceError(f"it holds more than {MAX_FAULTS:,} faults")
        for span in self.spans:
            if not 0 <= span.opened <= (_LATEST if span.closed is None else span.closed) <= _LATEST:
                raise TraceError(f"the times of a fault of {span.node} are out of order or range")

    @property
    def nodes(self) -> list[str]:
        return sorted({span.node for span in self.spans})

    def steps(self) -> list[tuple[float, bool, int]]:
        """(time, whether it starts, index of the span). At one time, earlier faults end first."""
        steps = []
        for index, span in enumerate(self.spans):
            steps.append((span.opened, span.opened, index, False))
            if span.closed is not None:
                steps.append((span.closed, span.opened, index, True))
        return [(at, not ends, index) for at, _, index, ends in sorted(steps)]

    def outages(self) -> list[Outage]:
        """Oldest first. One that has no end lasts until the last event."""
        steps, outages = self.steps(), list[Outage]()
        latest: dict[str, Outage] = {}
        for span in (self.spans[index] for _, starts, index in steps if starts):
            if span.fault.level.is_transient or not span.fault.level.withholds:
                continue
            ended = steps[-1][0] if span.closed is None else span.closed
            if (last := latest.get(span.node)) and span.opened < last.ended:
                last.ended = max(last.ended, ended)
            else:
                latest[span.node] = Outage(span.node, span.fault, span.opened, ended)
                outages.append(latest[span.node])
        return outages


class _Event(msgspec.Struct):
    node_id: str | int
    event_time: Annotated[float, msgspec.Meta(ge=0, le=100_000)]
    event_type: str
    fault_type: dict[str, str | int | None] | str | None = None

    @property
    def code(self) -> str:
        if isinstance(self.fault_type, dict):
            parts = {name.lower(): part for name, part in self.fault_type.items()}
            return " / ".join(str(parts.get(name) or "") for name in ("level", "class", "desc"))
        return self.fault_type or "fault"


def _convert(value: Any, kind: type[T], place: str) -> T:
    if isinstance(value, dict):
        value = {name.strip().lower(): part for name, part in value.items()}
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise TraceError(f"{place}: {error}") from None


def _from_events(items: list[Any]) -> Trace:
    events = []
    for number, item in enumerate(items, 1):
        event = _convert(item, _Event, f"event {number}")
        event.event_type = event.event_type.strip().lower()
        if event.event_type not in ("fault_start", "fault_end"):
            raise TraceError(f"event {number}: event_type must be fault_start or fault_end")
        events.append(event)
    spans: list[FaultSpan] = []
    still_open: dict[tuple[str, str], deque[int]] = defaultdict(deque)
    unmatched: dict[tuple[str, str, float], int] = defaultdict(int)  # ends, so far without a start
    for event in sorted(events, key=lambda event: event.event_time):
        node, at = str(event.node_id).strip(), event.event_time * DAY
        waiting = still_open[node, event.code]
        if event.event_type == "fault_start":
            span = FaultSpan(node, "trace", Fault(event.code, Level.SEPARATE_NODE, Part.HOST), at)
            if unmatched[node, event.code, at]:  # it lasted no time, and its end is listed first
                unmatched[node, event.code, at] -= 1
                span = replace(span, closed=at)
            else:
                waiting.append(len(spans))
            spans.append(span)
        elif waiting:
            index = waiting.popleft()
            spans[index] = replace(spans[index], closed=at)
        else:
            unmatched[node, event.code, at] += 1
    notes = ["The trace has no levels: each fault takes its whole node out until it ends."]
    if orphans := sum(unmatched.values()):
        notes.append(f"{orphans} ends of faults have no start, and are ignored.")
    return Trace(spans, notes)


def from_spans(spans: Iterable[FaultSpan]) -> Trace:
    """Keeps reported faults only. The replay makes its own holds and isolations."""
    observed = [
        span
        for span in spans
        if span.source != OPERATOR
        and (span.source != SERVER or span.fault.level is Level.SEPARATE_NODE)
    ]
    note = "Faults keep their recorded levels. What operators and jobs did is not replayed."
    return Trace(observed, [note])


def _items(text: str) -> list[Any]:
    """Yields the items of one JSON value, or of several in a row, as in JSON lines."""
    items, decoder, position = [], json.JSONDecoder(), 0
    while position < len(text):
        if text[position].isspace():
            position += 1
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise TraceError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise TraceError("not valid JSON: a number is too long, or it nests too deep") from None
        if isinstance(value, dict) and value.get("more") is True:
            raise TraceError("it is only the newest part of a history; raise history's --limit")
        value = value.get("items", value) if isinstance(value, dict) else value
        items += value if isinstance(value, list) else [value]
    return items


def parse(data: bytes) -> Trace:
    if len(data) > MAX_BYTES:
        raise TraceError(f"it is larger than {MAX_BYTES // 2**20} MiB")
    items = _items(data.decode(json.detect_encoding(data), errors="replace"))
    if not all(isinstance(item, dict) and "type" in item and "data" in item for item in items):
        return _from_events(items)
    return from_spans(
        _convert(item["data"], FaultSpan, f"record {number}")
        for number, item in enumerate(items, 1)
        if item["type"] == "fault"
    )
