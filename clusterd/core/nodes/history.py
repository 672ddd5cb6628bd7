"""Records a node's faults in the history."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.health import presence
from clusterd.core.model.faults import OPERATOR, Finding
from clusterd.core.model.incidents import FaultSpan
from clusterd.core.model.nodes import NodeView


def spans(view: NodeView | None) -> dict[tuple[str, str, str, float], FaultSpan]:
    """Leaves out blips and planned work, which a replay would take for faults."""
    if view is None:
        return {}
    return {
        (view.name, f.source, f.fault.key, f.received): FaultSpan(
            view.name, f.source, f.fault, f.received
        )
        for f in view.faults
        if not (f.excused and presence.is_down(f))
    }


def _unrecorded(view: NodeView | None) -> list[Finding]:
    return [f for f in view.findings if f.excused or f.source == OPERATOR] if view else []


def record(cx: Context, name: str, before: NodeView | None, after: NodeView | None) -> None:
    old, new = spans(before), spans(after)
    if old != new or _unrecorded(before) != _unrecorded(after):
        cx.changes.evidence.add(name)
    for key, span in new.items():
        if old.get(key) != span:
            cx.put(cx.changes.spans, key, span)
    for key in old.keys() - new.keys():
        cx.put(cx.changes.spans, key, replace(old[key], closed=cx.now))
