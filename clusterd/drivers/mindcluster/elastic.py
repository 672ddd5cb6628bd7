"""Scales a job in when no replacement pod comes, and out again when one does."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job

from . import fault_set, mailbox, steps, stopping
from .signals import Result, Signal, SignalKind
from .state import Answer, Phase, Recovery, state_of, told_pods

# Our answer must come this long before the client's patience ends.
_MARGIN = 10
_LONGEST_PATIENCE = 3600


def wait_before(job: Job) -> float:
    """Returns how long replacements may take before the job scales in."""
    leader = job.roster.at(0)
    patience = leader.client_patience if leader else None
    if patience is None or not _MARGIN <= patience <= _LONGEST_PATIENCE:
        patience = steps.CLIENT_PATIENCE
    return patience - _MARGIN


def _isolate(job: Job, recovery: Recovery, given_up: frozenset[int]) -> None:
    """Sends the signal even with no pods, or the client takes the next one for a repeat."""
    pods = tuple(sorted(given_up - recovery.dismissed))
    mailbox.discard(job, SignalKind.ISOLATE)
    mailbox.tell(job, Signal(SignalKind.ISOLATE, recovery.id, pods=pods, ends_pods=True))


def isolate_again(job: Job, recovery: Recovery) -> None:
    """Repeats the signal, which no report answers. If it is lost, the job never scales out."""
    shrinks = recovery.phase in (Phase.REPAIRING, Phase.SCALED_IN)
    if shrinks and recovery.strategy is Strategy.SCALE_IN and recovery.given_up is not None:
        _isolate(job, recovery, recovery.given_up)


def take_result(cx: Context, job: Job, recovery: Recovery, answer: Answer) -> None:
    """Takes a scale-in's two reports: the ranks that it gives up, and then that it trains."""
    faults = state_of(job).faults
    if recovery.given_up is None:
        recovery.given_up = frozenset(
            job.ranks.pod_of(rank) for rank in (*faults.told, *answer.isolated)
        )
        for pod_rank in sorted(recovery.given_up - faults.pods.keys()):
            fault_set.add_pod(cx, job, pod_rank).only_isolated = True
        _isolate(job, recovery, recovery.given_up)
    if answer.result is Result.OK:
        mailbox.withdraw_question(job)
        recovery.scaled_in, faults.reported = True, False
        incident_log.note_resumed(cx, job)
        steps.enter(cx, job, recovery, Phase.SCALED_IN)


def scaled_in(cx: Context, job: Job, recovery: Recovery) -> None:
    """Waits for replacements with no deadline, since the job trains meanwhile."""
    faults = state_of(job).faults
    if faults.reported:
        recovery.id = mailbox.new_id(cx, job)
        stopping.stop(cx, job, recovery)
    elif fault_set.replacements_ready(job, recovery):
        cx.log(EntryKind.DECISION, "every replacement is there, so the job scales out again", job)
        recovery.strategy = Strategy.SCALE_OUT
        ranks = fault_set.as_other(faults.told)
        pods = tuple(sorted(told_pods(job)))
        steps.enter(cx, job, recovery, Phase.REPAIRING)
        mailbox.ask(job, Signal(SignalKind.STRATEGY, recovery.id, ranks, pods, Strategy.SCALE_OUT))
