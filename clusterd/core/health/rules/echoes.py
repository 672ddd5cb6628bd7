"""Shows, for a moment, a fault that cleared while a rule was still waiting to judge it."""

from clusterd.core.context import Context
from clusterd.core.faults import Finding
from clusterd.core.health.rules import retry
from clusterd.core.health.tenancy import devices_in_use
from clusterd.core.state import Node

ORDER = 40
# Long enough for a scheduler that looks once a second.
MOMENT = 3


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    present = {finding.fault.key for finding in findings}
    # A pod that came after the fault had cleared is not to be evicted for it.
    newly_held = devices_in_use(node) - node.view.in_use if node.view and node.memory.echoes else ()
    returned = []
    for key, echo in list(node.memory.echoes.items()):
        if key not in present and echo.finding.fault.device in newly_held:
            del node.memory.echoes[key]
        elif not cx.reached(echo.due):
            continue
        elif key in present or cx.reached(echo.due + MOMENT):
            del node.memory.echoes[key]
        else:
            returned += retry.as_echoed(cx, node, echo.finding)
    return findings + returned
