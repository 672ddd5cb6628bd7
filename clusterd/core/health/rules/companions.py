"""Suppresses the bus errors that come with a memory fault, so that only the cause is acted on."""

from clusterd.core.context import Context
from clusterd.core.model.faults import FaultType, Finding, Suppression
from clusterd.core.model.nodes import DelayedFinding
from clusterd.core.model.state import Node
from clusterd.core.tenancy import holders, ranks_hit

ORDER = 20
WINDOW = 5
MEMORY = 60  # a companion may be reported long after it happened


def _apart(one: Finding, other: Finding) -> float:
    """Returns the time between two faults, by their reporter's clock if they share one."""
    if one.source == other.source and one.fault.since and other.fault.since:
        return abs(one.fault.since - other.fault.since)
    return abs(one.received - other.received)


def _is_explained(cx: Context, node: Node, finding: Finding) -> bool:
    fault = finding.fault
    cause = node.record.memory_faults.get(fault.unit)
    gaps = [_apart(cause, finding)] if cause else []
    for job, pod in holders(cx, node, fault):
        reports = job.record.retry_reports
        hit = (reports[rank][1] for rank in ranks_hit(cx, job, pod, fault) if rank in reports)
        gaps += [abs(reported - finding.received) for reported in hit]
    return any(gap <= WINDOW for gap in gaps)


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    codes, causes = cx.config.codes, node.record.memory_faults
    for device in [d for d, cause in causes.items() if cx.reached(cause.received + MEMORY)]:
        del causes[device]
    for finding in findings:
        if codes.retryable.get(finding.fault.code) is FaultType.MEMORY:
            causes[finding.fault.unit] = finding
    for key, delayed in list(node.record.delayed.items()):
        if delayed.finding.fault.code in codes.companions and _is_explained(
            cx, node, delayed.finding
        ):
            del node.record.delayed[key]
    explained = {
        finding.fault.key
        for finding in node.findings
        if finding.suppression is Suppression.COMPANION
    }
    judged = []
    for finding in findings:
        key = finding.fault.key
        if finding.suppression is None and finding.fault.code in codes.companions:
            if key in explained or _is_explained(cx, node, finding):
                finding = finding.suppressed(Suppression.COMPANION)
            elif not cx.reached(finding.received + WINDOW):
                node.record.delayed[key] = DelayedFinding(finding, finding.received + WINDOW)
                finding = finding.suppressed(Suppression.AWAITING_CAUSE)
        judged.append(finding)
    return judged
