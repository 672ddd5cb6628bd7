"""Suppresses faults that a process restart mends, so that the scheduler does not evict the pod."""

from collections.abc import Iterable

from clusterd.core.context import Context
from clusterd.core.model.faults import Finding, Level, Suppression
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Strategy, SubHealth
from clusterd.core.model.state import Job, Node
from clusterd.core.tenancy import affects

ORDER = 60


def _serious(job: Job, findings: Iterable[Finding]) -> list[Finding]:
    harmless = {Level.NOT_HANDLE}
    if job.policy.sub_health is SubHealth.IGNORE:
        harmless.add(Level.SUB_HEALTH)
    return [
        f
        for f in findings
        if f.known_to_job
        and f.fault.level not in harmless
        and (f.fault.device is not None or f.stops_jobs)
    ]


def _leader_must_leave(job: Job, pod: Pod) -> bool:
    leader = job.roster.at(0)
    if leader is None or leader.uid == pod.uid or leader.uid not in job.pod_faults:
        return False
    return any(f.suppression is None for f in _serious(job, job.pod_faults[leader.uid].findings))


def _may_stay(cx: Context, job: Job, pod: Pod, serious: list[Finding]) -> bool:
    if not all(f.fault.level.is_transient and f.fault.device is not None for f in serious):
        return False
    oldest = min(finding.received for finding in serious)
    return (
        job.record.leaving.get(pod.uid, -1) < oldest
        and not (job.record.attempt and pod.uid in job.record.attempt.to_delete)
        and not _leader_must_leave(job, pod)
        and not cx.reached(oldest + cx.waits.in_place_hiding)
    )


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    for pod in node.pods.values():
        job = cx.world.jobs.get(pod.job)
        if job and pod.is_live and job.policy.uses(Strategy.IN_PLACE):
            serious = _serious(job, (f for f in findings if affects(node, pod, f.fault)))
            if serious and _may_stay(cx, job, pod, serious):
                findings = [
                    f.suppressed(Suppression.IN_PLACE) if f in serious else f for f in findings
                ]
    return findings
