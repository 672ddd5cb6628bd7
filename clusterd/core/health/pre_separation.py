"""Marks what is due for repair as unusable only once it is idle, so that its job runs on."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import Finding, Level, Part
from clusterd.core.model.state import Node
from clusterd.core.tenancy import devices_in_use


def _is_unusable(finding: Finding, in_use: frozenset[str]) -> bool:
    fault = finding.fault
    if fault.level not in (Level.PRE_SEPARATE, Level.PRE_SEPARATE_NODE):
        return finding.stops_jobs
    if fault.part is Part.NETWORK:
        return True  # its list only keeps new pods away
    return fault.device not in in_use if fault.device is not None else not in_use


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    in_use = devices_in_use(node)
    return [replace(f, unusable=_is_unusable(f, in_use)) for f in findings]
