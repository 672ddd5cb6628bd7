"""The first half of a recovery: stop training, and tell the client which ranks are faulty."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs import restart_file
from clusterd.core.model.faults import FaultType
from clusterd.core.model.incidents import Action
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration

from . import decisions, fault_set, lost_reports, mailbox, plan, steps, super_pod
from .messages import ConfirmFaults
from .signals import Result, Signal, SignalKind
from .state import Phase, Recovery, is_taskd, state_of


def begin(cx: Context, job: Job, *, stop_first: bool = False) -> None:
    recovery = Recovery(mailbox.new_id(cx, job), configured=job.policy.strategies)
    state_of(job).flow, job.record.kill_ordered_at = recovery, None
    if stop_first:
        stop(cx, job, recovery)
    elif job.policy.platform_driven:
        steps.enter(cx, job, recovery, Phase.ASKING_PLATFORM)
    elif fault_set.is_dump_only(job.policy):
        _save(cx, job, recovery)
    else:
        stop(cx, job, recovery)


def stop(cx: Context, job: Job, recovery: Recovery) -> None:
    steps.enter(cx, job, recovery, Phase.STOPPING)
    restart_file.write(cx, job, flushing=True)
    ranks = decisions.mark_told(job, fault_set.recorded(job))
    mailbox.ask(job, Signal(SignalKind.STOP, recovery.id, ranks))


def _save(cx: Context, job: Job, recovery: Recovery) -> None:
    reason = "The job saves a checkpoint and then restarts; dump is its only strategy."
    incident_log.decide(cx, job, Action.DUMP, "dump-only", reason)
    recovery.strategy = Strategy.DUMP
    steps.enter(cx, job, recovery, Phase.REPAIRING)
    restart_file.write(
        cx, job, (rank for rank, _ in decisions.mark_told(job, fault_set.widened(job)))
    )
    # TaskD ends the pods that are named at once, and one of their ranks may be the one to save.
    pods = () if is_taskd(job) else fault_set.at_fault(job)
    mailbox.ask(job, Signal(SignalKind.SAVE, recovery.id, pods=pods))


def _give_up_on_platform(cx: Context, job: Job, recovery: Recovery) -> None:
    if cx.overdue(recovery.entered + cx.waits.platform_wait):
        why = f"its platform gave no answer in {duration(cx.waits.platform_wait)}"
        decisions.leave_to_scheduler(cx, job, recovery, why)


def asking_platform(cx: Context, job: Job, recovery: Recovery) -> None:
    named = job.spec.steering.strategy
    if named is Strategy.DUMP and named in recovery.configured:
        _save(cx, job, recovery)
    elif named in (Strategy.RETRY, Strategy.RECOVER, Strategy.DUMP):
        stop(cx, job, recovery)
    else:
        _give_up_on_platform(cx, job, recovery)


def give_up_on_prompt_report(cx: Context, job: Job, recovery: Recovery, report: str) -> None:
    """Gives up on a report that should come within seconds, once it is overdue."""
    if lost_reports.is_overdue(cx, job, recovery) or steps.report_overdue(cx, recovery):
        why = f"no {report} report came in {duration(cx.now - recovery.entered)}"
        decisions.give_up_on_report(cx, job, recovery, why)


def stopping(cx: Context, job: Job, recovery: Recovery) -> None:
    answer = steps.take_answer(job, recovery) or lost_reports.assume_answer(cx, job, recovery)
    if answer is None:
        give_up_on_prompt_report(cx, job, recovery, "stop")
    elif answer.result is Result.NEVER_STARTED:
        steps.abort(cx, job, recovery, "training had not started yet")
    else:
        assess(cx, job, recovery)


def assess(cx: Context, job: Job, recovery: Recovery) -> None:
    if not job.policy.platform_driven:
        steps.enter(cx, job, recovery, Phase.ASSESSING)
    elif job.spec.steering.confirmation_pending:
        why = "its platform has not taken the last list of faults"
        decisions.leave_to_scheduler(cx, job, recovery, why)
    else:
        cx.write(ConfirmFaults(job.ref, fault_set.recorded(job)))
        steps.enter(cx, job, recovery, Phase.CONFIRMING)


def confirming(cx: Context, job: Job, recovery: Recovery) -> None:
    steering = job.spec.steering
    if steering.faults is None or steering.strategy is None:
        _give_up_on_platform(cx, job, recovery)
        return
    for rank, kind in steering.faults:
        if fault_set.is_valid(job, rank):
            fault_set.add(cx, job, rank, kind)
    steps.enter(cx, job, recovery, Phase.ASSESSING)


def _is_retry_round(job: Job, recovery: Recovery) -> bool:
    return (
        fault_set.all_retryable(job)
        and len(set(state_of(job).faults.ranks.values())) == 1
        and Strategy.RETRY in recovery.configured
        and not recovery.retried
        and (not job.policy.platform_driven or job.spec.steering.strategy is Strategy.RETRY)
    )


def _has_settled(cx: Context, job: Job, recovery: Recovery) -> bool:
    released = super_pod.is_released(cx, job)
    # Rescheduling a rack block may take more pods with it.
    rack_moving = job.policy.rack_blocks and not job.spec.scheduled
    if rack_moving and not cx.reached(recovery.entered + cx.waits.rack_wait):
        return False
    return released and cx.reached(recovery.entered + cx.waits.settle_window)


def assessing(cx: Context, job: Job, recovery: Recovery) -> None:
    faults = state_of(job).faults
    recovery.retry_round = _is_retry_round(job, recovery)
    if recovery.retry_round:
        network = FaultType.NETWORK in faults.ranks.values()
        timeout = round(cx.waits.route_convergence + steps.CLIENT_PATIENCE) if network else 0
        signal = Signal(SignalKind.GLOBAL, recovery.id, fault_set.recorded(job), timeout=timeout)
    else:
        faults.ranks = dict.fromkeys(faults.ranks, FaultType.OTHER)
        if not _has_settled(cx, job, recovery) or not (made := plan.make(cx, job, recovery)):
            return
        recovery.staying, recovery.no_plan = made.staying, made.why_not
        ranks = fault_set.widened(job, made.staying)
        leaving = tuple(sorted(faults.pods.keys() - made.staying))
        recovery.dismissed |= frozenset(leaving)
        steps.give_up_on(cx, job, leaving)
        restart_file.write(cx, job, (rank for rank, _ in ranks), in_place=bool(made.staying))
        signal = Signal(SignalKind.GLOBAL, recovery.id, ranks, leaving, ends_pods=True)
    decisions.mark_told(job, signal.ranks)
    recovery.replace_by = cx.now + job.policy.replacement_timeout
    steps.enter(cx, job, recovery, Phase.DECIDING)
    mailbox.ask(job, signal)
