"""Derives what the status view shows from a record. SQL filters by the same values."""

import re
from typing import NamedTuple

from clusterd.core.model.faults import NODE_STATUS, OPERATOR, Fault, Level, Part
from clusterd.core.model.incidents import Action, Evidence, FaultSpan, Incident, Outcome
from clusterd.core.model.nodes import AgentState, NodeView

# A fault that is older was there before the job stopped, or its reporter's clock is wrong.
MAX_DETECTION = 300
PLANNED = "planned work"
STOPPED = "stopped by the platform"
LAUNCHER_LOST = "launcher or its node lost"
# The diagnoses that blame the node on which the log was written.
CAUSES_IN_A_NODE = ("device_hardware", "device_fabric")
_OF_FAULT = re.compile(rf"({'|'.join(Part)}) fault (.+)", re.DOTALL)


class Outage(NamedTuple):
    """When an outage began, was detected, was decided and ended. None means not yet."""

    began: float
    opened: float
    decided: float | None
    ended: float | None


def outage(incident: Incident) -> Outage:
    ended = incident.resumed + incident.redo_seconds if incident.resumed else incident.closed
    # It trained on while the fault was detected and decided on.
    if stopped := incident.training_stopped_at:
        return Outage(stopped, stopped, stopped, ended)
    opened = incident.opened
    began = min(max(incident.began or opened, opened - MAX_DETECTION), opened)
    moments = [moment for moment in (incident.decided, ended) if moment is not None]
    return Outage(began, opened, min(moments, default=None), ended)


def stopped_job(incident: Incident) -> bool:
    # A job trains on while a stand-in starts, so a switch costs nothing until the job pauses.
    unpaused = incident.action is Action.HOT_SWITCH and not incident.training_stopped_at
    trains_on = unpaused and incident.outcome in (Outcome.OPEN, Outcome.CANCELLED)
    trains_on |= incident.slowed is not None
    return bool(incident.job) and incident.outcome is not Outcome.CLEARED and not trains_on


def hardware_evidence(incident: Incident) -> Evidence | None:
    return next((piece for piece in incident.evidence if piece.fault), None)


def faulty_node(incident: Incident) -> str:
    """Returns the node that the incident is charged to, if any."""
    if evidence := hardware_evidence(incident):
        return evidence.node
    if incident.slowed is not None:
        return incident.node
    return next((one.node for one in incident.diagnoses if one.cause in CAUSES_IN_A_NODE), "")


def fault_category(fault: Fault) -> str:
    if not fault.code and fault.message:  # the server's own finding, or an operator's
        is_lost = fault.level is Level.SEPARATE_NODE and fault.part is Part.NODE
        return "node lost" if is_lost else "taken out of service"
    return f"{fault.part} fault {fault.code}".strip()


def fault_of(category: str) -> Fault | None:
    """Undoes `fault_category`, as far as the fault's part and code go."""
    parts = _OF_FAULT.fullmatch(category)
    return parts and Fault(parts[2], Level.SEPARATE, Part(parts[1]))


def category(incident: Incident) -> str:
    """Returns the cause, without the names that are particular to one incident."""
    if incident.slowed is not None:
        return incident.rule.replace("-", " ")
    if (evidence := hardware_evidence(incident)) and (fault := evidence.fault):
        return fault_category(fault)
    if incident.evidence and incident.evidence[0].planned:
        return PLANNED
    if incident.evidence and incident.evidence[0].text.endswith(" was told to stop"):
        return STOPPED
    if incident.diagnoses:
        return incident.diagnoses[0].cause
    is_lost = incident.evidence and incident.evidence[0].text.endswith(" was lost")
    return LAUNCHER_LOST if is_lost else "process or pod failure"


def is_breakdown(span: FaultSpan) -> bool:
    """Returns whether the fault needs more than a restart, and is no operator's order."""
    level = span.fault.level
    return level.withholds and not level.is_transient and span.source != OPERATOR


def withheld(node: NodeView) -> bool:
    """Returns whether new pods are kept off the node or some of its devices, or would be."""
    return not node.takes_pods or bool(node.withheld_devices or node.unenforced)


def needs_person(node: NodeView) -> str:
    return "" if node.acknowledged_by else node.need


def is_unseen(node: NodeView) -> bool:
    """Returns whether a fault on a node that takes work would go unnoticed."""
    is_out = node.planned_work or node.lifecycle.phase.is_in_repair
    if is_out or any(hold.device is None for hold in node.holds):
        return False
    if node.facts and not node.facts.ready:
        return False
    if node.agent is AgentState.SILENT or any(one.probe_errors for one in node.reports.values()):
        return True
    return bool(node.facts and node.facts.offers_devices) and node.reports.keys() <= {NODE_STATUS}
