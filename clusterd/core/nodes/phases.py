"""The transitions between a node's phases. `lifecycle.py` decides when each is due."""

from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import Lifecycle, NodePhase
from clusterd.core.model.repairs import Repair, RepairOutcome, Step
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
    REPAIR_BEGUN = auto()
    CALLED_OFF = auto()  # before any step was taken
    DRAINED = auto()
    STEP_DONE = auto()  # by us, or by someone who has rebooted the node
    STEP_FAILED = auto()  # and a further one is possible
    REPAIR_FAILED = auto()
    VERIFIED = auto()


REMEMBERED_REPAIRS = 20
_IN_REPAIR = [phase for phase in NodePhase if phase.is_in_repair]
_OTHERS = [phase for phase in NodePhase if not phase.is_in_repair]

NEXT: dict[tuple[NodePhase, Trigger], NodePhase] = {
    (NodePhase.IN_SERVICE, Trigger.FAULT): NodePhase.ISOLATED,
    (NodePhase.IN_SERVICE, Trigger.TOO_MANY_RELAPSES): NodePhase.NEEDS_OPERATOR,
    (NodePhase.ISOLATED, Trigger.HEALED): NodePhase.PROBATION,
    (NodePhase.ISOLATED, Trigger.CLEARED): NodePhase.IN_SERVICE,
    (NodePhase.PROBATION, Trigger.FAULT): NodePhase.ISOLATED,
    (NodePhase.PROBATION, Trigger.TOO_MANY_RELAPSES): NodePhase.NEEDS_OPERATOR,
    (NodePhase.PROBATION, Trigger.DEADLINE): NodePhase.IN_SERVICE,
    (NodePhase.PROBATION, Trigger.ROOM_NEEDED): NodePhase.IN_SERVICE,
    **{(phase, Trigger.REPAIR_BEGUN): NodePhase.DRAINING for phase in _OTHERS},
    (NodePhase.DRAINING, Trigger.CALLED_OFF): NodePhase.ISOLATED,
    (NodePhase.DRAINING, Trigger.DRAINED): NodePhase.REPAIRING,
    (NodePhase.DRAINING, Trigger.STEP_DONE): NodePhase.VERIFYING,
    (NodePhase.ISOLATED, Trigger.STEP_DONE): NodePhase.VERIFYING,
    (NodePhase.REPAIRING, Trigger.STEP_DONE): NodePhase.VERIFYING,
    (NodePhase.VERIFYING, Trigger.VERIFIED): NodePhase.IN_SERVICE,
    **{(phase, Trigger.STEP_FAILED): NodePhase.DRAINING for phase in _IN_REPAIR},
    **{(phase, Trigger.REPAIR_FAILED): NodePhase.NEEDS_OPERATOR for phase in _IN_REPAIR},
    # A reboot that has been ordered could still hit the next pod.
    **{
        (phase, Trigger.RELEASED): NodePhase.IN_SERVICE
        for phase in NodePhase
        if phase is not NodePhase.REPAIRING
    },
    **{
        (phase, Trigger.GONE): NodePhase.IN_SERVICE
        for phase in NodePhase
        if phase is not NodePhase.IN_SERVICE
    },
}


def index(cx: Context, node: Node) -> None:
    """Enters the node among those that count against the caps, or takes it out."""
    world, lifecycle, repair = cx.world, node.record.lifecycle, node.record.repair
    counts = not (lifecycle.in_service or lifecycle.planned)
    (world.isolated.add if counts else world.isolated.discard)(node.name)
    if repair and (repair.request or repair.step is not Step.CHECK):
        world.repairing[node.name] = repair.slot
    else:
        world.repairing.pop(node.name, None)


def note(cx: Context, node: Node, text: str, kind: EntryKind = EntryKind.NODE) -> None:
    """Adds a line to the journal, and to the timeline of the node's incident."""
    cx.log(kind, text, node=node.name, incident=node.record.incident)


def _close_repair(cx: Context, node: Node, repair: Repair) -> None:
    is_open = repair.outcome is RepairOutcome.OPEN
    outcome = RepairOutcome.CALLED_OFF if is_open else repair.outcome
    ended = replace(repair, outcome=outcome, ended=cx.now, order=None, answer=None, progress="")
    node.record.repair = None
    node.record.repairs = (*node.record.repairs, ended)[-REMEMBERED_REPAIRS:]
    limits.offer_repair(cx)


def fire(
    cx: Context, node: Node, trigger: Trigger, deadline: float | None = None, **fields: Any
) -> None:
    """Moves the node to its next phase. Nothing else may change a phase."""
    record = node.record
    phase = NEXT[record.lifecycle.phase, trigger]
    if record.repair and not phase.is_in_repair:
        _close_repair(cx, node, record.repair)
    if phase is NodePhase.IN_SERVICE:
        record.lifecycle = Lifecycle()
    else:
        fields = {"stays_because": "", **fields}
        record.lifecycle = replace(record.lifecycle, phase=phase, deadline=deadline, **fields)
    index(cx, node)
    if phase is NodePhase.IN_SERVICE:
        limits.offer_room(cx)
