"""What stands in the way of each strategy, and when the job has failed for good."""

from collections.abc import Iterable, Iterator

from clusterd.core import casebook
from clusterd.core.context import Context
from clusterd.core.flows import Recovery
from clusterd.core.gang.evidence import exception_of
from clusterd.core.gang.model import Gang, Stop
from clusterd.core.gang.survey import names_of
from clusterd.core.gang.tally import Tally
from clusterd.core.incidents import Action
from clusterd.core.policy import Strategy
from clusterd.core.prose import duration, listing
from clusterd.core.recovery import strategy
from clusterd.core.rescheduling.verdict import budget
from clusterd.core.state import Job

DEFAULT_RESTARTS = 3
KEEP_PROCESSES = (Strategy.RETRY, Strategy.IN_PLACE, Strategy.RECOVER)
_OFFERS = frozenset((*KEEP_PROCESSES, Strategy.DUMP))
_REMEMBERED_EXCEPTIONS = 16


def restart_budget(job: Job, gang: Gang) -> tuple[int, str]:
    if gang.max_restarts is not None:
        return gang.max_restarts, "--max-restarts"
    return budget(job.policy) or (DEFAULT_RESTARTS, "--max-restarts")


def holders(stop: Stop, tally: Tally, seats: Iterable[int]) -> Iterator[int]:
    """The ranks of those seats whose state can be trusted."""
    ranks = (rank for seat in seats for rank in tally.holding.get(seat, ()))
    return (rank for rank in ranks if rank not in stop.suspects and rank not in stop.late)


def is_held(stop: Stop, tally: Tally, seats: Iterable[int]) -> bool:
    return next(holders(stop, tally, seats), None) is not None


def saver(stop: Stop, tally: Tally) -> int:
    """The holder that has got furthest."""
    ranks = holders(stop, tally, tally.holding)
    return min(ranks, key=lambda number: (-tally.rank(number).finished_steps, number))


def _to_replace(gang: Gang, stop: Stop, tally: Tally) -> set[int]:
    lost = stop.suspects | stop.late
    for seat in range(gang.pods):
        if len(holding := tally.holding.get(seat, ())) < gang.ranks_per_pod:
            lost.update(rank for rank in gang.ranks_of(seat) if rank not in holding)
    return lost


def _has_raised(tally: Tally, number: int) -> bool:
    return number // tally.ranks_per_pod in tally.current.failed and bool(tally.rank(number).error)


def _why_no_state(gang: Gang, tally: Tally) -> str:
    if not gang.marks_steps:
        return "the script does not name its state to clusterd.client.training"
    if tally.sharded:
        return "the state is sharded, so no peer has a copy"
    if tally.saving_unasked:
        return "the state is only in pods that are stopping, and save it unasked"
    return "no sound rank holds the state"


def _obstacles(cx: Context, job: Job, gang: Gang, stop: Stop, tally: Tally) -> dict[Strategy, str]:
    vacant = tally.vacant
    if stop.dump is not None:
        why = f"the dump failed: {stop.dump}" if stop.dump else "a last checkpoint is saved"
        return dict.fromkeys(_OFFERS, why)
    if not is_held(stop, tally, tally.holding):
        return dict.fromkeys(_OFFERS, _why_no_state(gang, tally))
    found = {}
    if not tally.able_to_save:
        found[Strategy.DUMP] = "the script names no folder for checkpoints"
    if all(_has_raised(tally, rank) for rank in holders(stop, tally, tally.staying)):
        staying = is_held(stop, tally, tally.staying)
        why = "every rank has raised" if staying else "the state is only in pods that must go"
        found |= dict.fromkeys((Strategy.IN_PLACE, Strategy.RECOVER), why)
    if vacant or stop.strategy is Strategy.RECOVER:
        why = f"{names_of(job, vacant)} must be replaced" if vacant else "a pod was lost"
        found |= dict.fromkeys((Strategy.RETRY, Strategy.IN_PLACE), why)
        if vacant and cx.overdue(stop.began + job.policy.replacement_timeout):
            waited = duration(job.policy.replacement_timeout)
            found[Strategy.RECOVER] = f"no replacement for {names_of(job, vacant)} came in {waited}"
    elif lost := _to_replace(gang, stop, tally):
        found[Strategy.RETRY] = f"{listing('rank', lost)} must start anew"
    elif gang.retried_at == tally.finished_steps:
        found[Strategy.RETRY] = "it was tried on this step, and failed"
    return found


def choose(cx: Context, job: Job, gang: Gang, stop: Stop, tally: Tally) -> strategy.Choice:
    configured = job.policy.strategies if job.policy.process_recovery else frozenset()
    means = Recovery("", configured=configured, offers=_OFFERS)
    obstacles = _obstacles(cx, job, gang, stop, tally)
    return strategy.choose(job, means, "cheapest-available", obstacles)


def _what_happens(job: Job, gang: Gang, stop: Stop, tally: Tally, chosen: Strategy) -> str:
    if chosen is Strategy.RETRY:
        return "The ranks form a new group and redo the step"
    if chosen is Strategy.DUMP:
        return f"Rank {stop.saver} saves a checkpoint, and then every rank restarts"
    if chosen is Strategy.EXIT:
        return "Every rank restarts from the last checkpoint"
    if vacant := tally.vacant:
        return f"The other ranks wait for a replacement for {names_of(job, vacant)}"
    lost = _to_replace(gang, stop, tally) | tally.raised.keys()
    if not lost:
        return "The ranks form a new group and redo the step"
    return f"The standby takes over {listing('rank', lost)}, and the state comes from a peer"


def explain(
    cx: Context, job: Job, gang: Gang, stop: Stop, tally: Tally, choice: strategy.Choice
) -> None:
    gang.reason = _what_happens(job, gang, stop, tally, choice.strategy)
    nearest = [passed for passed in choice.passed_over if passed.option in job.policy.strategies]
    if nearest:
        gang.reason += f"; not {nearest[-1].option}, because {nearest[-1].why}"
    gang.reason += "."
    casebook.decide(cx, job, Action(choice.strategy), choice.rule, gang.reason, choice.passed_over)


def charge(job: Job, gang: Gang, stop: Stop, tally: Tally, chosen: Strategy) -> tuple[str, str]:
    """Once for each stop. Returns the rule and the reason, if the job is to fail."""
    earlier, steps = set(gang.exceptions), tally.finished_steps
    advanced, gang.stopped_at = steps > gang.stopped_at, steps
    # Lost pods have the budget of reschedulings, and bad hardware is not the script's fault.
    if stop.suspects or tally.newcomers or tally.vacant:
        return "", ""
    for number, rank in tally.raised.items():
        if (rank.finished_steps, rank.error) in earlier:
            text = f"{exception_of(number, rank)} a second time, so the fault is in the script"
            return "script-bug", text
        gang.exceptions.append((rank.finished_steps, rank.error))
    del gang.exceptions[:-_REMEMBERED_EXCEPTIONS]
    if advanced and chosen in KEEP_PROCESSES:
        return "", ""
    limit, name = restart_budget(job, gang)
    if gang.restarts >= limit:
        return "budget-spent", f"its budget is spent: {name} allows {limit} restarts"
    gang.restarts += 1
    return "", ""
