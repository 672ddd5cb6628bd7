"""The second half of a recovery: choose a strategy, see it through, and fall back if it fails."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs import restart_file
from clusterd.core.jobs.strategy import Choice
from clusterd.core.model.faults import FaultType
from clusterd.core.model.incidents import EntryKind, Outcome, PassedOver
from clusterd.core.model.policy import Eviction, Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration

from . import (
    decisions,
    elastic,
    fault_set,
    lost_reports,
    mailbox,
    plan,
    steps,
    stopping,
    strategy,
    super_pod,
)
from .messages import RecoveryResult
from .signals import Result, as_named
from .state import Answer, Phase, Recovery, is_original, is_taskd, state_of, stream_of

# TaskD tries an order for 12 s, and a pod needs a moment to end.
_ORDER_WINDOW = 15
# By then MindIO has missed the ranks that were ended or evicted, and picks none of them to save.
_NOTICE_WAIT = 20
_REPLACING = (Strategy.RECOVER, Strategy.IN_PLACE)


def _needs_preparing(job: Job, chosen: Strategy) -> bool:
    policy = job.policy
    match chosen:
        case Strategy.RETRY:
            return FaultType.NETWORK in state_of(job).faults.ranks.values()
        case Strategy.RECOVER:
            return policy.platform_driven
        case Strategy.SCALE_IN:
            return policy.eviction is not Eviction.OFF or policy.pod_rescheduling
    return False


def deciding(cx: Context, job: Job, recovery: Recovery) -> None:
    answer = steps.take_answer(job, recovery) or lost_reports.assume_answer(cx, job, recovery)
    if answer is None:
        stopping.give_up_on_prompt_report(cx, job, recovery, "strategy")
        return
    recovery.offers = answer.offers
    choice = strategy.first(job, recovery)
    decisions.explain(cx, job, recovery, choice)
    if _needs_preparing(job, choice.strategy):
        recovery.strategy = choice.strategy
        steps.enter(cx, job, recovery, Phase.PREPARING)
    else:
        decisions.send(cx, job, recovery, choice.strategy)


def _fall_back(cx: Context, job: Job, recovery: Recovery, why: str) -> None:
    decisions.carry_out(cx, job, recovery, strategy.fallback(job, recovery, why))


def preparing(cx: Context, job: Job, recovery: Recovery) -> None:
    waits = cx.waits
    if recovery.strategy is Strategy.RETRY:
        if not fault_set.all_retryable(job):
            decisions.carry_out(cx, job, recovery, _without_waiting(job, recovery))
        elif cx.reached(recovery.entered + waits.route_convergence):
            decisions.send(cx, job, recovery, Strategy.RETRY)
    elif recovery.strategy is Strategy.RECOVER:
        ready = job.spec.steering.rank_table_ready
        if ready:
            decisions.send(cx, job, recovery, Strategy.RECOVER)
        elif ready is False or cx.overdue(recovery.entered + waits.platform_wait):
            _fall_back(cx, job, recovery, "the platform did not provide a rank table")
    elif fault_set.replacements_ready(job, recovery):
        _fall_back(cx, job, recovery, "the replacements came before the job scaled in")
    elif cx.reached(recovery.entered + elastic.wait_before(job)):
        decisions.send(cx, job, recovery, Strategy.SCALE_IN)


def _without_waiting(job: Job, recovery: Recovery) -> Choice:
    """Chooses again, after a fault that cannot be retried came while the routes converged."""
    choice = strategy.first(job, recovery)
    if _needs_preparing(job, choice.strategy):
        return strategy.fallback(job, recovery, "a worse fault came just before the retry")
    return choice


def repairing(cx: Context, job: Job, recovery: Recovery) -> None:
    sent = recovery.strategy
    assert sent is not None
    if recovery.answer:
        answer, recovery.answer = recovery.answer, None
        _take_result(cx, job, recovery, sent, answer)
    elif sent is Strategy.IN_PLACE and (
        recovery.interrupted_at or plan.why_restart_cannot_work(job, recovery)
    ):
        _interrupt(cx, job, recovery)
    elif sent not in _REPLACING or _await_replacements(cx, job, recovery):
        _await_result(cx, job, recovery, sent)


def _interrupt(cx: Context, job: Job, recovery: Recovery) -> None:
    """Falls back, but only after the pre-exit: MindIO hangs on `dump` if its repair works."""
    recovery.interrupted_at = recovery.interrupted_at or cx.now
    if not is_taskd(job) or cx.reached(recovery.interrupted_at + _NOTICE_WAIT):
        why = plan.why_restart_cannot_work(job, recovery)
        _fall_back(cx, job, recovery, why or "another fault came while its ranks restarted")


def _await_result(cx: Context, job: Job, recovery: Recovery, sent: Strategy) -> None:
    is_up = job.is_running and (sent not in _REPLACING or recovery.ready_at is not None)
    if sent is not Strategy.DUMP and (is_up or sent is Strategy.SCALE_IN):
        recovery.up_at = recovery.up_at or cx.now
    may_train = lost_reports.may_have_succeeded(cx, recovery)
    if may_train:
        lost_reports.ask_for_person_if_silent(cx, job, recovery)
    if not (lost_reports.is_overdue(cx, job, recovery) or steps.report_overdue(cx, recovery)):
        return
    if may_train and job.is_running and sent is not Strategy.SCALE_IN:
        steps.finish(cx, job)
        incident_log.conclude(cx, job, Outcome.UNKNOWN, lost_reports.UNKNOWN, recovery.up_at)
    else:
        why = f"no report on {sent} came in {duration(cx.now - recovery.entered)}"
        decisions.give_up_on_report(cx, job, recovery, why)


def _await_replacements(cx: Context, job: Job, recovery: Recovery) -> bool:
    """Returns False if no replacement came in time, and the strategy was given up."""
    super_pod.readmit_if_pod_returned(cx, job)
    if recovery.ready_at is None and fault_set.replacements_ready(job, recovery):
        recovery.ready_at = cx.now
    if recovery.ready_at is not None:
        # An agent that polls the file must see the list of ranks before it is cleared.
        hold = cx.waits.in_place_list_hold if recovery.staying else 0
        if cx.reached(recovery.ready_at + hold):
            restart_file.write(cx, job)
        return True
    if not cx.overdue(recovery.replace_by):
        return True
    waited = duration(job.policy.replacement_timeout)
    missing = mailbox.name_pods(job, fault_set.awaited(job, recovery))
    why = f"no replacement for {missing} came in {waited}"
    if strategy.why_not_scale_in(job, recovery):
        decisions.leave_to_scheduler(cx, job, recovery, why)
    else:
        passed_over = (PassedOver(recovery.strategy or Strategy.RECOVER, why),)
        choice = Choice(Strategy.SCALE_IN, "no-replacement", passed_over)
        decisions.carry_out(cx, job, recovery, choice)
    return False


def _take_crossed_result(cx: Context, job: Job, recovery: Recovery, result: Result) -> None:
    """Takes the result of a restart in place that ended before our `dump` arrived."""
    recovery.interrupted_at = None
    if result is Result.OK:
        state_of(job).faults.told.clear()  # so the fault is new, and gets a recovery of its own
        steps.finish(cx, job, kept=state_of(job).faults.pods.keys())
    else:
        recovery.id = mailbox.new_id(cx, job)
        choice = strategy.fallback(job, recovery, "the restart in place failed", result)
        decisions.carry_out(cx, job, recovery, choice)


def _take_result(cx: Context, job: Job, recovery: Recovery, sent: Strategy, answer: Answer) -> None:
    result = answer.result
    # A save never ends in CAN_DUMP, so that too is the restart's result.
    is_of_restart = answer.strategy is Strategy.RECOVER or result is Result.CAN_DUMP
    if recovery.interrupted_at and (sent is Strategy.IN_PLACE or is_of_restart):
        _take_crossed_result(cx, job, recovery, result)
        return
    recovery.results.append((sent, result))
    if sent is Strategy.SCALE_IN and result in (Result.ISOLATING, Result.OK):
        elastic.take_result(cx, job, recovery, answer)
        return
    mailbox.withdraw_question(job)
    if sent in (Strategy.RETRY, *_REPLACING, Strategy.DUMP):
        cx.write(RecoveryResult(job.ref, as_named(sent), result is Result.OK))
    if sent is Strategy.DUMP:
        decisions.send_closing_exit(cx, job, recovery, Phase.RESTARTING)
    elif result is Result.OK:
        if sent is not Strategy.SCALE_OUT:
            incident_log.note_resumed(cx, job)
        kept = state_of(job).faults.pods.keys() if sent is Strategy.RETRY else recovery.staying
        steps.finish(cx, job, kept=kept)
    elif sent is Strategy.RETRY and result is Result.CAN_RECOVER:
        # A client drops a signal whose id it has seen, so the new round needs its own.
        recovery.id = mailbox.new_id(cx, job)
        recovery.retried = frozenset(state_of(job).faults.pods)
        stopping.assess(cx, job, recovery)
    else:
        choice = strategy.fallback(job, recovery, f"{sent} was tried, and failed", result)
        decisions.carry_out(cx, job, recovery, choice)


def _runs_on_new_pods(job: Job) -> bool:
    return job.is_running and not any(is_original(job, rank) for rank in fault_set.at_fault(job))


def _has_restarted(job: Job) -> bool:
    """Returns whether each faulty pod is new, or has restarted its container."""
    pods = (
        (job.roster.at(rank), state_of(job).faults.pods[rank]) for rank in fault_set.at_fault(job)
    )
    return all(now and (now.uid, now.restarts) != (was.uid, was.restarts) for now, was in pods)


def _exit_is_queued(job: Job) -> bool:
    return any(signal.strategy is Strategy.EXIT for signal in state_of(job).mailbox.queue)


def _abort_if_exit_is_stale(cx: Context, job: Job, recovery: Recovery) -> bool:
    if not (is_taskd(job) and _exit_is_queued(job) and state_of(job).mailbox.ending is None):
        return False
    patience = steps.client_patience(job)
    if is_stale := cx.overdue((recovery.exit_at or 0) + 2 * patience):
        why = f"the order to exit could not be delivered in {duration(2 * patience)}"
        decisions.give_up_on_report(cx, job, recovery, why)
    return is_stale


def _finish_after_exit(cx: Context, job: Job, recovery: Recovery, *, restart: bool) -> None:
    is_in_doubt = lost_reports.may_have_failed_again(cx, job, recovery)
    steps.finish(cx, job, restart=restart)
    if is_in_doubt:
        incident_log.conclude(cx, job, Outcome.UNKNOWN, lost_reports.UNKNOWN)


def restarting(cx: Context, job: Job, recovery: Recovery) -> None:
    wait = cx.waits.restart_wait
    if _abort_if_exit_is_stale(cx, job, recovery):
        return
    if job.policy.platform_driven:
        _widen(cx, job, recovery, "its platform takes over after an exit")
    elif _runs_on_new_pods(job) and _exit_is_over(cx, job, recovery):
        _finish_after_exit(cx, job, recovery, restart=True)
    elif cx.overdue(recovery.entered + wait):
        _widen(cx, job, recovery, f"its faulty pods were not replaced in {duration(wait)}")


def _widen(cx: Context, job: Job, recovery: Recovery, why: str) -> None:
    cx.log(EntryKind.DECISION, f"the scheduler may now restart the whole job: {why}", job)
    restart_file.write(cx, job)
    steps.set_suspended(cx, job, True)
    steps.enter(cx, job, recovery, Phase.RESCHEDULING)


def _exit_is_on_its_way(job: Job) -> bool:
    may_be_lost = state_of(job).mailbox.ending is not None and stream_of(job) is None
    return may_be_lost or _exit_is_queued(job)


def _exit_is_over(cx: Context, job: Job, recovery: Recovery) -> bool:
    """Returns whether the exit can do no more harm. TaskD may apply it to a pod's successor."""
    if _exit_is_on_its_way(job):
        return False
    return not recovery.exit_may_recur or cx.reached(state_of(job).mailbox.last_at + _ORDER_WINDOW)


def finish_if_training_again(cx: Context, job: Job) -> None:
    """Ends the old recovery when a new fault report shows that the job has trained since."""
    recovery = state_of(job).flow
    if not isinstance(recovery, Recovery):
        return
    sent, box = recovery.strategy, state_of(job).mailbox
    if is_taskd(job) and recovery.phase is Phase.REPAIRING and sent and box.question_written:
        # MindIO reports a fault only while it trains. In a repair it reports a failure instead.
        if recovery.assumed is None and lost_reports.may_have_succeeded(cx, recovery):
            cx.log(EntryKind.DECISION, f"{sent} has worked; the report on it was lost", job)
            _take_result(cx, job, recovery, sent, Answer())
            if state_of(job).flow is None:
                incident_log.conclude(
                    cx, job, Outcome.RECOVERED, "the job ran again", recovery.up_at
                )
        return
    if recovery.exit_at is None or _exit_is_on_its_way(job):
        return
    # Under TaskD the report may be of a pod that has just been lost.
    if (job.is_running or is_taskd(job)) and cx.now >= recovery.exit_at + cx.waits.running_distrust:
        steps.finish(cx, job)


def rescheduling(cx: Context, job: Job, recovery: Recovery) -> None:
    waits = cx.waits
    if _abort_if_exit_is_stale(cx, job, recovery):
        return
    # Right after the exit, the pods that it ends still look as if they ran.
    trusted = _runs_on_new_pods(job) or cx.reached(recovery.entered + waits.running_distrust)
    # TaskD ends each pod that an exit names, so while one runs on, the exit has not been obeyed.
    trusted &= not is_taskd(job) or _has_restarted(job)
    if job.is_running and trusted and _exit_is_over(cx, job, recovery):
        _finish_after_exit(cx, job, recovery, restart=False)
    elif cx.overdue(recovery.entered + waits.reschedule_wait):
        why = f"the job is not running after another {duration(waits.reschedule_wait)}"
        steps.abort(cx, job, recovery, why)
