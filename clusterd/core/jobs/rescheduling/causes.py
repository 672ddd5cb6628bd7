"""Finds a job's faulty pods, and says why each is faulty."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.health import presence
from clusterd.core.jobs import lost_workers
from clusterd.core.model.effects import Grounds
from clusterd.core.model.faults import (
    AGENT,
    OPERATOR,
    REPAIR,
    SERVER,
    Finding,
    Level,
    Part,
    Suppression,
)
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.state import Job, PodFaults
from clusterd.core.safety import limits
from clusterd.core.tenancy import describe_for

UNLISTED = "its node is not listed yet, and cannot be isolated"


class Kind(Enum):
    HARDWARE = auto()
    OWN_FAILURE = auto()
    SUB_HEALTH = auto()
    DISRUPTION = auto()  # it was drained, preempted or deleted


@dataclass(frozen=True)
class Cause:
    pod: Pod
    kind: Kind
    text: str
    held_back: str = ""  # why a limit on harm keeps the pod from being deleted
    of_device: bool = False
    ignores_pause: bool = False  # an operator ordered it, or training has stopped for it
    by_operator: bool = False

    @property
    def pod_is_healthy(self) -> bool:
        return self.by_operator or self.kind in (Kind.SUB_HEALTH, Kind.DISRUPTION)

    @property
    def grounds(self) -> Grounds | None:
        if self.kind is Kind.DISRUPTION:
            return None
        if self.kind is Kind.HARDWARE:
            return Grounds.DEVICE if self.of_device else Grounds.NODE
        return Grounds.OWN_FAILURE if self.kind is Kind.OWN_FAILURE else Grounds.SUB_HEALTH


def summary(causes: Collection[Cause]) -> str:
    first, *others = sorted(causes, key=lambda cause: (cause.kind.value, cause.pod.name))
    more = f" (and {len(others)} more of its pods)" if others else ""
    return f"{first.text}{more}"


def is_on_dead_node(job: Job, uid: str) -> bool:
    return any(each.stops_jobs and presence.is_down(each) for each in job.findings_of(uid))


def _why_held_back(cx: Context, pod: Pod, finding: Finding) -> str:
    node = cx.world.nodes[pod.node]
    if finding.source == OPERATOR:
        return ""
    if finding.source == AGENT and node.report_is_stored:
        return "its node's agent has yet to confirm the fault"
    needs_no_room = node.gone or finding.excused or not node.record.lifecycle.in_service
    if needs_no_room or not limits.acts_on(cx, node):
        return limits.why_paused(cx)
    if node.facts is None and cx.config.platform.runs_pods:
        return UNLISTED  # a successor might land there
    if node.refusal:
        return node.refusal  # its jobs are requeued when this changes
    if refusal := limits.refusal(cx):
        cx.world.jobs_awaiting_room.add(pod.job)
    return refusal


def _evicts(finding: Finding) -> bool:
    """Returns whether the finding calls for a new pod. A broken port alone does not."""
    return finding.stops_jobs and (
        finding.fault.part is not Part.NETWORK or finding.source == SERVER
    )


def _kind_of(finding: Finding) -> Kind:
    if finding.source == REPAIR:
        return Kind.DISRUPTION
    return Kind.HARDWARE if _evicts(finding) else Kind.SUB_HEALTH


def _of_hardware(cx: Context, job: Job, affected: PodFaults) -> Cause | None:
    pod = affected.pod
    findings = [f for f in affected.findings if f.suppression in (None, Suppression.LIMIT)]
    if pod.terminating and job.roster.placed >= job.spec.size:
        return None  # its controller has replaced it already
    if pod.terminating:  # unless its node is lost, it is on its way out already
        findings = [finding for finding in findings if finding.fault.part is Part.NODE]
    causes = [
        Cause(
            pod,
            _kind_of(finding),
            describe_for(cx, cx.world.nodes[pod.node], pod, finding.fault),
            _why_held_back(cx, pod, finding),
            finding.fault.device is not None,
            ignores_pause=finding.source == OPERATOR,
            by_operator=finding.source == OPERATOR,
        )
        for finding in findings
        if _evicts(finding)
        or (
            finding.fault.level is Level.SUB_HEALTH
            and job.leaves(pod, finding.fault, cx.config.slowness)
        )
    ]
    return min(
        causes,
        key=lambda cause: (cause.kind.value, bool(cause.held_back), not cause.ignores_pause),
        default=None,
    )


def faulty_pods(cx: Context, job: Job) -> dict[str, Cause]:
    """Returns each faulty pod's cause by uid: hardware, else its own failure, else sub-health."""
    causes, paused = {}, limits.why_paused(cx)
    for uid in sorted(job.record.switched_out):
        if not (pod := job.roster.pods[uid]).terminating:
            text = f"a hot switch needs pod {pod.name} to go"
            # Training has stopped for the switch, and would end if a pause kept the pod.
            under_way = driver_status(cx, job).switching
            held_back = "" if under_way else paused
            causes[uid] = Cause(pod, Kind.SUB_HEALTH, text, held_back, ignores_pause=under_way)
    for affected in job.live_pod_faults():
        finished = affected.pod.phase is PodPhase.SUCCEEDED
        if not finished and (cause := _of_hardware(cx, job, affected)):
            causes[affected.pod.uid] = cause
    # Protection leaves a crashed pod to whoever restarts it, and sees only to its peers.
    is_mended = job.policy.protected is not None and job.spec.controller.replaces_failed
    for uid, pod in job.roster.crashed.items():
        counts = (pod.phase is PodPhase.FAILED and not is_mended) or job.policy.retries > 0
        if counts and (uid not in causes or causes[uid].kind is Kind.SUB_HEALTH):
            causes[uid] = Cause(pod, Kind.OWN_FAILURE, lost_workers.crash_of(pod), paused)
    for pod in driver_status(cx, job).lost_pods:
        text = f"nothing runs the ranks of pod {pod.name} any more"
        causes.setdefault(pod.uid, Cause(pod, Kind.OWN_FAILURE, text, paused))
    if lost_workers.peers_wait(job) and (lost := lost_workers.settled(cx, job)):
        kind = Kind.OWN_FAILURE if lost.crashed else Kind.DISRUPTION
        causes.setdefault(lost.pod.uid, Cause(lost.pod, kind, lost.text, paused))
    return causes
