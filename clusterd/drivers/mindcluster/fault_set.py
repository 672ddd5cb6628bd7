"""Collects the faulty ranks of a recovery, from clients' reports and from hardware faults."""

from collections.abc import Iterable, Iterator

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.health import presence
from clusterd.core.health.rules import retry
from clusterd.core.model.effects import Blame, BlamePod
from clusterd.core.model.faults import FaultType, Finding, Level, Part, RankFaults, Suppression
from clusterd.core.model.incidents import Evidence
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.policy import Policy, Strategy, SubHealth
from clusterd.core.model.state import Job, ref
from clusterd.core.prose import listing
from clusterd.core.tenancy import ranks_hit

from . import mailbox
from .signals import Signal, SignalKind
from .state import FaultyPod, Phase, Recovery, is_original, is_taskd, state_of

_KINDS = {
    FaultType.MEMORY: "a memory fault",
    FaultType.NETWORK: "a network fault",
    FaultType.OTHER: "a fault",
}


def is_dump_only(policy: Policy) -> bool:
    return policy.strategies - {Strategy.EXIT} == {Strategy.DUMP} and not policy.platform_driven


def recorded(job: Job) -> RankFaults:
    return tuple(sorted(state_of(job).faults.ranks.items()))


def all_retryable(job: Job) -> bool:
    ranks = state_of(job).faults.ranks
    return bool(ranks) and all(kind.retryable for kind in ranks.values())


def as_other(ranks: Iterable[int]) -> RankFaults:
    return tuple((rank, FaultType.OTHER) for rank in sorted(ranks))


def at_fault(job: Job) -> tuple[int, ...]:
    """Returns the faulty pods' ranks, without the sound ones that a scale-in gave up."""
    return tuple(
        sorted(rank for rank, p in state_of(job).faults.pods.items() if not p.only_isolated)
    )


def widened(job: Job, staying: frozenset[int] = frozenset()) -> RankFaults:
    """Returns every rank of the faulty pods, but for `staying` pods only the faulty ranks."""
    faults = state_of(job).faults
    own = (rank for rank in faults.ranks if job.ranks.pod_of(rank) in staying)
    return as_other([*job.ranks.of_pods(faults.pods.keys() - staying), *own])


def awaited(job: Job, recovery: Recovery) -> list[int]:
    """Returns the ranks of the pods whose replacements are not there yet."""
    return [
        rank
        for rank in state_of(job).faults.pods.keys() - recovery.staying
        if is_original(job, rank) or not ((pod := job.roster.at(rank)) and pod.is_placed)
    ]


def replacements_ready(job: Job, recovery: Recovery) -> bool:
    return job.spec.scheduled and not awaited(job, recovery)


def is_valid(job: Job, rank: int) -> bool:
    pod_rank = job.ranks.pod_of(rank)
    return rank >= 0 and (pod_rank < job.spec.size or job.roster.has_rank(pod_rank))


def _faulty(pod: Pod) -> FaultyPod:
    return FaultyPod(pod.uid, pod.name, pod.node, pod.super_pod, restarts=pod.restarts)


def _meant_by_report(job: Job, pod_rank: int) -> FaultyPod:
    """Returns the pod that a report means. A pending pod is only that pod's successor."""
    pod = job.roster.original(pod_rank)
    if pod and pod.phase is not PodPhase.PENDING:
        return _faulty(pod)
    return FaultyPod("", pod.name if pod else f"of rank {pod_rank}")


def add_pod(cx: Context, job: Job, pod_rank: int, pod: Pod | None = None) -> FaultyPod:
    faults = state_of(job).faults
    if not faults.pods:
        faults.first_at = cx.now
    if pod_rank not in faults.pods:
        faults.pods[pod_rank] = _faulty(pod) if pod else _meant_by_report(job, pod_rank)
    return faults.pods[pod_rank]


def add(cx: Context, job: Job, rank: int, kind: FaultType, pod: Pod | None = None) -> FaultyPod:
    ranks = state_of(job).faults.ranks
    if ranks.get(rank) is not FaultType.OTHER:
        ranks[rank] = kind
    faulty = add_pod(cx, job, job.ranks.pod_of(rank), pod)
    faulty.only_isolated = False
    return faulty


def _is_news(job: Job, rank: int) -> bool:
    """Returns False for the ranks that a scaled-in job already runs without."""
    flow = state_of(job).flow
    if not isinstance(flow, Recovery) or flow.phase is not Phase.SCALED_IN:
        return True
    return job.ranks.pod_of(rank) not in (flow.given_up or ())


def take_report(cx: Context, job: Job, ranks: RankFaults, origin: str) -> None:
    state = state_of(job)
    ranks = tuple((rank, kind) for rank, kind in ranks if _is_news(job, rank))
    if not job.policy.uses(Strategy.RETRY):
        ranks = as_other(rank for rank, _ in ranks)
    if not ranks:
        return
    # The client echoes the ranks that it is sent. That must not move the time of its report.
    unheard = {rank: kind for rank, kind in ranks if rank not in state.faults.told}
    if all(kind.retryable for _, kind in ranks):
        job.record.retry_reports |= {rank: (kind, cx.now) for rank, kind in unheard.items()}
        cx.enqueue_faulty_nodes(job)
    new_pods = sorted({job.ranks.pod_of(rank) for rank, _ in ranks} - state.faults.pods.keys())
    for rank, kind in ranks:
        add(cx, job, rank, kind)
    if unheard:
        state.faults.reported = True
        first = state.faults.pods[job.ranks.pod_of(min(unheard))]
        text = f"the job reports {_KINDS[max(unheard.values())]} on {listing('rank', unheard)}"
        pod_name = first.name if first.uid else ""
        incident_log.attach_evidence(
            cx, job, Evidence(cx.now, text, first.node, pod_name, origin=origin)
        )
    blame = Blame.RETRYABLE if all_retryable(job) else Blame.SOFTWARE
    for pod_rank in new_pods:
        if is_original(job, pod_rank) and (pod := job.roster.at(pod_rank)):
            cx.write(BlamePod(job.ref, ref(pod), blame))
            if blame is Blame.SOFTWARE:
                presence.note_loss(cx, pod.node, pod.uid, "a job lost its ranks there")


def _hardware_faults(job: Job) -> Iterator[tuple[Pod, Finding]]:
    """Yields the faults that start a recovery. A lost node is left to rescheduling."""
    known = [
        (affected.pod, finding)
        for affected in job.live_pod_faults()
        for finding in affected.findings
        if finding.known_to_job
    ]
    stopping = [(pod, finding) for pod, finding in known if finding.stops_jobs]
    if stopping:
        yield from ((pod, f) for pod, f in stopping if f.fault.part is not Part.NODE)
    elif job.policy.sub_health is SubHealth.GRACE_EXIT and is_dump_only(job.policy):
        yield from ((pod, f) for pod, f in known if f.fault.level is Level.SUB_HEALTH)


def take_hardware_faults(cx: Context, job: Job) -> set[int]:
    """Adds new hardware faults to the set, and returns the pod ranks that have any now."""
    state, present, faulty_pods = state_of(job), set(), set()
    for pod, finding in _hardware_faults(job):
        kind = retry.fault_type(cx, job, pod, finding)
        for rank in ranks_hit(cx, job, pod, finding.fault):
            seen = pod.uid, rank, kind
            present.add(seen)
            faulty_pods.add(job.ranks.pod_of(rank))
            if seen not in state.seen_hardware and _is_news(job, rank):
                add(cx, job, rank, kind, pod).hardware = True
                state.faults.last_hardware_at = cx.now
                if not kind.retryable:
                    state.faults.ranks_to_end.add(rank)
                elif state.flow is None:
                    state.faults.reported = True
        faulty = state.faults.pods.get(-1 if pod.rank is None else pod.rank)
        if faulty and faulty.uid == pod.uid and finding.suppression is not Suppression.IN_PLACE:
            faulty.must_leave = True
    state.seen_hardware = present
    return faulty_pods


def _may_end_ranks(recovery: Recovery) -> bool:
    """Returns False while the client has yet to act on a signal, is saving, or restarts."""
    if recovery.phase is Phase.REPAIRING:
        return recovery.strategy is not Strategy.DUMP
    return recovery.phase in (
        Phase.ASSESSING,
        Phase.PREPARING,
        Phase.SCALED_IN,
        Phase.ASKING_PLATFORM,
    )


def _keep_from_saving(cx: Context, job: Job, recovery: Recovery, pods: set[int]) -> None:
    """Tells MindIO that these pods are faulty, so that it picks none of their ranks to save."""
    if pods and recovery.phase is Phase.REPAIRING and recovery.strategy is Strategy.RECOVER:
        ranks = as_other(job.ranks.of_pods(pods))
        mailbox.tell(job, Signal(SignalKind.GLOBAL, mailbox.new_id(cx, job), ranks))


def end_faulty_ranks(cx: Context, job: Job) -> None:
    """Tells ranks on broken hardware to exit, once the client has had time to notice."""
    faults, flow = state_of(job).faults, state_of(job).flow
    waiting = not isinstance(flow, Recovery)
    if isinstance(flow, Recovery) and not _may_end_ranks(flow):
        return
    if not faults.ranks_to_end or (
        waiting and not cx.reached(faults.first_at + cx.waits.pre_exit_wait)
    ):
        return
    pods = tuple(sorted({job.ranks.pod_of(rank) for rank in faults.ranks_to_end}))
    if is_taskd(job) and isinstance(flow, Recovery):
        _keep_from_saving(cx, job, flow, set(pods) - flow.dismissed)
    signal = Signal(
        SignalKind.PRE_EXIT, mailbox.new_id(cx, job), as_other(faults.ranks_to_end), pods
    )
    mailbox.tell(job, signal)
    faults.ranks_to_end = set()


def forget_unreported(cx: Context, job: Job, faulty_pods: set[int]) -> None:
    """Drops faults that cleared without a report, so that they join no later recovery."""
    faults, waits = state_of(job).faults, cx.waits
    patience = faults.last_hardware_at + waits.pre_exit_wait + waits.resumed_report_timeout
    for pod_rank, faulty in list(faults.pods.items()):
        original = job.roster.original(pod_rank)
        replaced = original and original.uid != faulty.uid and not is_original(job, pod_rank)
        if replaced or (pod_rank not in faulty_pods and cx.reached(patience)):
            del faults.pods[pod_rank]
            for rank in job.ranks.of_pod(pod_rank):
                faults.ranks.pop(rank, None)
                faults.ranks_to_end.discard(rank)
                # A fault of the successor is still to be dealt with.
                state_of(job).seen_hardware = {
                    s for s in state_of(job).seen_hardware if s[1] != rank
                }
            cx.enqueue(job)
    if not faults.pods:
        mailbox.discard(job, SignalKind.PRE_EXIT)
