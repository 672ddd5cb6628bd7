"""Stops no job for a contained error that could be any of several pods'. Its victim will crash."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import AGENT, Finding, Suppression
from clusterd.core.model.state import Node
from clusterd.core.tenancy import has_several_holders

ORDER = 5  # before the rules that ask what a fault stops


def _is_contained(finding: Finding) -> bool:
    fault = finding.fault
    counts = finding.source == AGENT and finding.suppression is not Suppression.OVERRIDE
    return counts and fault.device is not None and fault.level.is_transient


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    # Once the victim has gone, the error does not become that of the pod that is left.
    shared = {f.fault.key for f in node.findings if _is_contained(f) and not f.stops_jobs}
    return [
        replace(f, stops_jobs=False)
        if _is_contained(f) and (f.fault.key in shared or has_several_holders(node, f.fault))
        else f
        for f in findings
    ]
