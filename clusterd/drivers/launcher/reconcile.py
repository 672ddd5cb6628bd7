"""Moves a worker group to its next phase."""

from collections.abc import Callable

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs import ending
from clusterd.core.model.incidents import Action, EntryKind, Evidence
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing
from clusterd.core.safety import limits

from . import absence, allocation, choice, evidence, spares, vacancy, waiting
from .index import Generation, GroupIndex, connections
from .indexing import names_of, refresh
from .protocol import RankState
from .state import GroupPhase, Member, Stop, WorkerGroup


def _enter(cx: Context, job: Job, group: WorkerGroup, phase: GroupPhase) -> None:
    if phase is not group.phase:
        group.phase, group.entered = phase, cx.now
        cx.log(EntryKind.PHASE, phase, job)
        cx.enqueue(job)


def _fail(cx: Context, job: Job, group: WorkerGroup, rule: str, why: str) -> None:
    what = "left to its launchers to requeue" if group.asks_for_requeue else "stopped for good"
    incident_log.decide(cx, job, Action.EXIT, rule, f"The job is {what}, because {why}.")
    incident = incident_log.incident_of(cx, job)
    cause = f"{incident.cause}; " if incident and rule != "script-bug" else ""
    ending.end(cx, job, succeeded=False, reason=f"{cause}{why}")


def _record_members(job: Job, group: WorkerGroup) -> None:
    pods = {pod_rank: job.roster.at(pod_rank) for pod_rank in group.launcher_ids}
    group.members = {
        s: Member(group.launcher_ids[s], pod.uid if pod else "") for s, pod in pods.items()
    }
    job.roster.predecessors.clear()  # what the launchers state from now on is of these pods


def _start_generation(job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    """Starts a generation with its own rendezvous store, so no earlier rank 0 is needed."""
    known = (max(each.generation, each.skipped) for each in index.present.values())
    group.generation = 1 + max(group.generation, *known)
    group.store = connections(job).launchers[0].launcher.address, index.present[0].port
    group.known_faults, group.displacements = set(index.faults), 0
    _record_members(job, group)
    # No launcher has reported on it yet, so none needs classifying again.
    index.current, index.newcomers = Generation(group.generation), set()


def _begin_stop(
    cx: Context, job: Job, group: WorkerGroup, index: GroupIndex, stalled: float = 0
) -> None:
    reporter = min(index.current.stopped, default=None)
    group.stop, group.reason = Stop(cx.now, stalled, reporter, waiting_since=cx.now), ""
    index.returned.clear()
    _enter(cx, job, group, GroupPhase.STOPPING)


def _gathering(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    # In an allocation, a launcher that is only slow to start keeps its place for a while.
    all_came = len(index.present) == group.pods
    has_waited = bool(group.allocation) and cx.reached(group.entered + spares.LAST_CALL)
    if all_came or has_waited or not group.allocation:
        spares.fill(cx, job, group, index)
    spares.note_shards(job, group, index)
    size = spares.other_size(cx, job, group, index)
    if size and spares.has_waited(cx, group, size, index.quiet_since):
        index = spares.resize(cx, job, group, index, size)
    generations = {0}
    if len(index.present) == group.pods:
        generations = {status.generation for status in index.present.values()}
        group.max_restarts = connections(job).launchers[0].launcher.max_restarts
    if generations != {0} or not index.vacant:
        group.reason = ""
    if generations != {0}:
        # The job is older than this server's memory of it.
        group.generation = max(generations)
        _record_members(job, group)
        _enter(cx, job, group, GroupPhase.RUNNING)
        if len(generations) > 1:
            _begin_stop(cx, job, group, index)
    elif not index.vacant:
        _start_generation(job, group, index)
        _enter(cx, job, group, GroupPhase.RUNNING)
    elif all_came and has_waited:
        _begin_stop(cx, job, group, index)  # no spare has come for a faulty node
    elif (group.standalone or group.allocation) and waiting.is_overdue(
        cx, index, group.entered + cx.waits.report_timeout
    ):
        waited = duration(cx.waits.report_timeout)
        why = f"{listing('pod', index.vacant)} had no launcher on sound hardware in {waited}"
        _fail(cx, job, group, "no-launcher", why)


def _is_done(job: Job, index: GroupIndex) -> bool:
    """Returns whether all ranks have finished. A finished launcher may have left already."""
    if not 0 < len(index.present) == len(index.done) == len(index.current.started):
        return False
    absent = (connections(job).launchers.get(pod_rank) for pod_rank in index.vacant)
    return not (index.unheard or index.unfit) and all(
        each is None or each.status.is_done for each in absent
    )


def _stalled_seconds(index: GroupIndex) -> float:
    """Returns how long the job has stalled, once every launcher says that it has."""
    stalled = index.current.stalled
    if index.unheard or len(stalled) + len(index.done) < len(index.present):
        return 0
    if not (index.marking_steps or index.current.is_stuck_in_a_collective):
        return 0
    return min((index.present[pod_rank].stalled_seconds for pod_rank in stalled), default=0)


def is_called_off(group: WorkerGroup, index: GroupIndex) -> bool:
    return len(index.leaving) == len(group.launcher_ids)


def _running(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    group.known_faults &= index.faults.keys()
    resuming = group.phase is GroupPhase.RESUMING
    spares.note_shards(job, group, index)
    if group.standalone and is_called_off(group, index) and not connections(job).spares:
        return
    if _is_done(job, index):
        _enter(cx, job, group, GroupPhase.DONE)
        if group.standalone:
            ending.end(cx, job, succeeded=True, reason="every rank succeeded")
    elif (
        index.unfit
        or index.newcomers
        or index.faults.keys() - group.known_faults
        or index.current.stopped
        or (resuming and len(index.vacant) > len(index.unheard))
        or spares.should_take_over(cx, job, index)
    ):
        _begin_stop(cx, job, group, index)
    elif stalled := _stalled_seconds(index):
        _begin_stop(cx, job, group, index, stalled)
    elif not resuming and spares.should_grow(cx, job, group, index):
        arrival = Evidence(cx.now, "more launchers have come", disruption=True)
        incident_log.attach_evidence(cx, job, arrival)
        _begin_stop(cx, job, group, index)
    elif resuming and _trains_again(group, index):
        evidence.of_resuming(cx, job, group, index)
        group.begun_steps = 0
        _enter(cx, job, group, GroupPhase.RUNNING)


def _trains_again(group: WorkerGroup, index: GroupIndex) -> bool:
    current = index.current
    if len(current.started) < group.pods:
        return False
    if group.marks_steps:
        return not current.starting
    return bool(current.training) or not group.shows_progress


def _has_halted(index: GroupIndex) -> bool:
    return not index.unheard and len(index.current.halted) == len(index.present)


def _update_stop(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> Stop:
    stop = group.stop
    assert stop is not None
    for key in index.faults.keys() - group.known_faults:
        stop.faulty_ranks.update(index.faults[key])
    group.begun_steps = max(group.begun_steps, index.current.begun_steps)
    evidence.of_failures(cx, job, index)
    return stop


def _decide(cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex) -> None:
    """Chooses a strategy on every pass, since a second fault can rule the first choice out."""
    chosen = choice.choose(cx, job, group, stop, index)
    if stop.strategy is None:
        paces = (connected.status.step_seconds for connected in connections(job).launchers.values())
        group.step_seconds = max(paces, default=0) or group.step_seconds
        evidence.of_the_stop(cx, job, group, stop, index)
        rule, why = choice.charge(job, group, stop, index, chosen.strategy)
        if rule:
            _fail(cx, job, group, rule, why)
            return
    if chosen.strategy is Strategy.DUMP:
        stop.saver = choice.saver(stop, index)
    saved = stop.dump == ""
    if chosen.strategy is not stop.strategy and not saved:
        choice.explain(cx, job, group, stop, index, chosen)
    stop.strategy = chosen.strategy
    if chosen.strategy is Strategy.DUMP:
        _enter(cx, job, group, GroupPhase.SAVING)
    elif vacant := index.vacant:
        _enter(cx, job, group, GroupPhase.AWAITING_PODS)
        if group.allocation:
            _leave_allocation(cx, job, group, stop, index)
        else:
            _give_up_if_late(cx, job, group, stop, vacant)
    else:
        _resume(cx, job, group, stop, index)


def _leave_allocation(
    cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex
) -> None:
    """Has the job started again, by the server or else by its launchers, since no pod will come."""
    if not allocation.is_stranded(cx, job, group, stop, index):
        stop.stranded = ()
    elif allocation.may_be_requeued(cx, job, group):
        stop.stranded = tuple(sorted(index.vacant))
        _give_up_if_late(cx, job, group, stop, index.vacant)
    else:
        # Nothing keeps the job off a faulty node then. A dead one gets no job anyway.
        is_there = index.vacant & (index.present.keys() - index.leaving)
        group.asks_for_requeue = not (is_there or job.spec.controller.objections)
        why = f"no spare can take the place of {names_of(job, index.vacant)}"
        _fail(cx, job, group, "no-spare", why)


def _give_up_if_late(
    cx: Context, job: Job, group: WorkerGroup, stop: Stop, vacant: set[int]
) -> None:
    """Fails a job whose pods do not come, unless a rescheduling or a person is awaited."""
    if limits.why_paused(cx):
        cx.world.refused_jobs.add(job.id)
    if job.record.attempt or job.id in cx.world.refused_jobs:
        stop.waiting_since = None
        return
    stop.waiting_since = stop.waiting_since or cx.now
    if cx.overdue(stop.waiting_since + job.policy.replacement_timeout):
        pods = names_of(job, vacant)
        why = f"no replacement for {pods} came in {duration(job.policy.replacement_timeout)}"
        _fail(cx, job, group, "no-replacement", why)


def _resume(cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex) -> None:
    retrying = stop.strategy is Strategy.RETRY
    if retrying:
        group.retried_at = index.finished_steps
    group.keep_processes = stop.strategy in choice.KEEP_PROCESSES
    group.replace = () if retrying else tuple(sorted(stop.faulty_ranks | index.raised.keys()))
    group.stop = None
    _start_generation(job, group, index)
    _enter(cx, job, group, GroupPhase.RESUMING)


def _resume_in_size(
    cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex, size: int
) -> None:
    """Restarts every rank, since a process cannot learn another WORLD_SIZE."""
    if stop.strategy is None:
        evidence.of_the_stop(cx, job, group, stop, index)
    pods = f"{size} pod{'s' * (size > 1)}"
    group.reason = f"The job goes on with {pods} in place of {group.pods}. Every rank restarts."
    action = Action.SCALE_IN if size < group.pods else Action.EXIT
    incident_log.decide(cx, job, action, "other-size", group.reason)
    group.keep_processes, group.replace, group.stop = False, (), None
    _start_generation(job, group, spares.resize(cx, job, group, index, size))
    _enter(cx, job, group, GroupPhase.RESUMING)


def _drop_stragglers(
    cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex
) -> None:
    """Kills ranks that are slow to halt, early if a peer that stays has their state."""
    waits, spare = cx.waits, choice.is_held(stop, index, index.staying)
    stop.spare_since = (stop.spare_since or cx.now) if spare else None
    deadline = stop.began + waits.report_timeout
    if stop.spare_since:
        deadline = min(deadline, stop.spare_since + waits.straggler_wait)
    quiet = min(waits.straggler_wait, waits.report_timeout)
    if not (index.current.busy and waiting.is_over(cx, index, deadline, quiet)):
        return
    if busy := index.in_state(RankState.STARTED, RankState.TRAINING).keys() - stop.late:
        stop.late |= busy
        text = (
            f"{listing('rank', busy)}: still busy after {duration(cx.now - stop.began)}, so killed"
        )
        cx.log(EntryKind.DECISION, text, job)


def _stopping(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    stop = _update_stop(cx, job, group, index)
    if group.allocation and allocation.is_being_stopped(index):
        return  # the platform is ending the job, and there is nothing to decide
    if _has_halted(index):
        if index.returned & index.gone:
            # A straggler that comes back once more gets no more time, unless we were late.
            waiting.watch(cx, index, cx.waits.straggler_wait)
        spares.note_shards(job, group, index)
        if size := spares.other_size(cx, job, group, index):
            _resume_in_size(cx, job, group, stop, index, size)
        elif not spares.fill(cx, job, group, index):
            _decide(cx, job, group, stop, index)
        return
    _drop_stragglers(cx, job, group, stop, index)
    limit = 2 * cx.waits.report_timeout
    if waiting.is_overdue(cx, index, max(stop.began, group.entered) + limit):
        late = sorted((index.present.keys() - index.current.halted) | index.unheard)
        _fail(cx, job, group, "no-halt", f"{names_of(job, late)} did not halt in {duration(limit)}")


def _saving(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    stop = _update_stop(cx, job, group, index)
    if (pod_rank := stop.saver // group.ranks_per_pod) in index.unheard:
        return
    if stop.saver not in choice.holders(stop, index, [pod_rank]):
        _enter(cx, job, group, GroupPhase.STOPPING)
        return
    stop.dump = index.rank(stop.saver).save_error
    if stop.dump is None and waiting.is_overdue(cx, index, group.entered + cx.waits.report_timeout):
        stop.dump = f"it took over {duration(cx.waits.report_timeout)}"
    if stop.dump is not None:
        evidence.of_saving(cx, job, group, stop)
        _enter(cx, job, group, GroupPhase.AWAITING_PODS)


_HANDLERS: dict[GroupPhase, Callable[[Context, Job, WorkerGroup, GroupIndex], None]] = {
    GroupPhase.GATHERING: _gathering,
    GroupPhase.RUNNING: _running,
    GroupPhase.STOPPING: _stopping,
    GroupPhase.SAVING: _saving,
    GroupPhase.AWAITING_PODS: _stopping,
    GroupPhase.RESUMING: _running,
}


def reconcile(cx: Context, job: Job, group: WorkerGroup) -> None:
    if group.stop and job.record.attempt:
        group.stop.waiting_since = None
    if handler := _HANDLERS.get(group.phase):
        index = refresh(cx, job, group)
        waiting.await_missing(cx, index)
        group.marks_steps |= bool(index.marking_steps)
        handler(cx, job, group, index)
        index = connections(job).index or index  # another, if the size has changed
        absence.warn_peers(cx, job, group, index)
        if group.standalone and not group.allocation:
            vacancy.ask_for_person(cx, job, group, index)
