"""Keeps a job's tally true, by sorting again only the seats that something has touched."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import TypeVar

from clusterd.core.context import Context
from clusterd.core.faults import Finding, Part, Veil
from clusterd.core.gang.model import Gang, Presence, RankState, Standing
from clusterd.core.gang.tally import Generation, Seats, Tally
from clusterd.core.pods import Pod, PodPhase
from clusterd.core.prose import listing
from clusterd.core.rescheduling.causes import Kind, faulty_pods
from clusterd.core.state import Job

T = TypeVar("T")

_NAMED = 8
_BUSY = frozenset((RankState.STARTED, RankState.TRAINING))
_FAILED = frozenset((RankState.DEAD, RankState.HUNG))
_STOPPED = _FAILED | {RankState.PARKED, RankState.STOPPED}
_ONLY_DONE = {RankState.DONE}
_NOBODY = Standing(halted=False)


def name_of(job: Job, seat: int) -> str:
    pod = job.roster.original(seat)
    return pod.name if pod else f"of rank {seat}"


def names_of(job: Job, seats: Collection[int]) -> str:
    names = listing("pod", (name_of(job, seat) for seat in islice(seats, _NAMED)))
    return f"{names} and {len(seats) - _NAMED} more" if len(seats) > _NAMED else names


def _ranks_hit(gang: Gang, pod: Pod, finding: Finding) -> range:
    ranks = gang.ranks_of(pod.rank or 0)
    if finding.fault.device in pod.devices and len(pod.devices) == len(ranks):
        position = pod.devices.index(finding.fault.device)
        return ranks[position : position + 1]
    return ranks


def _hardware_faults(job: Job) -> Iterator[tuple[Pod, Finding]]:
    for trouble in job.live_troubles():
        pod = trouble.pod
        if pod.rank is not None and pod.is_live and job.roster.at(pod.rank) == pod:
            for finding in trouble.findings:
                if finding.stops_jobs and (finding.known_to_job or finding.veil is Veil.RETRY):
                    yield pod, finding


def _broken_pods(cx: Context, job: Job, gang: Gang) -> dict[str, str]:
    """Where no new pod can be had, a restart of processes gets its chance if the level allows."""
    broken = {u: c.text for u, c in faulty_pods(cx, job).items() if c.kind is Kind.HARDWARE}
    if not gang.announced:
        return broken
    lasting = {pod.uid for pod, f in _hardware_faults(job) if not f.fault.level.is_transient}
    return {uid: text for uid, text in broken.items() if uid in lasting}


def _why_unfit(job: Job, gang: Gang, tally: Tally, seat: int, pod: Pod | None) -> str:
    member = gang.members.get(seat)
    seated = member if member and member.launcher == gang.seats.get(seat) else None
    if seated and seated.pod and (pod is None or pod.uid != seated.pod):
        return f"pod {name_of(job, seat)} is gone"
    if pod and pod.uid in tally.broken:
        return tally.broken[pod.uid]
    if pod and (pod.terminating or pod.uid in tally.doomed):
        return f"pod {pod.name} is being deleted"
    if pod and pod.phase is PodPhase.FAILED:
        return f"pod {pod.name} has failed"
    if seat in tally.leaving:
        return f"the launcher of pod {name_of(job, seat)} was told to stop"
    return ""


def _is_missing(cx: Context, presence: Presence | None) -> bool:
    """A launcher hangs up on a server that stalls, and then dials again."""
    if presence is None or presence.left is None:
        return presence is None
    standing = presence.standing
    return presence.joined < cx.world.awake_since and not (standing.leaving or standing.is_done)


def _mark(group: Seats, seat: int, belongs: object) -> None:
    if belongs:
        group.add(seat)
    else:
        group.discard(seat)


def _note(table: dict[int, T], seat: int, value: T | None) -> None:
    if value:
        table[seat] = value
    else:
        table.pop(seat, None)


def _sort(cx: Context, job: Job, gang: Gang, tally: Tally, seat: int) -> None:
    presence, member, pod = job.launchers.get(seat), gang.members.get(seat), job.roster.at(seat)
    is_reachable, left = seat not in tally.cut_off, presence.left if presence else None
    standing = presence.standing if presence and left is None and is_reachable else None
    tally.last_left = max(tally.last_left, left or 0)
    _mark(tally.gone, seat, left is not None)
    _mark(tally.leaving, seat, presence and presence.standing.leaving)
    _mark(tally.missing, seat, pod and pod.is_live and is_reachable and _is_missing(cx, presence))
    _mark(tally.newcomers, seat, member and member.launcher != gang.seats.get(seat))
    _note(tally.present, seat, standing)
    _note(tally.unfit, seat, _why_unfit(job, gang, tally, seat, pod))
    _mark(tally.vacant, seat, standing is None or seat in tally.unfit)
    _sort_by_status(tally, seat, standing or _NOBODY)


def _sort_by_status(tally: Tally, seat: int, standing: Standing) -> None:
    current, states, holders, has_raised = tally.current, set(), [], False
    started = bool(standing.ranks) and standing.generation == current.number
    for number, rank in enumerate(standing.ranks, seat * tally.ranks_per_pod):
        states.add(rank.state)
        has_raised = has_raised or bool(rank.error)
        if rank.holds_state and rank.state is RankState.PARKED and not standing.leaving:
            holders.append(number)
        if started and rank.begun_steps > current.begun_steps:
            current.begun_steps = rank.begun_steps
    _mark(tally.done, seat, states == _ONLY_DONE)
    _mark(tally.marking_steps, seat, standing.marks_steps)
    _mark(tally.sharded, seat, standing.sharded)
    _mark(tally.able_to_save, seat, standing.can_save)
    _mark(tally.saving_unasked, seat, standing.can_save and standing.leaving)
    _note(tally.holding, seat, holders)
    _mark(tally.staying, seat, holders and seat not in tally.vacant)

    # A member that is still at an earlier generation may have the order to run on its way.
    knows = seat in tally.newcomers or current.number in (standing.generation, standing.skipped)
    _mark(current.halted, seat, standing.leaving or (standing.halted and knows))
    _mark(current.started, seat, started)
    _mark(current.stalled, seat, started and standing.stalled_seconds and states != _ONLY_DONE)
    _mark(current.starting, seat, started and RankState.STARTED in states)
    _mark(current.busy, seat, started and states & _BUSY)
    _mark(current.stopped, seat, started and states & _STOPPED)
    if started and (has_raised or states & _FAILED):
        current.failed[seat] = None
    else:
        current.failed.pop(seat, None)


def _follow_the_pods(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    roster, episode, cut_off = job.roster, job.record.episode, Seats()
    tally.faults = {}
    for pod, finding in _hardware_faults(job):
        key = f"{pod.uid}|{finding.fault.key}|{finding.fault.since}"
        tally.faults[key] = _ranks_hit(gang, pod, finding)
        if finding.fault.part is Part.NODE:
            cut_off.add(pod.rank or 0)
    broken, doomed = _broken_pods(cx, job, gang), set(episode.doomed if episode else ())
    uids = {uid for uid, _ in broken.items() ^ tally.broken.items()} | (doomed ^ tally.doomed)
    ranks = (roster.pods[uid].rank for uid in uids if uid in roster.pods)
    tally.stale.update(rank for rank in ranks if rank is not None)
    tally.stale |= (cut_off ^ tally.cut_off) | roster.take_changed_ranks()
    tally.broken, tally.doomed, tally.cut_off = broken, doomed, cut_off


def take(cx: Context, job: Job, gang: Gang) -> Tally:
    tally, job.tally, woke = job.tally, None, cx.world.awake_since  # an error leaves none
    if tally is None or (tally.current.number, tally.awake_since) != (gang.generation, woke):
        tally = Tally(gang.ranks_per_pod, Generation(gang.generation), woke, set(range(gang.pods)))
        tally.retired = set(gang.retired)
    _follow_the_pods(cx, job, gang, tally)
    for seat in sorted(tally.stale):
        if seat < gang.pods:
            _sort(cx, job, gang, tally, seat)
    tally.stale, job.tally = set(), tally
    return tally
