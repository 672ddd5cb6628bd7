"""Turns a chosen strategy into its signal, and winds a recovery down when none is left."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs import restart_file
from clusterd.core.jobs.strategy import Choice, record
from clusterd.core.model.faults import RankFaults
from clusterd.core.model.incidents import Action
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import listing

from . import fault_set, mailbox, steps
from .messages import RecoveryResult
from .signals import Signal, SignalKind
from .state import Phase, Recovery, is_original, is_taskd, state_of

_WHAT_HAPPENS = {
    Strategy.RETRY: "The step is redone, since the fault on {ranks} is retryable",
    Strategy.IN_PLACE: "The processes of {ranks} restart where they are, with no need of a new pod",
    Strategy.RECOVER: "The other ranks wait while the job gets a replacement for {pods}",
    Strategy.SCALE_IN: "Training goes on without {pods} until a replacement comes",
    Strategy.DUMP: "The job saves a checkpoint and then restarts",
    Strategy.EXIT: "The job restarts from its last checkpoint",
}


def mark_told(job: Job, ranks: RankFaults) -> RankFaults:
    state_of(job).faults.told.update(rank for rank, _ in ranks)
    return ranks


def _pods_to_end(job: Job) -> tuple[int, ...]:
    """Returns each pod that has lost a rank. TaskD obeys nothing until all are replaced."""
    marked = state_of(job).leader_state.restarted_in_place.items()
    there = (rank for rank, uid in marked if (pod := job.roster.at(rank)) and pod.uid == uid)
    return tuple(sorted({*fault_set.at_fault(job), *there}))


def explain(cx: Context, job: Job, recovery: Recovery, choice: Choice) -> None:
    faults = state_of(job).faults
    stays = choice.strategy is Strategy.IN_PLACE
    ranks = [
        rank for rank in faults.ranks if not stays or job.ranks.pod_of(rank) in recovery.staying
    ]
    reason = _WHAT_HAPPENS[choice.strategy].format(
        ranks=listing("rank", ranks), pods=mailbox.name_pods(job, faults.pods)
    )
    record(cx, job, choice, recovery.configured, reason)


def send(cx: Context, job: Job, recovery: Recovery, strategy: Strategy) -> None:
    """Sends the strategy, and goes on to the phase that waits for it to work."""
    if strategy is Strategy.EXIT:
        cx.write(RecoveryResult(job.ref, strategy, succeeded=True))
    recovery.strategy, recovery.ready_at, recovery.up_at = strategy, None, None
    faults = state_of(job).faults
    pods, plan_dropped = tuple(sorted(faults.pods)), False
    if strategy is Strategy.RETRY:
        ranks = tuple(fault for fault in fault_set.recorded(job) if fault[1].retryable)
    elif strategy is Strategy.IN_PLACE:
        ranks, pods = fault_set.widened(job, recovery.staying), tuple(sorted(recovery.staying))
        restart_file.write(cx, job, (rank for rank, _ in ranks), in_place=True)
        faults.ranks_to_end -= {rank for rank, _ in ranks}  # the restart ends them
        if is_taskd(job):
            state_of(job).leader_state.restarted_in_place |= {
                rank: faults.pods[rank].uid for rank in pods
            }
    else:
        if strategy in (Strategy.DUMP, Strategy.EXIT):
            pods = fault_set.at_fault(job)
        ranks = fault_set.as_other(job.ranks.of_pods(pods))
        plan_dropped = bool(recovery.staying) and strategy is not Strategy.SCALE_IN
        recovery.staying = frozenset()
        steps.give_up_on(cx, job, pods)
        restart_file.write(cx, job, (rank for rank, _ in ranks))
    if strategy is Strategy.RECOVER:
        # TaskD would keep trying a second order to exit, until the pod's successor took it.
        told_to_exit, recovery.dismissed = recovery.dismissed, recovery.dismissed | set(pods)
        pods = tuple(rank for rank in pods if not (is_taskd(job) and rank in told_to_exit))
    elif strategy is Strategy.EXIT:
        pods = _pods_to_end(job)
    signal = Signal(
        SignalKind.STRATEGY, recovery.id, mark_told(job, ranks), pods, strategy, plan_dropped
    )
    if strategy is Strategy.EXIT:
        _send_exit(cx, job, recovery, signal, Phase.RESTARTING)
    else:
        steps.enter(cx, job, recovery, Phase.REPAIRING)
        mailbox.ask(job, signal)


def carry_out(cx: Context, job: Job, recovery: Recovery, choice: Choice) -> None:
    explain(cx, job, recovery, choice)
    send(cx, job, recovery, choice.strategy)


def _send_exit(cx: Context, job: Job, recovery: Recovery, signal: Signal, phase: Phase) -> None:
    if not any(not signal.ends_pods or is_original(job, rank) for rank in signal.pods):
        # A client does nothing at all about an exit that names no pod.
        steps.abort(cx, job, recovery, "the job must exit and no pod is left to name")
        return
    steps.enter(cx, job, recovery, phase)
    mailbox.withdraw_question(job)
    mailbox.tell(job, signal)
    recovery.exit_at = cx.now
    recovery.exit_may_recur = is_taskd(job) and not all(
        mailbox.can_take_orders(job, rank) for rank in fault_set.at_fault(job)
    )


def send_closing_exit(cx: Context, job: Job, recovery: Recovery, phase: Phase) -> None:
    signal = Signal(SignalKind.CLOSING_EXIT, recovery.id, (), _pods_to_end(job), Strategy.EXIT)
    _send_exit(cx, job, recovery, signal, phase)


def leave_to_scheduler(cx: Context, job: Job, recovery: Recovery, why: str) -> None:
    """Gives up on the client: the scheduler may now restart the whole job."""
    reason = f"The job is left to the scheduler, because {why}."
    incident_log.decide(cx, job, Action.EXIT, "left-to-scheduler", reason)
    steps.give_up_on(cx, job, state_of(job).faults.pods)
    restart_file.write(cx, job)
    steps.set_suspended(cx, job, True)
    send_closing_exit(cx, job, recovery, Phase.RESCHEDULING)


def give_up_on_report(cx: Context, job: Job, recovery: Recovery, why: str) -> None:
    """Ends a recovery whose report never came. TaskD would ignore an exit, so it is killed."""
    if is_taskd(job):
        steps.abort(cx, job, recovery, why)
    else:
        leave_to_scheduler(cx, job, recovery, why)
