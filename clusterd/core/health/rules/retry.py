"""Suppresses faults that redoing the step can mend, while the job has a chance to redo it."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import FaultType, Finding, Level, Suppression
from clusterd.core.model.nodes import DelayedFinding
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job, Node
from clusterd.core.tenancy import holders, ranks_hit

ORDER = 30
REPORT_MEMORY = 60
LINK_DOWN_MEMORY = 180


def _reported_at(cx: Context, job: Job, pod: Pod, finding: Finding) -> float | None:
    reports = job.record.retry_reports
    ranks = ranks_hit(cx, job, pod, finding.fault)
    return max((reports[rank][1] for rank in ranks if rank in reports), default=None)


def fault_type(cx: Context, job: Job, pod: Pod, finding: Finding) -> FaultType:
    """Returns a retryable type only if the client has reported the fault as retryable too."""
    kind, wait = cx.config.codes.retryable.get(finding.fault.code), cx.waits.retry_report_wait
    if kind is None or not job.policy.uses(Strategy.RETRY):
        return FaultType.OTHER
    reported = _reported_at(cx, job, pod, finding)
    if reported is None or min(cx.now - reported, abs(reported - finding.received)) > wait:
        return FaultType.OTHER
    return kind


def _is_hidden(cx: Context, job: Job, pod: Pod, finding: Finding) -> bool:
    until = finding.received + cx.waits.retry_report_wait
    reported = _reported_at(cx, job, pod, finding)
    if reported is not None and reported <= until:
        until = max(until, reported + cx.waits.retry_hiding)
    return not cx.reached(until)


def _watch_for_report(cx: Context, node: Node, finding: Finding) -> None:
    """Keeps a network fault in case it clears unreported, since the job would then hang."""
    due = finding.received + REPORT_MEMORY
    if cx.now < due:
        node.record.delayed.setdefault(finding.fault.key, DelayedFinding(finding, due))


def _may_hang(cx: Context, node: Node, finding: Finding) -> bool:
    """Returns whether a job on the device has yet to report a network fault."""
    return any(
        all(kind is not FaultType.NETWORK for kind, _ in job.record.retry_reports.values())
        for job, _ in holders(cx, node, finding.fault)
    )


def as_delayed(cx: Context, node: Node, finding: Finding) -> list[Finding]:
    """Returns what to show for a cleared fault. One that no link explains asks for a restart."""
    if cx.config.codes.retryable.get(finding.fault.code) is not FaultType.NETWORK:
        return [finding]
    for job, _ in holders(cx, node, finding.fault):
        if job.record.link_is_down or cx.now - job.record.link_up_at <= LINK_DOWN_MEMORY:
            return [finding]
        fault = replace(finding.fault, level=Level.RESTART_BUSINESS)
        return [replace(finding, fault=fault, stops_jobs=True)]
    return []


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    retryable = cx.config.codes.retryable
    judged = []
    for finding in findings:
        kind = retryable.get(finding.fault.code) if finding.suppression is None else None
        for job, pod in holders(cx, node, finding.fault) if kind is not None else ():
            if job.policy.uses(Strategy.RETRY):
                if kind is FaultType.NETWORK:
                    _watch_for_report(cx, node, finding)
                if _is_hidden(cx, job, pod, finding):
                    finding = finding.suppressed(Suppression.RETRY)
        judged.append(finding)
    for key, delayed in list(node.record.delayed.items()):
        if delayed.finding.fault.code in retryable and not _may_hang(cx, node, delayed.finding):
            del node.record.delayed[key]
    return judged
