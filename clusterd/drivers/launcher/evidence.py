"""Attaches what the launchers have seen to the job's incident."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.incidents import Diagnosis, EntryKind, Evidence
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, from_origin, listing

from .index import GroupIndex, connections
from .indexing import name_of
from .protocol import Rank, RankState
from .state import Stop, WorkerGroup

# Of each kind. When a big job fails, all its ranks have something to say.
_MAX_RANKS = 4


def _place(job: Job, pod_rank: int) -> tuple[str, str]:
    pod = job.roster.original(pod_rank)
    return (pod.node, pod.name) if pod else ("", "")


def _origin(job: Job, pod_rank: int | None) -> str:
    connected = None if pod_rank is None else connections(job).launchers.get(pod_rank)
    return connected.origin if connected else ""


def _attach(cx: Context, job: Job, text: str, pod_rank: int | None, teller: int | None) -> None:
    """`pod_rank` is where it happened, and `teller` is the pod whose launcher reported it."""
    node, pod = ("", "") if pod_rank is None else _place(job, pod_rank)
    incident_log.attach_evidence(
        cx, job, Evidence(cx.now, text, node, pod, origin=_origin(job, teller))
    )


def _diagnose(cx: Context, job: Job, found: Diagnosis) -> None:
    incident = incident_log.incident_of(cx, job)
    if incident and found not in incident.diagnoses:
        diagnoses = (*incident.diagnoses, found)[: incident_log.MAX_EVIDENCE]
        incident_log.amend(cx, incident.id, diagnoses=diagnoses)


def _attach_stack(cx: Context, job: Job, pod_rank: int, rank: Rank, cause: str, text: str) -> None:
    _attach(cx, job, text, pod_rank, pod_rank)
    node, pod = _place(job, pod_rank)
    _diagnose(cx, job, Diagnosis(pod, node, cause, "undetermined", text, rank.stack))


def takeover(job: Job, pod_rank: int, *, is_there: bool = True) -> str:
    old = "one that is still connected" if is_there else "the last"
    return f"a new launcher of pod {name_of(job, pod_rank)} takes the place of {old}"


def of_a_takeover(cx: Context, job: Job, pod_rank: int, origin: str) -> None:
    (node, pod), text = _place(job, pod_rank), takeover(job, pod_rank)
    incident_log.attach_evidence(cx, job, Evidence(cx.now, text, node, pod, origin=origin))
    remedy = "If that was not meant, give each launcher its own --node-rank."
    _diagnose(cx, job, Diagnosis(pod, node, "takeover", "undetermined", text, remedies=(remedy,)))


def of_a_wrong_size(cx: Context, job: Job, text: str, origin: str) -> None:
    incident_log.attach_evidence(cx, job, Evidence(cx.now, text, origin=origin))
    _diagnose(cx, job, Diagnosis("", "", "size", "undetermined", text))
    incident_log.ask_for_person(
        cx, job, "give every launcher the same --nnodes and --nproc-per-node"
    )


def _death(number: int, rank: Rank) -> str:
    if rank.exit_code < 0:
        return f"rank {number} was killed by signal {-rank.exit_code}"
    return f"rank {number} exited with code {rank.exit_code}"


def exception_of(number: int, rank: Rank) -> str:
    return f"rank {number} raised {rank.error} in step {rank.finished_steps}"


def _of_ranks(cx: Context, job: Job, index: GroupIndex, pod_ranks: Iterable[int]) -> None:
    per_pod = index.ranks_per_pod
    ranks = [each for pod_rank in pod_ranks for each in index.ranks(pod_rank)]
    dead = [(number, rank) for number, rank in ranks if rank.state is RankState.DEAD]
    # A rank that a signal ended is more likely the cause of the others' exits than the reverse.
    for number, rank in sorted(dead, key=lambda each: each[1].exit_code > 0)[:_MAX_RANKS]:
        _attach(cx, job, _death(number, rank), number // per_pod, number // per_pod)
    for number, rank in islice((each for each in ranks if each[1].error), _MAX_RANKS):
        text = exception_of(number, rank)
        _attach_stack(cx, job, number // per_pod, rank, "exception", text)
    hung = [(number, rank) for number, rank in ranks if rank.state is RankState.HUNG]
    # Ranks that cannot park all count as hung, and the one that is behind holds up the rest.
    for number, rank in sorted(hung, key=lambda each: each[1].begun_steps)[:_MAX_RANKS]:
        text = f"rank {number} hangs, with {rank.finished_steps} steps finished"
        _attach_stack(cx, job, number // per_pod, rank, "hang", text)


def of_failures(cx: Context, job: Job, index: GroupIndex) -> None:
    """Attaches the earliest failures. `of_the_stop` adds the rest."""
    if len(job.attached_evidence) < incident_log.MAX_EVIDENCE:
        _of_ranks(cx, job, index, sorted(islice(index.current.failed, _MAX_RANKS)))
    if job.record.incident is None:
        for pod_rank, why in islice(index.unfit.items(), _MAX_RANKS):
            _attach(cx, job, why, pod_rank, pod_rank if pod_rank in index.leaving else None)


def _of_a_hang_in_collectives(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    """Blames the ranks that are behind, when all were blocked in a collective."""
    if late := index.in_state(RankState.STOPPED):
        text = f"{listing('rank', late)} made no progress outside the training loop"
        pod_rank = min(late) // group.ranks_per_pod
        _attach(cx, job, text, pod_rank, pod_rank)
        return
    parked = index.in_state(RankState.PARKED)
    least = min((rank.finished_steps for rank in parked.values()), default=0)
    behind = [number for number, rank in parked.items() if rank.finished_steps == least]
    if behind:
        everyone = len(index.current.started) * group.ranks_per_pod
        who = "every rank" if len(behind) == everyone else listing("rank", behind)
        text = f"a collective hangs on {who}, with {least} steps finished"
        _attach_stack(cx, job, behind[0] // group.ranks_per_pod, parked[behind[0]], "hang", text)


def of_the_stop(cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex) -> None:
    """Attaches the remaining causes of a stop, once every launcher has halted."""
    _of_ranks(cx, job, index, sorted(index.current.failed))
    lost = sorted(index.newcomers | (group.members.keys() - index.present.keys()))
    for pod_rank in lost[:_MAX_RANKS]:
        if pod_rank not in index.unfit and takeover(job, pod_rank) not in job.attached_evidence:
            _attach(
                cx, job, f"the launcher of pod {name_of(job, pod_rank)} was lost", pod_rank, None
            )
    if stop.stalled_seconds and not lost and not index.in_state(RankState.HUNG):
        _of_a_hang_in_collectives(cx, job, group, index)
    if stop.stalled_seconds:
        _attach(cx, job, f"no step was finished for {duration(stop.stalled_seconds)}", None, None)
    if job.record.incident is None:
        text = f"the ranks lost their connections in step {index.finished_steps}"
        _attach(cx, job, text, None, stop.reporter)
    incident = incident_log.incident_of(cx, job)
    assert incident is not None
    began = min(incident.began or incident.opened, stop.began - stop.stalled_seconds)
    incident_log.amend(cx, incident.id, began=began, resumed=None)


def of_saving(cx: Context, job: Job, group: WorkerGroup, stop: Stop) -> None:
    outcome = f"could not save: {stop.dump}" if stop.dump else "has saved a checkpoint"
    origin = from_origin(_origin(job, stop.saver // group.ranks_per_pod))
    cx.log(EntryKind.REPORT, f"rank {stop.saver} {outcome}{origin}", job)


def of_resuming(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    incident = incident_log.incident_of(cx, job)
    if incident is None:
        return
    incident = replace(incident, resumed=cx.now)
    if group.marks_steps:
        first = max(status.first_step for status in index.present.values())
        redone = max(group.begun_steps - first, 0)
        text = f"training goes on from step {first}; steps to redo: {redone}"
        cx.log(EntryKind.REPORT, text, job)
        # The first of them is finished by now.
        seconds = max(redone - 1, 0) * group.step_seconds
        incident = replace(
            incident,
            redone_steps=incident.redone_steps + redone,
            redo_seconds=incident.redo_seconds + seconds,
        )
    incident_log.save(cx, incident)
