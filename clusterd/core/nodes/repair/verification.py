"""Judges whether a repaired node is known to be well. Silence proves nothing."""

from collections.abc import Sequence

from clusterd.core.context import Context
from clusterd.core.model.faults import AGENT, OPERATOR, Finding, Level, Suppression
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.repairs import Repair, Step
from clusterd.core.model.state import Node
from clusterd.core.tenancy import SHORTFALL


def _counts(node: Node, finding: Finding, repair: Repair) -> bool:
    """Sub-health that is older than the repair is not what it was for."""
    fault = finding.fault
    if finding.source == OPERATOR or finding.suppression is Suppression.OVERRIDE:
        return False
    # A device plugin that was stopped for the reset may be kept off the node by our own taint.
    is_stopped = repair.step is Step.RESET and not (node.facts and node.facts.offers_devices)
    if fault.code == SHORTFALL and is_stopped:
        return False
    is_new = finding.received > repair.began or fault.code == SHORTFALL
    return fault.level.withholds or (fault.level is Level.SUB_HEALTH and is_new)


def doubt(cx: Context, node: Node, repair: Repair, findings: Sequence[Finding]) -> str:
    """Returns why the node cannot be called well, or nothing."""
    inventory, report = node.record.inventory, node.reports.get(AGENT)
    if not (node.facts and node.facts.ready):
        return "the node is not ready"
    if node.agent is not AgentState.REPORTING or not (report and inventory and inventory.reported):
        return "its agent has not reported"
    for finding in findings:
        if _counts(node, finding, repair):
            return cx.describe(node, finding.fault)
    if inventory.missing:
        return f"{len(inventory.missing)} of its devices and ports are not back"
    for probe, error in report.probe_errors:
        return f"probe {probe} cannot look: {error}"
    return ""
