"""Moves a launched job one phase on, and says what its launchers are to do."""

from collections.abc import Callable

from clusterd.core import casebook, ending
from clusterd.core.context import Context
from clusterd.core.effects import Ordered
from clusterd.core.gang import choice, evidence, vacancy, waiting
from clusterd.core.gang.model import Gang, GangPhase, Member, OrderKind, Orders, RankState, Stop
from clusterd.core.gang.survey import names_of, take
from clusterd.core.gang.tally import Generation, Tally
from clusterd.core.incidents import Action, EntryKind
from clusterd.core.policy import Strategy
from clusterd.core.prose import duration, listing
from clusterd.core.safety import limits
from clusterd.core.state import Job


def _enter(cx: Context, job: Job, gang: Gang, phase: GangPhase) -> None:
    if phase is not gang.phase:
        gang.phase, gang.entered = phase, cx.now
        cx.log(EntryKind.PHASE, phase, job)
        cx.touch(job)


def _fail(cx: Context, job: Job, gang: Gang, rule: str, why: str) -> None:
    casebook.decide(cx, job, Action.EXIT, rule, f"The job is stopped for good, because {why}.")
    incident = casebook.incident_of(cx, job)
    cause = f"{incident.cause}; " if incident and rule != "script-bug" else ""
    ending.end(cx, job, succeeded=False, reason=f"{cause}{why}")


def _seat_members(job: Job, gang: Gang) -> None:
    pods = {seat: job.roster.at(seat) for seat in gang.seats}
    gang.members = {s: Member(gang.seats[s], pod.uid if pod else "") for s, pod in pods.items()}
    job.roster.predecessors.clear()  # what the launchers state from now on is of these pods


def _start_generation(job: Job, gang: Gang, tally: Tally) -> None:
    """Each generation has a store of its own, so nothing of an earlier rank 0 is needed."""
    known = (max(each.generation, each.skipped) for each in tally.present.values())
    gang.generation = 1 + max(gang.generation, *known)
    gang.store = job.launchers[0].launcher.address, tally.present[0].port
    gang.known_faults, gang.displacements = set(tally.faults), 0
    _seat_members(job, gang)
    # Nobody has stated anything of it yet, so no seat needs sorting again.
    tally.current, tally.newcomers = Generation(gang.generation), set()


def _begin_stop(cx: Context, job: Job, gang: Gang, tally: Tally, stalled: float = 0) -> None:
    reporter = min(tally.current.stopped, default=None)
    gang.stop, gang.reason = Stop(cx.now, stalled, reporter, waiting_since=cx.now), ""
    tally.returned.clear()
    _enter(cx, job, gang, GangPhase.STOPPING)


def _gathering(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    generations = {0}
    if len(tally.present) == gang.pods:
        generations = {standing.generation for standing in tally.present.values()}
        gang.max_restarts = job.launchers[0].launcher.max_restarts
    if generations != {0} or not tally.vacant:
        gang.reason = ""
    if generations != {0}:
        # The job is older than this server's memory of it.
        gang.generation = max(generations)
        _seat_members(job, gang)
        _enter(cx, job, gang, GangPhase.RUNNING)
        if len(generations) > 1:
            _begin_stop(cx, job, gang, tally)
    elif not tally.vacant:
        _start_generation(job, gang, tally)
        _enter(cx, job, gang, GangPhase.RUNNING)
    elif gang.announced and waiting.is_overdue(cx, tally, gang.entered + cx.waits.report_timeout):
        waited = duration(cx.waits.report_timeout)
        why = f"{listing('pod', tally.vacant)} had no launcher on sound hardware in {waited}"
        _fail(cx, job, gang, "no-launcher", why)


def _is_done(job: Job, tally: Tally) -> bool:
    """A launcher whose ranks have finished does not wait long for a server that is away."""
    if not 0 < len(tally.present) == len(tally.done) == len(tally.current.started):
        return False
    absent = (job.launchers.get(seat) for seat in tally.vacant)
    return not (tally.unheard or tally.unfit) and all(
        each is None or each.standing.is_done for each in absent
    )


def _stalled_seconds(tally: Tally) -> float:
    """While any rank is within its allowance, the others may be waiting for it."""
    stalled = tally.current.stalled
    if tally.unheard or len(stalled) + len(tally.done) < len(tally.present):
        return 0
    return min((tally.present[seat].stalled_seconds for seat in stalled), default=0)


def is_called_off(gang: Gang, tally: Tally) -> bool:
    return len(tally.leaving) == len(gang.seats)


def _running(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    gang.known_faults &= tally.faults.keys()
    resuming = gang.phase is GangPhase.RESUMING
    if gang.announced and is_called_off(gang, tally):
        return
    if _is_done(job, tally):
        _enter(cx, job, gang, GangPhase.DONE)
        if gang.announced:
            ending.end(cx, job, succeeded=True, reason="every rank succeeded")
    elif (
        tally.unfit
        or tally.newcomers
        or tally.faults.keys() - gang.known_faults
        or tally.current.stopped
        or (resuming and len(tally.vacant) > len(tally.unheard))
    ):
        _begin_stop(cx, job, gang, tally)
    elif stalled := _stalled_seconds(tally):
        _begin_stop(cx, job, gang, tally, stalled)
    elif resuming and _trains_again(gang, tally):
        evidence.of_resuming(cx, job, gang, tally)
        gang.begun_steps = 0
        _enter(cx, job, gang, GangPhase.RUNNING)


def _trains_again(gang: Gang, tally: Tally) -> bool:
    current = tally.current
    return len(current.started) == gang.pods and not (gang.marks_steps and current.starting)


def _has_halted(tally: Tally) -> bool:
    return not tally.unheard and len(tally.current.halted) == len(tally.present)


def _take_stock(cx: Context, job: Job, gang: Gang, tally: Tally) -> Stop:
    stop = gang.stop
    assert stop is not None
    for key in tally.faults.keys() - gang.known_faults:
        stop.suspects.update(tally.faults[key])
    gang.begun_steps = max(gang.begun_steps, tally.current.begun_steps)
    evidence.of_failures(cx, job, tally)
    return stop


def _decide(cx: Context, job: Job, gang: Gang, stop: Stop, tally: Tally) -> None:
    """It is asked again at every look, since a second fault can undo the first answer."""
    chosen = choice.choose(cx, job, gang, stop, tally)
    if stop.strategy is None:
        paces = (presence.standing.step_seconds for presence in job.launchers.values())
        gang.step_seconds = max(paces, default=0) or gang.step_seconds
        evidence.of_the_stop(cx, job, gang, stop, tally)
        rule, why = choice.charge(job, gang, stop, tally, chosen.strategy)
        if rule:
            _fail(cx, job, gang, rule, why)
            return
    if chosen.strategy is Strategy.DUMP:
        stop.saver = choice.saver(stop, tally)
    saved = stop.dump == ""
    if chosen.strategy is not stop.strategy and not saved:
        choice.explain(cx, job, gang, stop, tally, chosen)
    stop.strategy = chosen.strategy
    if chosen.strategy is Strategy.DUMP:
        _enter(cx, job, gang, GangPhase.SAVING)
    elif vacant := tally.vacant:
        _enter(cx, job, gang, GangPhase.AWAITING_PODS)
        _give_up_if_late(cx, job, gang, stop, vacant)
    else:
        _resume(cx, job, gang, stop, tally)


def _give_up_if_late(cx: Context, job: Job, gang: Gang, stop: Stop, vacant: set[int]) -> None:
    """A rescheduling has deadlines of its own, and a limit on harm waits for a person."""
    if limits.why_paused(cx):
        cx.world.refused_jobs.add(job.id)
    if job.record.episode or job.id in cx.world.refused_jobs:
        stop.waiting_since = None
        return
    stop.waiting_since = stop.waiting_since or cx.now
    if cx.overdue(stop.waiting_since + job.policy.replacement_timeout):
        pods = names_of(job, vacant)
        why = f"no replacement for {pods} came in {duration(job.policy.replacement_timeout)}"
        _fail(cx, job, gang, "no-replacement", why)


def _resume(cx: Context, job: Job, gang: Gang, stop: Stop, tally: Tally) -> None:
    retrying = stop.strategy is Strategy.RETRY
    if retrying:
        gang.retried_at = tally.finished_steps
    gang.keep_processes = stop.strategy in choice.KEEP_PROCESSES
    gang.replace = () if retrying else tuple(sorted(stop.suspects | tally.raised.keys()))
    gang.stop = None
    _start_generation(job, gang, tally)
    _enter(cx, job, gang, GangPhase.RESUMING)


def _drop_stragglers(cx: Context, job: Job, gang: Gang, stop: Stop, tally: Tally) -> None:
    """A rank in a long evaluation would have to redo it anyway, and a peer has its state."""
    waits, spare = cx.waits, choice.is_held(stop, tally, tally.staying)
    stop.spare_since = (stop.spare_since or cx.now) if spare else None
    deadline = stop.began + waits.report_timeout
    if stop.spare_since:
        deadline = min(deadline, stop.spare_since + waits.straggler_wait)
    quiet = min(waits.straggler_wait, waits.report_timeout)
    if not (tally.current.busy and waiting.is_over(cx, tally, deadline, quiet)):
        return
    if busy := tally.in_state(RankState.STARTED, RankState.TRAINING).keys() - stop.late:
        stop.late |= busy
        text = (
            f"{listing('rank', busy)}: still busy after {duration(cx.now - stop.began)}, so killed"
        )
        cx.log(EntryKind.DECISION, text, job)


def _stopping(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    stop = _take_stock(cx, job, gang, tally)
    if _has_halted(tally):
        if tally.returned & tally.gone:
            # A straggler that comes back once more gets no more time, unless we were late.
            waiting.watch(cx, tally, cx.waits.straggler_wait)
        _decide(cx, job, gang, stop, tally)
        return
    _drop_stragglers(cx, job, gang, stop, tally)
    limit = 2 * cx.waits.report_timeout
    if waiting.is_overdue(cx, tally, max(stop.began, gang.entered) + limit):
        late = sorted((tally.present.keys() - tally.current.halted) | tally.unheard)
        _fail(cx, job, gang, "no-halt", f"{names_of(job, late)} did not halt in {duration(limit)}")


def _saving(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    stop = _take_stock(cx, job, gang, tally)
    if (seat := stop.saver // gang.ranks_per_pod) in tally.unheard:
        return
    if stop.saver not in choice.holders(stop, tally, [seat]):
        _enter(cx, job, gang, GangPhase.STOPPING)
        return
    stop.dump = tally.rank(stop.saver).save_error
    if stop.dump is None and waiting.is_overdue(cx, tally, gang.entered + cx.waits.report_timeout):
        stop.dump = f"it took over {duration(cx.waits.report_timeout)}"
    if stop.dump is not None:
        evidence.of_saving(cx, job, gang, stop)
        _enter(cx, job, gang, GangPhase.AWAITING_PODS)


_HANDLERS: dict[GangPhase, Callable[[Context, Job, Gang, Tally], None]] = {
    GangPhase.GATHERING: _gathering,
    GangPhase.RUNNING: _running,
    GangPhase.STOPPING: _stopping,
    GangPhase.SAVING: _saving,
    GangPhase.AWAITING_PODS: _stopping,
    GangPhase.RESUMING: _running,
}


def advance(cx: Context, job: Job, gang: Gang) -> None:
    if gang.stop and job.record.episode:
        gang.stop.waiting_since = None
    if handler := _HANDLERS.get(gang.phase):
        tally = take(cx, job, gang)
        waiting.mind_the_missing(cx, tally)
        gang.marks_steps |= bool(tally.marking_steps)
        handler(cx, job, gang, tally)
        if gang.announced:
            vacancy.ask_for_person(cx, job, gang, tally)


def keeps_its_pods(job: Job, gang: Gang) -> bool:
    """No pod is deleted while it may hold the only copy of the state."""
    unsaved = gang.phase in (GangPhase.STOPPING, GangPhase.SAVING)
    return gang.announced or unsaved or job.record.ending is not None


def _members(job: Job, gang: Gang) -> frozenset[str]:
    given = job.orders
    if given and (given.kind, given.generation) == (OrderKind.RUN, gang.generation):
        return given.members
    return frozenset(member.launcher for member in gang.members.values())


def _orders(cx: Context, job: Job, gang: Gang) -> Orders:
    if ended := job.record.ending:
        return Orders(OrderKind.END, gang.generation, ended.reason, succeeded=ended.succeeded)
    if gang.phase is GangPhase.DONE:
        return Orders(OrderKind.END, gang.generation, succeeded=True)
    reason, own = vacancy.reasons(cx, job, gang)
    if gang.phase is GangPhase.GATHERING:
        return Orders(OrderKind.WAIT, reason=reason, own_reasons=own)
    if stop := gang.stop:
        kind = OrderKind.SAVE if gang.phase is GangPhase.SAVING else OrderKind.HALT
        doomed = tuple(sorted(stop.suspects | stop.late))
        return Orders(
            kind, gang.generation, reason, replace=doomed, saver=stop.saver, own_reasons=own
        )
    return Orders(
        OrderKind.RUN,
        gang.generation,
        gang.reason,
        _members(job, gang),
        gang.store,
        gang.keep_processes,
        gang.replace,
        max_restarts=choice.restart_budget(job, gang)[0],
    )


def give_orders(cx: Context, job: Job, gang: Gang) -> None:
    if (orders := _orders(cx, job, gang)) != job.orders:
        job.orders = orders
        cx.effects.append(Ordered(job.id, orders))
