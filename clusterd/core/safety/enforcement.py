"""Tells whether anything keeps pods off a broken node, so that we claim no more than is done."""

from clusterd.core.context import Context
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.state import Node
from clusterd.core.safety import limits


def closed_because(cx: Context, node: Node) -> str:
    """Returns why the platform must keep new pods off the whole node, or nothing."""
    acts = limits.acts_on(cx, node)
    for hold in node.record.holds:
        if hold.device is None or (acts and not cx.config.platform.withholds_devices):
            return ": ".join(filter(None, (f"held by {hold.order.who}", hold.order.why)))
    return node.record.lifecycle.reason if acts or node.record.repair else ""


def why_unenforced(cx: Context, node: Node) -> str:
    """Returns why new pods would still get what is isolated on the node, or nothing."""
    if not cx.config.platform.runs_pods:
        return "this server has no platform"
    if node.facts is None or closed_because(cx, node):
        return ""
    # Such a report is published again with our findings, for a scheduler's plugin to act on.
    is_published = any(report.original for report in node.reports.values())
    if is_published or limits.acts_on(cx, node):
        return node.refusal
    if cx.config.rescheduling is Rescheduling.OFF:
        return ", and ".join(filter(None, ("this server only watches", node.refusal)))
    return "this server leaves it to the scheduler's plugin, which does not know its devices"


def verb(cx: Context, node: Node) -> str:
    """The verb of a sentence on the node's isolation."""
    return "would be" if why_unenforced(cx, node) else "is"
