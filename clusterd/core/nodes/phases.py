"""The transitions between a node's phases. `lifecycle.py` decides when each is due."""

from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.nodes import Lifecycle, NodePhase
from clusterd.core.model.state import Node
from clusterd.core.safety import limits


class Trigger(Enum):
    FAULT = auto()  # for a node in service, only if the limits on harm allow
    TOO_MANY_RELAPSES = auto()
    HEALED = auto()
    CLEARED = auto()  # it has healed, and no probation is due
    DEADLINE = auto()
    ROOM_NEEDED = auto()  # a broken node waits, and the cap is reached
    RELEASED = auto()  # by an operator
    GONE = auto()


NEXT: dict[tuple[NodePhase, Trigger], NodePhase] = {
    (NodePhase.IN_SERVICE, Trigger.FAULT): NodePhase.ISOLATED,
    (NodePhase.IN_SERVICE, Trigger.TOO_MANY_RELAPSES): NodePhase.NEEDS_OPERATOR,
    (NodePhase.ISOLATED, Trigger.HEALED): NodePhase.PROBATION,
    (NodePhase.ISOLATED, Trigger.CLEARED): NodePhase.IN_SERVICE,
    (NodePhase.PROBATION, Trigger.FAULT): NodePhase.ISOLATED,
    (NodePhase.PROBATION, Trigger.TOO_MANY_RELAPSES): NodePhase.NEEDS_OPERATOR,
    (NodePhase.PROBATION, Trigger.DEADLINE): NodePhase.IN_SERVICE,
    (NodePhase.PROBATION, Trigger.ROOM_NEEDED): NodePhase.IN_SERVICE,
    **{(phase, Trigger.RELEASED): NodePhase.IN_SERVICE for phase in NodePhase},
    (NodePhase.ISOLATED, Trigger.GONE): NodePhase.IN_SERVICE,
    (NodePhase.PROBATION, Trigger.GONE): NodePhase.IN_SERVICE,
    (NodePhase.NEEDS_OPERATOR, Trigger.GONE): NodePhase.IN_SERVICE,
}


def fire(
    cx: Context, node: Node, trigger: Trigger, deadline: float | None = None, **fields: Any
) -> None:
    """Moves the node to its next phase. Nothing else may change a phase."""
    phase = NEXT[node.record.lifecycle.phase, trigger]
    if phase is NodePhase.IN_SERVICE:
        node.record.lifecycle = Lifecycle()
        cx.world.isolated.discard(node.name)
        limits.offer_room(cx)
    else:
        node.record.lifecycle = replace(
            node.record.lifecycle, phase=phase, deadline=deadline, **fields
        )
        cx.world.isolated.add(node.name)
