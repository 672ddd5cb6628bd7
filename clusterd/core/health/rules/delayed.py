"""Briefly shows a fault that cleared while a rule was still suppressing it."""

from clusterd.core.context import Context
from clusterd.core.health.rules import retry
from clusterd.core.model.faults import Finding
from clusterd.core.model.state import Node
from clusterd.core.tenancy import devices_in_use

ORDER = 40
# Long enough for a scheduler that looks once a second.
MOMENT = 3


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    present = {finding.fault.key for finding in findings}
    # A pod that came after the fault had cleared is not to be evicted for it.
    newly_held = (
        devices_in_use(node) - node.view.in_use if node.view and node.record.delayed else ()
    )
    returned = []
    for key, delayed in list(node.record.delayed.items()):
        if key not in present and delayed.finding.fault.device in newly_held:
            del node.record.delayed[key]
        elif not cx.reached(delayed.due):
            continue
        elif key in present or cx.reached(delayed.due + MOMENT):
            del node.record.delayed[key]
        else:
            returned += retry.as_delayed(cx, node, delayed.finding)
    return findings + returned
