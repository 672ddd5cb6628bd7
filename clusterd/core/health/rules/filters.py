"""Suppresses, for a while, the faults that a job has asked to handle itself."""

from clusterd.core.context import Context
from clusterd.core.model.faults import SERVER, Fault, Finding, Part, Suppression
from clusterd.core.model.policy import FaultFilter
from clusterd.core.model.state import Job, Node
from clusterd.core.tenancy import holders

ORDER = 10


def _matching(cx: Context, job: Job, fault: Fault) -> FaultFilter | None:
    if job.policy.filters_need_subscriber and job.spec.service not in cx.world.watched_services:
        return None
    filters, on_switch = job.policy.filters, fault.part is Part.SWITCH
    by_code = (f for f in filters if f.code == fault.code)
    by_level = (f for f in filters if f.level is fault.level and f.of_switch in (None, on_switch))
    return next(by_code, None) or next(by_level, None)


def _is_filtered(cx: Context, node: Node, finding: Finding) -> bool:
    if finding.fault.part in (Part.HOST, Part.NODE) or finding.source == SERVER:
        return False
    found = (_matching(cx, job, finding.fault) for job, _ in holders(cx, node, finding.fault))
    return any(match and not cx.reached(finding.received + match.seconds) for match in found)


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    return [f.suppressed(Suppression.FILTER) if _is_filtered(cx, node, f) else f for f in findings]
