"""Moves a job off a slow node if it asks for that, one pod at a time, and judges the result."""

from typing import Any

from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.health import slowness
from clusterd.core.jobs.rescheduling import decision, refusals
from clusterd.core.jobs.rescheduling.causes import Cause, Kind
from clusterd.core.model.incidents import Action, EntryKind
from clusterd.core.model.policy import SubHealth
from clusterd.core.model.slowdowns import Move, Slowdown
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing
from clusterd.core.safety import limits
from clusterd.core.slow.ranks import LATE, LEAST_EXCESS
from clusterd.core.slow.timings import Timings

TRIAL = 30  # steps


def why_not(cx: Context, job: Job, slowdown: Slowdown) -> str:
    record, node, pod = job.record, cx.world.nodes[slowdown.node], job.roster.pods[slowdown.pod]
    if not cx.config.platform.runs_pods:
        return "this server has no platform"
    if job.policy.sub_health is SubHealth.IGNORE and not cx.config.slowness.moves:
        return "neither the job's subHealthyStrategy nor the server's slow_nodes asks for it"
    if record.moved_in_vain:
        return "an earlier move did not help"
    if not slowness.is_blamed(cx, slowdown):
        return "an operator has released the node"
    if record.move or record.incident:
        return "another move or a recovery is under way"
    if not limits.acts_on(cx, node) or refusals.left_to_others(cx, job):
        return "this server does not reschedule it"
    judged = decision.judge(cx, job, [Cause(pod, Kind.SUB_HEALTH, slowdown.text)])
    if isinstance(judged, decision.Refusal):
        return judged.why
    if cx.now < slowdown.since + cx.waits.slow_node_wait:
        return f"it has not been slow for {duration(cx.waits.slow_node_wait)} yet"
    return limits.refusal(cx) if node.record.lifecycle.in_service else limits.why_paused(cx)


def _amend(cx: Context, slowdown: Slowdown, **fields: Any) -> None:
    """The incident closes when the pod goes, and the result comes later."""
    if incident := incident_log.recall(cx, slowdown.incident or 0):
        incident_log.save(cx, replace(incident, **fields))


def begin(cx: Context, job: Job, slowdown: Slowdown, timings: Timings) -> None:
    """The node's fault now counts against the pod, and rescheduling does the rest."""
    job.record.move = Move(slowdown, timings.step_seconds)
    text = f"The job is moved off {slowdown.node}, to see whether that makes it faster."
    cx.log(EntryKind.DECISION, text, job, slowdown.node, slowdown.incident)
    _amend(cx, slowdown, action=Action.RESCHEDULE_POD, reason=text)
    cx.enqueue_node(slowdown.node)
    cx.enqueue(job)


def _finish(cx: Context, job: Job, move: Move, text: str) -> None:
    record, slowdown = job.record, move.slowdown
    record.move = None
    _amend(cx, slowdown, reason=f"The job was to move off {slowdown.node}, and {text}.")
    record.past_slowdowns = tuple(
        replace(each, note=f"{each.note}, and {text}") if each.pod == slowdown.pod else each
        for each in record.past_slowdowns
    )
    cx.log(EntryKind.OUTCOME, text, job, move.slowdown.node, move.slowdown.incident)
    if move.slowdown.node in cx.world.nodes:
        cx.enqueue_node(move.slowdown.node)


def call_off(cx: Context, job: Job, why: str) -> None:
    if move := job.record.move:
        slowness.clear(cx, move.slowdown)
        _finish(cx, job, move, f"the move shows nothing of {move.slowdown.node}, since {why}")


def note_left(job: Job, move: Move, timings: Timings | None) -> None:
    job.record.move = replace(move, has_left=True)
    if timings:
        timings.restart()


def judge(cx: Context, job: Job, timings: Timings) -> None:
    move = job.record.move
    if not (move and move.has_left and timings.ranks.steps >= TRIAL):
        return
    slowdown, found = move.slowdown, timings.ranks
    ratios = (found.ratio(rank, TRIAL) for rank in slowdown.ranks if rank < found.count)
    before, now = move.step_seconds, timings.step_seconds
    is_faster = now < before * (1 - LEAST_EXCESS / 2)
    is_held_up = bool(found.slow - set(slowdown.ranks))  # so the gain cannot show yet
    steps = f"a step took {duration(before)}, and now takes {duration(now)}"
    if max(ratios, default=1) <= LATE and (is_faster or is_held_up):
        slowness.confirm(cx, slowdown)
        text = f"the move has helped {listing('rank', slowdown.ranks)}: {steps}"
        _finish(cx, job, move, f"{text}. {slowdown.node} stays out until it is released")
    else:
        slowness.clear(cx, slowdown)
        slowness.note_sighting(cx, slowdown.node, None)
        job.record.moved_in_vain = True
        _amend(cx, slowdown, node="", rule="uneven-work")
        text = f"the move has not helped: {steps}"
        _finish(cx, job, move, f"{text}. {slowdown.node} is cleared, and the job is moved no more")
