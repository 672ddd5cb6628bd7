"""Puts on the incident what the launchers have seen."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from clusterd.core import casebook
from clusterd.core.context import Context
from clusterd.core.gang.model import Gang, Rank, RankState, Stop
from clusterd.core.gang.survey import name_of
from clusterd.core.gang.tally import Tally
from clusterd.core.incidents import Diagnosis, EntryKind, Evidence
from clusterd.core.prose import duration, from_origin, listing
from clusterd.core.state import Job

# Of each kind. When a big job fails, all its ranks have something to say.
_MAX_RANKS = 4


def _place(job: Job, seat: int) -> tuple[str, str]:
    pod = job.roster.original(seat)
    return (pod.node, pod.name) if pod else ("", "")


def _origin(job: Job, seat: int | None) -> str:
    presence = None if seat is None else job.launchers.get(seat)
    return presence.origin if presence else ""


def _witness(cx: Context, job: Job, text: str, seat: int | None, teller: int | None) -> None:
    """`seat` is where it happened, and `teller` the seat whose launcher says so."""
    node, pod = ("", "") if seat is None else _place(job, seat)
    casebook.witness(cx, job, Evidence(cx.now, text, node, pod, origin=_origin(job, teller)))


def _diagnose(cx: Context, job: Job, found: Diagnosis) -> None:
    incident = casebook.incident_of(cx, job)
    if incident and found not in incident.diagnoses:
        diagnoses = (*incident.diagnoses, found)[: casebook.MAX_EVIDENCE]
        casebook.amend(cx, incident.id, diagnoses=diagnoses)


def _witness_stack(cx: Context, job: Job, seat: int, rank: Rank, cause: str, text: str) -> None:
    _witness(cx, job, text, seat, seat)
    node, pod = _place(job, seat)
    _diagnose(cx, job, Diagnosis(pod, node, cause, "undetermined", text, rank.stack))


def takeover(job: Job, seat: int, *, is_there: bool = True) -> str:
    old = "one that is still connected" if is_there else "the last"
    return f"a new launcher of pod {name_of(job, seat)} takes the place of {old}"


def of_a_takeover(cx: Context, job: Job, seat: int, origin: str) -> None:
    (node, pod), text = _place(job, seat), takeover(job, seat)
    casebook.witness(cx, job, Evidence(cx.now, text, node, pod, origin=origin))
    remedy = "If that was not meant, give each launcher its own --node-rank."
    _diagnose(cx, job, Diagnosis(pod, node, "takeover", "undetermined", text, remedies=(remedy,)))


def of_a_misfit(cx: Context, job: Job, text: str, origin: str) -> None:
    casebook.witness(cx, job, Evidence(cx.now, text, origin=origin))
    _diagnose(cx, job, Diagnosis("", "", "size", "undetermined", text))
    casebook.ask_for_person(cx, job, "give every launcher the same --nnodes and --nproc-per-node")


def _death(number: int, rank: Rank) -> str:
    if rank.exit_code < 0:
        return f"rank {number} was killed by signal {-rank.exit_code}"
    return f"rank {number} exited with code {rank.exit_code}"


def exception_of(number: int, rank: Rank) -> str:
    return f"rank {number} raised {rank.error} in step {rank.finished_steps}"


def _of_ranks(cx: Context, job: Job, tally: Tally, seats: Iterable[int]) -> None:
    per_pod, ranks = tally.ranks_per_pod, [each for seat in seats for each in tally.ranks(seat)]
    dead = [(number, rank) for number, rank in ranks if rank.state is RankState.DEAD]
    # A rank that a signal ended is more likely the cause of the others' exits than the reverse.
    for number, rank in sorted(dead, key=lambda each: each[1].exit_code > 0)[:_MAX_RANKS]:
        _witness(cx, job, _death(number, rank), number // per_pod, number // per_pod)
    for number, rank in islice((each for each in ranks if each[1].error), _MAX_RANKS):
        text = exception_of(number, rank)
        _witness_stack(cx, job, number // per_pod, rank, "exception", text)
    hung = [(number, rank) for number, rank in ranks if rank.state is RankState.HUNG]
    # Ranks that cannot park all count as hung, and the one that is behind holds up the rest.
    for number, rank in sorted(hung, key=lambda each: each[1].begun_steps)[:_MAX_RANKS]:
        text = f"rank {number} hangs, with {rank.finished_steps} steps finished"
        _witness_stack(cx, job, number // per_pod, rank, "hang", text)


def of_failures(cx: Context, job: Job, tally: Tally) -> None:
    """The earliest. All are weighed once every launcher has halted."""
    if len(job.witnessed) < casebook.MAX_EVIDENCE:
        _of_ranks(cx, job, tally, sorted(islice(tally.current.failed, _MAX_RANKS)))
    if job.record.incident is None:
        for seat, why in islice(tally.unfit.items(), _MAX_RANKS):
            _witness(cx, job, why, seat, seat if seat in tally.leaving else None)


def _of_a_hang_in_collectives(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    """No rank stayed behind when the group was broken up, so only their steps tell them apart."""
    if late := tally.in_state(RankState.STOPPED):
        text = f"{listing('rank', late)} made no progress outside the training loop"
        seat = min(late) // gang.ranks_per_pod
        _witness(cx, job, text, seat, seat)
        return
    parked = tally.in_state(RankState.PARKED)
    least = min((rank.finished_steps for rank in parked.values()), default=0)
    behind = [number for number, rank in parked.items() if rank.finished_steps == least]
    if behind:
        everyone = len(tally.current.started) * gang.ranks_per_pod
        who = "every rank" if len(behind) == everyone else listing("rank", behind)
        text = f"a collective hangs on {who}, with {least} steps finished"
        _witness_stack(cx, job, behind[0] // gang.ranks_per_pod, parked[behind[0]], "hang", text)


def of_the_stop(cx: Context, job: Job, gang: Gang, stop: Stop, tally: Tally) -> None:
    """For once every launcher has halted: what is left to explain it."""
    _of_ranks(cx, job, tally, sorted(tally.current.failed))
    lost = sorted(tally.newcomers | (gang.members.keys() - tally.present.keys()))
    for seat in lost[:_MAX_RANKS]:
        if seat not in tally.unfit and takeover(job, seat) not in job.witnessed:
            _witness(cx, job, f"the launcher of pod {name_of(job, seat)} was lost", seat, None)
    if stop.stalled_seconds and not lost and not tally.in_state(RankState.HUNG):
        _of_a_hang_in_collectives(cx, job, gang, tally)
    if stop.stalled_seconds:
        _witness(cx, job, f"no step was finished for {duration(stop.stalled_seconds)}", None, None)
    if job.record.incident is None:
        text = f"the ranks lost their connections in step {tally.finished_steps}"
        _witness(cx, job, text, None, stop.reporter)
    incident = casebook.incident_of(cx, job)
    assert incident is not None
    began = min(incident.began or incident.opened, stop.began - stop.stalled_seconds)
    casebook.amend(cx, incident.id, began=began, resumed=None)


def of_saving(cx: Context, job: Job, gang: Gang, stop: Stop) -> None:
    outcome = f"could not save: {stop.dump}" if stop.dump else "has saved a checkpoint"
    origin = from_origin(_origin(job, stop.saver // gang.ranks_per_pod))
    cx.log(EntryKind.REPORT, f"rank {stop.saver} {outcome}{origin}", job)


def of_resuming(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    incident = casebook.incident_of(cx, job)
    if incident is None:
        return
    incident = replace(incident, resumed=cx.now)
    if gang.marks_steps:
        first = max(standing.first_step for standing in tally.present.values())
        redone = max(gang.begun_steps - first, 0)
        text = f"training goes on from step {first}; steps to redo: {redone}"
        cx.log(EntryKind.REPORT, text, job)
        # The first of them is finished by now.
        seconds = max(redone - 1, 0) * gang.step_seconds
        incident = replace(
            incident,
            redone_steps=incident.redone_steps + redone,
            redo_seconds=incident.redo_seconds + seconds,
        )
    casebook.save(cx, incident)
