"""Opens, updates and closes a job's slowdowns. One that is not the program's has an incident."""

from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.health import slowness
from clusterd.core.model.incidents import Action, EntryKind, Evidence, Outcome
from clusterd.core.model.pods import Pod
from clusterd.core.model.slowdowns import Slowdown, SlowKind
from clusterd.core.model.state import Job
from clusterd.core.slow import blame, moves, timings
from clusterd.core.slow.ranks import SLOW
from clusterd.core.slow.timings import Timings

KEPT = 4  # slowdowns that have ended
SILENCE = 3600  # seconds without a step to judge


def _show(cx: Context, job: Job, slowdown: Slowdown) -> None:
    """Updates the incident, which counts the devices' worth of work that is lost."""
    if slowdown.incident not in cx.world.incidents:
        return
    assert slowdown.incident is not None
    lasted = max(cx.now - slowdown.since, slowdown.lost_seconds, 1e-3)
    stays = f" It is not moved, because {slowdown.note}." * bool(
        slowdown.note and not slowdown.ended
    )
    incident = cx.world.incidents[slowdown.incident]
    is_moved = incident.action is not Action.NONE
    incident_log.amend(
        cx,
        slowdown.incident,
        cause=slowdown.text,
        node=slowdown.node,
        reason=incident.reason
        if is_moved
        else f"The job is not stopped; {slowdown.evidence}.{stays}",
        slowed=slowdown.devices * slowdown.lost_seconds / lasted,
    )


def _open(cx: Context, job: Job, slowdown: Slowdown) -> Slowdown:
    number, text = None, f"{slowdown.text}; {slowdown.evidence}"
    if slowdown.kind is SlowKind.IMBALANCE:
        cx.log(EntryKind.EVIDENCE, text, job, slowdown.node)
    else:
        number = incident_log.open_incident(
            cx,
            Evidence(cx.now, text, slowdown.node),
            job,
            cause=slowdown.text,
            devices=slowdown.devices,
            began=slowdown.since,
            rule=f"slow-{slowdown.kind}",
            decided=cx.now,
            slowed=0,
        )
    return replace(
        slowdown, incident=number, lost_seconds=slowdown.share * (cx.now - slowdown.since)
    )


def _close(cx: Context, job: Job, slowdown: Slowdown, outcome: Outcome, why: str) -> None:
    record, ended = job.record, replace(slowdown, ended=cx.now, share=0, note=why)
    del record.slowdowns[slowdown.key]
    record.past_slowdowns = (*record.past_slowdowns, ended)[-KEPT:]
    record.slowed_seconds += slowdown.lost_seconds
    _show(cx, job, ended)
    if slowdown.incident and slowdown.incident in cx.world.incidents:
        incident_log.close(cx, slowdown.incident, outcome, why, job)
    else:
        cx.log(EntryKind.JOB, f"the {slowdown.kind} is over: {why}", job)
    if not (record.move and record.move.slowdown.key == slowdown.key):
        slowness.clear(cx, slowdown)


def _take_loss(found: Timings, slowdown: Slowdown, others: set[int]) -> float:
    if slowdown.kind is SlowKind.COMMUNICATION:
        return found.lost.pop(None, 0)
    ranks = found.lost.keys() - others - {None} if not slowdown.pod else slowdown.ranks
    return sum(found.lost.pop(rank, 0) for rank in ranks)


def _update(cx: Context, job: Job, found: Timings, new: Slowdown, pod: Pod | None) -> str:
    """Returns the key under which the job now has the slowdown."""
    uid = pod.uid if pod and new.kind is SlowKind.NODE else ""
    new = replace(new, node=pod.node if pod else "", pod=uid, devices=job.roster.devices)
    if old := job.record.slowdowns.get(new.key):
        new = replace(new, since=old.since, incident=old.incident, lost_seconds=old.lost_seconds)
        if new.ratio <= SLOW:  # it is about to clear, and is remembered as it was
            new = replace(new, text=old.text, ratio=old.ratio)
    else:
        new = _open(cx, job, new)
    if pod and uid and (old is None or (old.ranks != new.ranks and slowness.is_blamed(cx, old))):
        slowness.blame(cx, new, slowness.devices_of(cx, pod, new.ranks, found.ranks_per_pod))
    move = job.record.move
    if uid and not (move and move.slowdown.pod == uid):
        new = replace(new, note=moves.why_not(cx, job, new))
        if not new.note:
            moves.begin(cx, job, new, found)
    job.record.slowdowns[new.key] = replace(new, updated=cx.now)
    return new.key


def _judge(cx: Context, job: Job, found: Timings) -> None:
    known, found.has_news = job.record.slowdowns, False
    blamed = {rank for each in known.values() if each.pod for rank in each.ranks}
    for key, old in known.items():
        known[key] = replace(old, lost_seconds=old.lost_seconds + _take_loss(found, old, blamed))
    found.lost.clear()
    moves.judge(cx, job, found)
    over = dict(known)
    for new, pod in list(blame.judge(cx, job, found)):
        over.pop(_update(cx, job, found, new, pod), None)
    for old in over.values():
        move, why = job.record.move, "the job is as fast as it was"
        if move and move.slowdown.key == old.key:
            moves.call_off(cx, job, "the node is fast again")
        if old.pod:
            slowness.note_sighting(cx, old.node, None)
            why = "the ranks keep pace with their peers again"
        elif old.ranks:
            why = "a node is blamed for it now" if found.ranks.slow else "the ranks keep pace"
        _close(cx, job, old, Outcome.CLEARED, why)
    for each in known.values():
        _show(cx, job, each)


def close_all(cx: Context, job: Job, why: str) -> None:
    moves.call_off(cx, job, why)
    for slowdown in list(job.record.slowdowns.values()):
        _close(cx, job, slowdown, Outcome.CANCELLED, why)


def follow(cx: Context, job: Job) -> None:
    record, found = job.record, timings.of(job)
    if record.ending or job.spec.controller.halt:
        close_all(cx, job, "the job has stopped")
        return
    for slowdown in list(record.slowdowns.values()):
        pod = job.roster.pods.get(slowdown.pod)
        if slowdown.pod and not (pod and pod.is_live and not pod.terminating):
            if found:
                found.ranks.slow -= set(slowdown.ranks)
                found.restart()
            outcome = Outcome.CLEARED if record.move else Outcome.CANCELLED
            _close(cx, job, slowdown, outcome, f"the job has left {slowdown.node}")
        elif cx.overdue(slowdown.updated + SILENCE):
            close_all(cx, job, "no more steps were timed")
            break
    if move := record.move:
        if not move.has_left and move.slowdown.pod not in job.roster.pods:
            moves.note_left(job, move, found)
        elif move.slowdown.key in record.slowdowns and not slowness.is_blamed(cx, move.slowdown):
            moves.call_off(cx, job, "an operator has released it")
    is_news = found and (found.has_news or (job.faults_changed and record.slowdowns))
    if found and is_news and found.can_judge:
        _judge(cx, job, found)
