"""Steps that every flow takes: changing phase, giving up on pods, ending."""

from collections.abc import Iterable, Set

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs import restart_file
from clusterd.core.model.incidents import Action, EntryKind
from clusterd.core.model.state import Job

from . import mailbox, super_pod
from .messages import RecoverySwitch
from .signals import Signal, SignalKind
from .state import NEXT, Answer, FaultSet, Flow, Phase, is_original, state_of, told_pods

# How long a client waits for the next signal by default.
CLIENT_PATIENCE = 30


def client_patience(job: Job) -> float:
    leader = job.roster.at(0)
    return (leader and leader.client_patience) or CLIENT_PATIENCE


def enter(cx: Context, job: Job, flow: Flow, phase: Phase) -> None:
    if phase not in NEXT[flow.phase]:
        raise AssertionError(f"no way from {flow.phase} to {phase}")
    if phase is not flow.phase:
        cx.log(EntryKind.PHASE, phase, job)
    flow.phase, flow.entered, flow.answer, flow.resumed = phase, cx.now, None, None
    cx.enqueue(job)


def take_answer(job: Job, flow: Flow) -> Answer | None:
    answer, flow.answer = flow.answer, None
    if answer:
        mailbox.withdraw_question(job)
    return answer


def report_overdue(cx: Context, flow: Flow) -> bool:
    return cx.overdue(flow.entered + cx.waits.report_timeout)


def set_suspended(cx: Context, job: Job, paused: bool) -> None:
    if job.record.process_recovery_suspended != paused:
        job.record.process_recovery_suspended = paused
        cx.write(RecoverySwitch(job.ref, paused))


def give_up_on(cx: Context, job: Job, pod_ranks: Iterable[int]) -> None:
    """Stops suppressing these pods' faults, so that the scheduler sees them."""
    for rank in pod_ranks:
        if is_original(job, rank):
            job.record.leaving[state_of(job).faults.pods[rank].uid] = cx.now
    cx.enqueue_faulty_nodes(job)


def go_idle(cx: Context, job: Job, *, restart: bool = False) -> None:
    """Ends the flow. The faults in the fault set are still to be recovered."""
    if state_of(job).flow:
        cx.log(EntryKind.PHASE, Phase.IDLE, job)
    mailbox.empty(job)
    restart_file.write(cx, job, restart=restart)
    set_suspended(cx, job, False)
    super_pod.readmit(cx, job)
    state_of(job).flow = None
    cx.enqueue(job)


def finish(cx: Context, job: Job, *, restart: bool = False, kept: Set[int] = frozenset()) -> None:
    """Ends the flow and clears its faults. `kept` are the faulty pods that were not replaced."""
    state = state_of(job)
    # A hardware fault that no signal has named was not dealt with, and counts as new.
    told, faulty = state.faults.told, {pod.uid for pod in state.faults.pods.values()}
    state.seen_hardware = {s for s in state.seen_hardware if s[0] in faulty and s[1] in told}
    for rank in told_pods(job) - kept:
        job.roster.forget_predecessor(rank)
    state.faults = FaultSet()
    go_idle(cx, job, restart=restart)


def abort(cx: Context, job: Job, flow: Flow, why: str) -> None:
    """Ends the job's leader, which makes the scheduler restart the whole job."""
    reason = f"{why}, so the job's leader is told to exit and the whole job to start again."
    incident_log.decide(cx, job, Action.RESCHEDULE_JOB, "abort", reason[0].upper() + reason[1:])
    give_up_on(cx, job, state_of(job).faults.pods)
    finish(cx, job)
    mailbox.tell(job, Signal(SignalKind.KILL, flow.id))
    job.record.kill_ordered_at = cx.now
