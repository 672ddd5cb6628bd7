"""Keeps a `GroupIndex` current, by classifying again only the pod ranks that have changed."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import TypeVar

from clusterd.core.context import Context
from clusterd.core.jobs.rescheduling.causes import Kind, faulty_pods
from clusterd.core.model.faults import Finding, Part, Suppression
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.state import Job
from clusterd.core.prose import listing
from clusterd.core.tenancy import ranks_on

from .index import Generation, GroupIndex, PodRanks, connections
from .protocol import LauncherStatus, Rank, RankState
from .state import ConnectedLauncher, WorkerGroup

T = TypeVar("T")

_NAMED = 8
_BUSY = frozenset((RankState.STARTED, RankState.TRAINING))
_FAILED = frozenset((RankState.DEAD, RankState.HUNG))
_STOPPED = _FAILED | {RankState.PARKED, RankState.STOPPED}
_ONLY_DONE = {RankState.DONE}
_ABSENT = LauncherStatus(halted=False)


def name_of(job: Job, pod_rank: int) -> str:
    pod = job.roster.original(pod_rank)
    return pod.name if pod else f"of rank {pod_rank}"


def names_of(job: Job, pod_ranks: Collection[int]) -> str:
    names = listing("pod", (name_of(job, pod_rank) for pod_rank in islice(pod_ranks, _NAMED)))
    return f"{names} and {len(pod_ranks) - _NAMED} more" if len(pod_ranks) > _NAMED else names


def _ranks_hit(cx: Context, group: WorkerGroup, pod: Pod, finding: Finding) -> range:
    ranks = group.ranks_of(pod.rank or 0)
    return ranks_on(cx, pod, ranks, finding.fault) if len(pod.devices) == len(ranks) else ranks


def _hardware_faults(job: Job) -> Iterator[tuple[Pod, Finding]]:
    for affected in job.live_pod_faults():
        pod = affected.pod
        if pod.rank is not None and pod.is_live and job.roster.at(pod.rank) == pod:
            for finding in affected.findings:
                if finding.stops_jobs and (
                    finding.known_to_job or finding.suppression is Suppression.RETRY
                ):
                    yield pod, finding


def _broken_pods(cx: Context, job: Job, group: WorkerGroup) -> dict[str, str]:
    """Returns the pods on broken hardware. Transient faults count only if pods come anew."""
    causes = faulty_pods(cx, job)
    broken = {uid: cause.text for uid, cause in causes.items() if cause.kind is Kind.HARDWARE}
    if not (group.standalone or group.allocation):
        return broken
    lasting = {pod.uid for pod, f in _hardware_faults(job) if not f.fault.level.is_transient}
    drained = {uid: cause.text for uid, cause in causes.items() if cause.kind is Kind.DISRUPTION}
    return drained | {uid: text for uid, text in broken.items() if uid in lasting}


def _why_unfit(
    job: Job, group: WorkerGroup, index: GroupIndex, pod_rank: int, pod: Pod | None
) -> str:
    member = group.members.get(pod_rank)
    current = member if member and member.launcher == group.launcher_ids.get(pod_rank) else None
    if current and current.pod and (pod is None or pod.uid != current.pod):
        return f"pod {name_of(job, pod_rank)} is gone"
    if pod and pod.uid in index.broken:
        return index.broken[pod.uid]
    if pod and (pod.terminating or pod.uid in index.to_delete):
        return f"pod {pod.name} is being deleted"
    if pod and pod.phase is PodPhase.FAILED:
        return f"pod {pod.name} has failed"
    if pod_rank in index.leaving:
        return f"the launcher of pod {name_of(job, pod_rank)} was told to stop"
    return ""


def _is_missing(cx: Context, connected: ConnectedLauncher | None) -> bool:
    """Returns whether the launcher has yet to reconnect since the server's start or stall."""
    if connected is None or connected.left is None:
        return connected is None
    status = connected.status
    return connected.joined < cx.world.awake_since and not (status.leaving or status.is_done)


def _mark(group: PodRanks, pod_rank: int, belongs: object) -> None:
    if belongs:
        group.add(pod_rank)
    else:
        group.discard(pod_rank)


def _note(table: dict[int, T], pod_rank: int, value: T | None) -> None:
    if value:
        table[pod_rank] = value
    else:
        table.pop(pod_rank, None)


def _classify(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex, pod_rank: int) -> None:
    connected = connections(job).launchers.get(pod_rank)
    member = group.members.get(pod_rank)
    pod = job.roster.at(pod_rank)
    is_reachable, left = pod_rank not in index.cut_off, connected.left if connected else None
    status = connected.status if connected and left is None and is_reachable else None
    index.last_left = max(index.last_left, left or 0)
    _mark(index.gone, pod_rank, left is not None)
    _mark(index.leaving, pod_rank, connected and connected.status.leaving)
    _mark(
        index.missing, pod_rank, pod and pod.is_live and is_reachable and _is_missing(cx, connected)
    )
    _mark(index.newcomers, pod_rank, member and member.launcher != group.launcher_ids.get(pod_rank))
    _note(index.present, pod_rank, status)
    _note(index.unfit, pod_rank, _why_unfit(job, group, index, pod_rank, pod))
    _mark(index.vacant, pod_rank, status is None or pod_rank in index.unfit)
    _classify_status(index, pod_rank, status or _ABSENT)
    last = connected.status if connected else _ABSENT
    is_preempted = bool(last.signal and last.ranks) and left is not None
    _mark(index.preempted, pod_rank, is_preempted)
    _mark(index.preempted_and_saved, pod_rank, last.signal and last.saved_step is not None)
    is_over = is_preempted and last.halted
    _mark(index.saving_first, pod_rank, last.can_save_first and (status or is_over))


def _is_patient(rank: Rank) -> bool:
    """Returns whether it waits as ranks do while one of them prepares data or saves."""
    if rank.state is RankState.STARTED:
        return bool(rank.waits_in)
    return "barrier" in rank.waits_in or "broadcast" in rank.waits_in


def _classify_status(index: GroupIndex, pod_rank: int, status: LauncherStatus) -> None:
    current, states, holders, has_raised = index.current, set(), [], False
    started = bool(status.ranks) and status.generation == current.number
    finished, parked = 0, RankState.PARKED
    for number, rank in enumerate(status.ranks, pod_rank * index.ranks_per_pod):
        states.add(rank.state)
        if rank.finished_steps > finished:
            finished = rank.finished_steps
        has_raised = has_raised or bool(rank.error)
        if rank.holds_state and rank.state is parked and not status.leaving:
            holders.append(number)
        if started and rank.begun_steps > current.begun_steps:
            current.begun_steps = rank.begun_steps
    _note(index.finished, pod_rank, 0 if status.leaving else finished)
    _mark(index.done, pod_rank, states == _ONLY_DONE)
    _mark(index.marking_steps, pod_rank, status.marks_steps)
    _mark(index.sharded, pod_rank, status.sharded)
    _note(index.copying, pod_rank, status.copy_every)
    _mark(index.restarting, pod_rank, status.why_restarts)
    _mark(index.able_to_save, pod_rank, status.can_save)
    _mark(index.saving_unasked, pod_rank, status.can_save and status.leaving)
    _note(index.holding, pod_rank, holders)
    _mark(index.staying, pod_rank, holders and pod_rank not in index.vacant)

    # A member that is still at an earlier generation may have the order to run on its way.
    knows = pod_rank in index.newcomers or current.number in (status.generation, status.skipped)
    _mark(current.halted, pod_rank, status.leaving or (status.halted and knows))
    _mark(current.started, pod_rank, started)
    _mark(current.stalled, pod_rank, started and status.stalled_seconds and states != _ONLY_DONE)
    _mark(current.starting, pod_rank, started and RankState.STARTED in states)
    _mark(current.training, pod_rank, started and RankState.TRAINING in states)
    _mark(current.busy, pod_rank, started and states & _BUSY)
    _mark(current.stopped, pod_rank, started and states & _STOPPED)
    if started and (has_raised or states & _FAILED):
        current.failed[pod_rank] = None
    else:
        current.failed.pop(pod_rank, None)
    stalled = status.ranks if pod_rank in current.stalled else ()
    _mark(current.waiting, pod_rank, stalled and any(rank.waits_in for rank in stalled))
    _mark(current.patient, pod_rank, stalled and any(map(_is_patient, stalled)))
    _mark(current.working, pod_rank, stalled and any(rank.may_be_working for rank in stalled))


def _follow_the_pods(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    roster, attempt, cut_off = job.roster, job.record.attempt, PodRanks()
    index.faults = {}
    for pod, finding in _hardware_faults(job):
        key = f"{pod.uid}|{finding.fault.key}|{finding.fault.since}"
        index.faults[key] = _ranks_hit(cx, group, pod, finding)
        if finding.fault.part is Part.NODE:
            cut_off.add(pod.rank or 0)
    broken, to_delete = _broken_pods(cx, job, group), set(attempt.to_delete if attempt else ())
    uids = {uid for uid, _ in broken.items() ^ index.broken.items()} | (to_delete ^ index.to_delete)
    ranks = (roster.pods[uid].rank for uid in uids if uid in roster.pods)
    index.dirty.update(rank for rank in ranks if rank is not None)
    index.dirty |= (cut_off ^ index.cut_off) | roster.take_changed_ranks()
    index.broken, index.to_delete, index.cut_off = broken, to_delete, cut_off


def refresh(cx: Context, job: Job, group: WorkerGroup) -> GroupIndex:
    index, woke = connections(job).index, cx.world.awake_since
    connections(job).index = None  # so that an error leaves none that is half done
    if index is None or (index.current.number, index.awake_since) != (group.generation, woke):
        index = GroupIndex(
            group.ranks_per_pod, Generation(group.generation), woke, set(range(group.pods))
        )
        index.retired = set(group.retired)
    _follow_the_pods(cx, job, group, index)
    for pod_rank in sorted(index.dirty):
        if pod_rank < group.pods:
            _classify(cx, job, group, index, pod_rank)
    index.dirty, connections(job).index = set(), index
    return index
