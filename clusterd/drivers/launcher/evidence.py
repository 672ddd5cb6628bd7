"""Attaches what the launchers have seen to the job's incident."""

from collections.abc import Iterable
from itertools import islice

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.incidents import Diagnosis, EntryKind, Evidence
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, from_origin, listing

from .index import GroupIndex, connections
from .indexing import name_of
from .protocol import Rank, RankState
from .state import Stop, WorkerGroup, group_of

# Of each kind. When a big job fails, all its ranks have something to say.
_MAX_RANKS = 4


def _place(job: Job, pod_rank: int) -> tuple[str, str]:
    pod = job.roster.original(pod_rank)
    return (pod.node, pod.name) if pod else ("", "")


def _origin(job: Job, pod_rank: int | None) -> str:
    connected = None if pod_rank is None else connections(job).launchers.get(pod_rank)
    return connected.origin if connected else ""


def _attach(
    cx: Context,
    job: Job,
    text: str,
    pod_rank: int | None,
    teller: int | None,
    *,
    taken: bool = False,
) -> None:
    """`pod_rank` is where it happened, and `teller` is the pod whose launcher reported it."""
    node, pod = ("", "") if pod_rank is None else _place(job, pod_rank)
    incident_log.attach_evidence(
        cx, job, Evidence(cx.now, text, node, pod, origin=_origin(job, teller), disruption=taken)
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
    where = "" if rank.state is RankState.DEAD else f" in step {rank.finished_steps}"
    return f"rank {number} raised {rank.error}{where}"


def _marks_steps(job: Job) -> bool:
    return bool((group := group_of(job)) and group.marks_steps)


def _of_missing_ranks(cx: Context, job: Job, index: GroupIndex) -> None:
    """Names the ranks that the others wait for, in a script that marks no steps."""
    ranks, per_pod = index.in_state(*RankState), index.ranks_per_pod
    waiters: dict[str, list[int]] = {}
    for number, rank in ranks.items():
        if rank.waits_in:
            waiters.setdefault(rank.waits_in, []).append(number)
    waits = " and ".join(
        f"{listing('rank', numbers)} wait{'s' * (len(numbers) == 1)} in {name}"
        for name, numbers in islice(waiters.items(), _MAX_RANKS)
    )
    missing = [number for number, rank in ranks.items() if rank.state is RankState.HUNG]
    for number in missing[:_MAX_RANKS]:
        text = f"rank {number} hangs, while {waits}" if waits else f"rank {number} hangs"
        _attach_stack(cx, job, number // per_pod, ranks[number], "hang", text)
    if waiters and not missing:
        # The few that are somewhere else are the likelier cause.
        number = min(waiters.values(), key=len)[0]
        _attach_stack(cx, job, number // per_pod, ranks[number], "hang", f"the job hangs: {waits}")


def _of_ranks(cx: Context, job: Job, index: GroupIndex, pod_ranks: Iterable[int]) -> None:
    per_pod = index.ranks_per_pod
    ranks = [each for pod_rank in pod_ranks for each in index.ranks(pod_rank)]
    dead = [each for each in ranks if each[1].state is RankState.DEAD and not each[1].error]
    # A signal or an exception is more likely the cause of the others' exits than the reverse.
    for number, rank in islice((each for each in dead if each[1].exit_code <= 0), _MAX_RANKS):
        _attach(cx, job, _death(number, rank), number // per_pod, number // per_pod)
    for number, rank in islice((each for each in ranks if each[1].error), _MAX_RANKS):
        text = exception_of(number, rank)
        _attach_stack(cx, job, number // per_pod, rank, "exception", text)
    for number, rank in islice((each for each in dead if each[1].exit_code > 0), _MAX_RANKS):
        _attach(cx, job, _death(number, rank), number // per_pod, number // per_pod)
    if not _marks_steps(job):
        return
    hung = [(number, rank) for number, rank in ranks if rank.state is RankState.HUNG]
    # Ranks that cannot park all count as hung, and the one that is behind holds up the rest.
    for number, rank in sorted(hung, key=lambda each: each[1].begun_steps)[:_MAX_RANKS]:
        text = f"rank {number} hangs, with {rank.finished_steps} steps finished"
        _attach_stack(cx, job, number // per_pod, rank, "hang", text)


def _is_taken(job: Job, index: GroupIndex, pod_rank: int) -> bool:
    """Returns whether a sound pod is being deleted or preempted."""
    pod, connected = job.roster.at(pod_rank), connections(job).launchers.get(pod_rank)
    if pod and pod.uid in index.broken:
        return False
    return bool((pod and pod.terminating) or (connected and connected.status.signal))


def _of_lost_connections(cx: Context, job: Job, stop: Stop, index: GroupIndex) -> None:
    where = f" in step {index.finished_steps}" if _marks_steps(job) else ""
    text = f"the ranks lost their connections{where}"
    _attach(cx, job, text, None, stop.reporter)
    for number, rank in index.in_state(RankState.STOPPED).items():
        if rank.stack:
            node, pod = _place(job, number // index.ranks_per_pod)
            _diagnose(cx, job, Diagnosis(pod, node, "exception", "undetermined", text, rank.stack))
            return


def of_failures(cx: Context, job: Job, index: GroupIndex) -> None:
    """Attaches the earliest failures. `of_the_stop` adds the rest."""
    if len(job.attached_evidence) < incident_log.MAX_EVIDENCE:
        _of_ranks(cx, job, index, sorted(islice(index.current.failed, _MAX_RANKS)))
    if job.record.incident is None:
        for pod_rank, why in islice(index.unfit.items(), _MAX_RANKS):
            teller = pod_rank if pod_rank in index.leaving else None
            _attach(cx, job, why, pod_rank, teller, taken=_is_taken(job, index, pod_rank))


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
        if (member := group.members.get(pod_rank)) and member.launcher in connections(job).spares:
            continue  # it has only made way
        if pod_rank not in index.unfit and takeover(job, pod_rank) not in job.attached_evidence:
            _attach(
                cx, job, f"the launcher of pod {name_of(job, pod_rank)} was lost", pod_rank, None
            )
    if stop.stalled_seconds and not group.marks_steps:
        _of_missing_ranks(cx, job, index)
    elif stop.stalled_seconds and not lost and not index.in_state(RankState.HUNG):
        _of_a_hang_in_collectives(cx, job, group, index)
    if stop.stalled_seconds:
        _attach(cx, job, f"no step was finished for {duration(stop.stalled_seconds)}", None, None)
    if job.record.incident is None:
        _of_lost_connections(cx, job, stop, index)
    incident = incident_log.incident_of(cx, job)
    assert incident is not None
    began = min(incident.began or incident.opened, stop.began - stop.stalled_seconds)
    incident_log.amend(cx, incident.id, began=began, resumed=None)


def of_saving(cx: Context, job: Job, group: WorkerGroup, stop: Stop) -> None:
    outcome = f"could not save: {stop.dump}" if stop.dump else "has saved a checkpoint"
    origin = from_origin(_origin(job, stop.saver // group.ranks_per_pod))
    cx.log(EntryKind.REPORT, f"rank {stop.saver} {outcome}{origin}", job)


def _source(index: GroupIndex, first: int) -> str:
    sources = {status.source for status in index.present.values()}
    if "checkpoint" in sources:
        return ", with the state from a checkpoint"
    if "memory" in sources:
        return ", with the state from memory"
    return "" if first else ", since no state was left"


def of_resuming(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    group.resumed_at, group.preemption = cx.now, ""
    if group.marks_steps:
        first = max(status.first_step for status in index.present.values())
        redone = max(group.begun_steps - first, 0)
        source = "" if group.keep_processes else _source(index, first)
        text = f"training goes on from step {first}{source}; steps to redo: {redone}"
        incident_log.add_note(cx, job, text)
        if incident := incident_log.incident_of(cx, job):
            incident_log.amend(
                cx,
                incident.id,
                counts_steps=True,
                redone_steps=incident.redone_steps + redone,
                # The first of them is finished by now.
                redo_seconds=incident.redo_seconds + max(redone - 1, 0) * group.step_seconds,
            )
    elif not index.current.training:
        text = "when training went on is unknown, so the cost counts only until the restart"
        incident_log.add_note(cx, job, text)
    incident_log.note_resumed(cx, job)
