"""Decides which faulty pods can stay where they are, and only restart their processes."""

from dataclasses import dataclass

from clusterd.core.context import Context
from clusterd.core.model.effects import ReadingAsked
from clusterd.core.model.faults import AGENT
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration

from .mailbox import name_pods
from .state import Recovery, is_original, state_of, told_pods

_PUBLIC_FAULT_DELAY = 1


@dataclass(frozen=True)
class Plan:
    staying: frozenset[int] = frozenset()
    why_not: str = ""


def _can_stay(job: Job, recovery: Recovery, pod_rank: int) -> bool:
    pod = job.roster.at(pod_rank)
    return (
        is_original(job, pod_rank)
        and pod is not None
        and pod.is_live
        and not pod.terminating
        and not state_of(job).faults.pods[pod_rank].must_leave
        and pod_rank not in recovery.retried
    )


def _has_device_fault(job: Job, pod_rank: int) -> bool:
    affected = job.pod_faults.get(state_of(job).faults.pods[pod_rank].uid)
    return affected is not None and any(f.stops_jobs and f.known_to_job for f in affected.findings)


def _is_read(cx: Context, name: str, since: float) -> bool:
    """Returns whether a device fault that explains the crash would have been reported by now."""
    node, delay = cx.world.nodes.get(name), cx.waits.in_place_delay
    if node is None or not node.reports:
        return cx.reached(since + min(delay, _PUBLIC_FAULT_DELAY))
    report = node.reports.get(AGENT) if node.agent is AgentState.REPORTING else None
    if report and report.devices and not report.probe_errors:
        if node.read_at >= since:
            return True
        if node.reading_asked < since:
            node.reading_serial, node.reading_asked = node.reading_serial + 1, cx.now
            cx.effects.append(ReadingAsked(name, node.reading_serial))
    return cx.reached(since + delay)


def make(cx: Context, job: Job, recovery: Recovery) -> Plan | None:
    """Returns None while it is too early to tell."""
    faults, waits = state_of(job).faults, cx.waits
    if Strategy.IN_PLACE not in recovery.configured or recovery.scaled_in:
        return Plan()
    candidates = {rank for rank in faults.pods if _can_stay(job, recovery, rank)}
    if not candidates:
        why = "a retry has failed there" if recovery.retried else "on broken hardware, or ended"
        return Plan(why_not=f"{name_pods(job, faults.pods)} cannot stay ({why})")
    if len(faults.pods) > 1 and not any(faulty.hardware for faulty in faults.pods.values()):
        return Plan(why_not=f"processes died in {len(faults.pods)} pods with no hardware fault")
    # A list, so that every agent is asked at once.
    if False in [
        _is_read(cx, faults.pods[rank].node, faults.first_at) for rank in sorted(candidates)
    ]:
        return None
    uncleared = {rank for rank in candidates if _has_device_fault(job, rank)}
    if uncleared and not cx.reached(recovery.entered + waits.in_place_settle):
        return None
    if uncleared == candidates:
        return Plan(why_not=f"the device fault did not clear in {duration(waits.in_place_settle)}")
    return Plan(frozenset(candidates - uncleared))


def why_outdated(job: Job, recovery: Recovery) -> str:
    """Names the pods that failed after the plan was sent, and so have no orders."""
    late = state_of(job).faults.pods.keys() - told_pods(job)
    late |= {rank for rank in recovery.staying if not _can_stay(job, recovery, rank)}
    return f"{name_pods(job, late)} failed after the plan was made" if late else ""


def why_restart_cannot_work(job: Job, recovery: Recovery) -> str:
    """Names the staying pods with a new fault. MindIO would wait ten minutes for their ranks."""
    ending = {job.ranks.pod_of(rank) for rank in state_of(job).faults.ranks_to_end}
    late = [r for r in recovery.staying if r in ending or not _can_stay(job, recovery, r)]
    return f"{name_pods(job, late)} had another fault while its ranks restarted" if late else ""
