"""Chooses a strategy for a stopped worker group, and decides when the job has failed for good."""

from collections.abc import Iterable, Iterator

from clusterd.core.context import Context
from clusterd.core.jobs import strategy
from clusterd.core.jobs.rescheduling.decision import budget
from clusterd.core.jobs.strategy import Choice
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing

from .evidence import exception_of
from .index import GroupIndex, connections
from .indexing import names_of
from .protocol import RankState
from .state import Stop, WorkerGroup

DEFAULT_RESTARTS = 3
KEEP_PROCESSES = (Strategy.RETRY, Strategy.IN_PLACE, Strategy.RECOVER)
_OFFERS = frozenset((*KEEP_PROCESSES, Strategy.DUMP))
_REMEMBERED_EXCEPTIONS = 16
_LONG_RUN = 3600


def restart_budget(job: Job, group: WorkerGroup) -> tuple[int, str]:
    if group.max_restarts is not None:
        return group.max_restarts, "--max-restarts"
    return budget(job.policy) or (DEFAULT_RESTARTS, "--max-restarts")


def holders(stop: Stop, index: GroupIndex, pod_ranks: Iterable[int]) -> Iterator[int]:
    """Yields the ranks in those pods that hold a copy of the state that can be trusted."""
    ranks = (rank for pod_rank in pod_ranks for rank in index.holding.get(pod_rank, ()))
    return (rank for rank in ranks if rank not in stop.faulty_ranks and rank not in stop.late)


def is_held(stop: Stop, index: GroupIndex, pod_ranks: Iterable[int]) -> bool:
    return next(holders(stop, index, pod_ranks), None) is not None


def saver(stop: Stop, index: GroupIndex) -> int:
    """Returns the holder that has finished the most steps."""
    ranks = holders(stop, index, index.holding)
    return min(ranks, key=lambda number: (-index.rank(number).finished_steps, number))


def _to_replace(group: WorkerGroup, stop: Stop, index: GroupIndex) -> set[int]:
    lost = stop.faulty_ranks | stop.late
    for pod_rank in range(group.pods):
        if len(holding := index.holding.get(pod_rank, ())) < group.ranks_per_pod:
            lost.update(rank for rank in group.ranks_of(pod_rank) if rank not in holding)
    return lost


def _has_raised(index: GroupIndex, number: int) -> bool:
    return number // index.ranks_per_pod in index.current.failed and bool(index.rank(number).error)


def _why_no_state(group: WorkerGroup, index: GroupIndex) -> str:
    if not group.marks_steps:
        return "the script does not name its state to clusterd.client.training"
    if index.restarting:
        why = index.present[min(index.restarting)].why_restarts
        return f"{why}, so the ranks cannot join a new group"
    if index.saving_unasked:
        return "the state is only in pods that are stopping, and save it unasked"
    return "no rank that is sound and still running holds the state"


def _obstacles(
    cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex
) -> dict[Strategy, str]:
    vacant = index.vacant
    if stop.dump is not None:
        why = f"the dump failed: {stop.dump}" if stop.dump else "a last checkpoint is saved"
        return dict.fromkeys(_OFFERS, why)
    if not is_held(stop, index, index.holding):
        return dict.fromkeys(_OFFERS, _why_no_state(group, index))
    found = {}
    if not index.able_to_save:
        found[Strategy.DUMP] = "the script names no folder for checkpoints"
    if all(_has_raised(index, rank) for rank in holders(stop, index, index.staying)):
        staying = is_held(stop, index, index.staying)
        why = "every rank has raised" if staying else "the state is only in pods that must go"
        found |= dict.fromkeys((Strategy.IN_PLACE, Strategy.RECOVER), why)
    if vacant or stop.strategy is Strategy.RECOVER or (group.allocation and index.newcomers):
        why = f"{names_of(job, vacant)} must be replaced" if vacant else "a pod was lost"
        found |= dict.fromkeys((Strategy.RETRY, Strategy.IN_PLACE), why)
        if vacant and group.allocation:
            found[Strategy.RECOVER] = f"no spare can take the place of {names_of(job, vacant)}"
        elif vacant and cx.overdue(stop.began + job.policy.replacement_timeout):
            waited = duration(job.policy.replacement_timeout)
            found[Strategy.RECOVER] = f"no replacement for {names_of(job, vacant)} came in {waited}"
    elif lost := _to_replace(group, stop, index):
        found[Strategy.RETRY] = f"{listing('rank', lost)} must start anew"
    elif group.retried_at == index.finished_steps:
        found[Strategy.RETRY] = "it was tried on this step, and failed"
    return found


def _configured(job: Job, group: WorkerGroup) -> frozenset[Strategy]:
    if job.policy.protected is not None:
        return group.strategies
    return job.policy.strategies if job.policy.process_recovery else frozenset()


def choose(cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex) -> Choice:
    configured, obstacles = _configured(job, group), _obstacles(cx, job, group, stop, index)
    return strategy.choose(job, "cheapest-available", configured, _OFFERS, obstacles)


def _how_all_restart(group: WorkerGroup, stop: Stop, index: GroupIndex) -> str:
    if not group.marks_steps:
        return "Every rank restarts, and the script must resume by itself"
    lost = len(index.vacant | index.newcomers)
    if not group.copy_every or lost == group.pods or stop.dump == "":
        return "Every rank restarts from the last checkpoint, if there is one"
    what = "Every rank restarts and takes its state from memory"
    if group.copy_every > 1:
        what += f", with up to {group.copy_every} steps to redo"
    # Each part has one copy in another pod.
    return f"{what}, unless a part was only in the pods that are lost" if lost > 1 else what


def _spares_take_over(job: Job, group: WorkerGroup, index: GroupIndex) -> str:
    if not (group.allocation and (places := index.newcomers & index.present.keys())):
        return ""
    nodes = listing("spare", (connections(job).launchers[each].launcher.node for each in places))
    ranks = listing("rank", (rank for each in places for rank in group.ranks_of(each)))
    return f"The {nodes} take{'s' * (len(places) == 1)} over {ranks}"


def _what_happens(
    job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex, chosen: Strategy
) -> str:
    if chosen is Strategy.RETRY:
        return "The ranks form a new group and redo the step"
    if group.allocation and index.vacant:
        saves = f"Rank {stop.saver} saves a checkpoint. " * (chosen is Strategy.DUMP)
        return f"{saves}The job can go on only in a new allocation"
    if chosen is Strategy.DUMP:
        return f"Rank {stop.saver} saves a checkpoint, and then every rank restarts"
    spares = _spares_take_over(job, group, index)
    if chosen is Strategy.EXIT:
        return ". ".join(filter(None, (spares, _how_all_restart(group, stop, index))))
    if vacant := index.vacant:
        return f"The other ranks wait for a replacement for {names_of(job, vacant)}"
    lost = _to_replace(group, stop, index) | index.raised.keys()
    if not lost:
        return "The ranks form a new group and redo the step"
    if spares:
        return f"{spares}, and the state comes from a peer"
    return f"The standby takes over {listing('rank', lost)}, and the state comes from a peer"


def explain(
    cx: Context,
    job: Job,
    group: WorkerGroup,
    stop: Stop,
    index: GroupIndex,
    choice: Choice,
) -> None:
    what = _what_happens(job, group, stop, index, choice.strategy)
    group.reason = strategy.record(cx, job, choice, _configured(job, group), what)


def refill_if_further(job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    """Refills the budgets of a job that has got further than ever, which no crash loop does."""
    record, steps = job.record, index.current.begun_steps
    is_full = not group.restarts and record.reschedulings == record.free_reschedulings
    # A sound run's record is not stored again for each report.
    if steps <= group.furthest or (is_full and group.stop is None):
        return
    group.furthest = steps
    _refill(job, group)


def _refill_after_a_long_run(job: Job, group: WorkerGroup, stop: Stop, steps: int) -> None:
    """For a script that may count from 0 at each start, if it has not died where it last did."""
    before, since = group.ran_seconds, group.resumed_at
    ran = group.ran_seconds = 0 if since is None else stop.began - since
    group.resumed_at = None
    is_elsewhere = abs(steps - group.stopped_at) > 2 if steps else abs(ran - before) > ran / 10
    if ran >= _LONG_RUN and is_elsewhere:
        _refill(job, group)


def _refill(job: Job, group: WorkerGroup) -> None:
    record, group.restarts = job.record, 0
    record.free_reschedulings, record.crash_rounds = record.reschedulings, ()
    if record.attempt:
        record.attempt.is_free = True


def charge(
    job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex, chosen: Strategy
) -> tuple[str, str]:
    """Counts a stop against the budget. Returns a rule and a reason if the job must fail."""
    refill_if_further(job, group, index)
    earlier, steps = set(group.exceptions), index.finished_steps
    if not group.marks_steps:
        _refill_after_a_long_run(job, group, stop, steps)
    advanced, group.stopped_at = steps > group.stopped_at, steps
    # Lost pods have the budget of reschedulings, and bad hardware is not the script's fault.
    if stop.faulty_ranks or index.newcomers or index.vacant:
        return "", ""
    for number, rank in index.raised.items():
        if rank.state is RankState.DEAD:  # it raised outside any step that we know of
            continue
        if (rank.finished_steps, rank.error) in earlier:
            text = f"{exception_of(number, rank)} a second time, so the fault is in the script"
            return "script-bug", text
        group.exceptions.append((rank.finished_steps, rank.error))
    del group.exceptions[:-_REMEMBERED_EXCEPTIONS]
    if advanced and chosen in KEEP_PROCESSES:
        return "", ""
    limit, name = restart_budget(job, group)
    if group.restarts >= limit:
        return "budget-spent", f"its budget is spent: {name} allows {limit} restarts"
    group.restarts += 1
    return "", ""
