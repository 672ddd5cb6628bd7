"""Infers the reports that TaskD made while the server was away, since it never repeats one."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.faults import FaultType
from clusterd.core.model.incidents import EntryKind, Evidence
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing

from . import fault_set, mailbox, steps
from .signals import as_named
from .state import NEXT, Answer, Flow, Phase, Recovery, is_taskd, state_of, stream_of, told_pods

# A repeated signal is answered within this time if it was news. MindIO waits only 30 s in all.
ANSWER_WAIT = 4
# MindIO gives a save this long.
LONGEST_SAVE = 180
# TaskD itself ends a job whose ranks gave up waiting, 25 minutes after they did.
SELF_HELP = 27 * 60
_STORED_AFTER = 5
UNKNOWN = "its client's report was lost in a break in contact, so check that the job trains"
UNREPORTED = "it lost a pod and its client never reported that, so check that the job trains"

_ASSUMED = {
    Phase.STOPPING: "training is taken to have stopped",
    Phase.DECIDING: "the client is taken to offer the job's strategies",
}


def assume_answer(cx: Context, job: Job, recovery: Recovery) -> Answer | None:
    """Returns an assumed report for a signal that is still unanswered after its repeat."""
    box = state_of(job).mailbox
    if not is_taskd(job) or recovery.resumed is None or stream_of(job) is None:
        return None
    asked = cx.now if box.question in box.queue else max(recovery.resumed, box.last_at)
    left = recovery.entered + steps.client_patience(job) - cx.now
    # A repeat and its wait would use up what is left of MindIO's patience.
    is_urgent = box.question_written and box.question in box.queue and 0 < left < ANSWER_WAIT + 2
    if not is_urgent and not cx.reached(asked + ANSWER_WAIT):
        return None
    text = f"a report was probably lost in a break in contact, so {_ASSUMED[recovery.phase]}"
    offers = set(map(as_named, recovery.configured))
    if recovery.phase is Phase.DECIDING and left < 0:
        # It has probably given up. Only a save would show soon that it has not.
        text, offers = f"{text} only if they end in a restart", offers & {Strategy.DUMP}
    cx.log(EntryKind.DECISION, text, job)
    recovery.assumed = recovery.phase
    mailbox.withdraw_question(job)
    return Answer(offers=frozenset({*offers, Strategy.EXIT}))


def is_overdue(cx: Context, job: Job, recovery: Recovery) -> bool:
    """Returns whether a prompt report, or that of a save, should have come by now."""
    if recovery.resumed is None and recovery.assumed is None:
        return False
    deadline = (recovery.resumed or recovery.entered) + cx.waits.resumed_report_timeout
    if recovery.phase is Phase.REPAIRING:
        if not is_taskd(job) or recovery.strategy is not Strategy.DUMP:
            return False
        deadline = max(deadline, recovery.entered + LONGEST_SAVE + ANSWER_WAIT)
    return cx.overdue(deadline)


def may_have_succeeded(cx: Context, recovery: Recovery) -> bool:
    """Returns whether the repair had all that it needs before contact came back."""
    if recovery.resumed is None or recovery.up_at is None:
        return False
    return recovery.up_at <= max(recovery.resumed, cx.world.awake_since)


def ask_for_person_if_silent(cx: Context, job: Job, flow: Flow) -> None:
    """Asks for a person while a report may be lost. If it does come, that is withdrawn."""
    if not is_taskd(job) or flow.resumed is None or not state_of(job).mailbox.question_written:
        return
    if cx.overdue(flow.resumed + cx.waits.resumed_report_timeout):
        incident_log.ask_for_person(cx, job, UNKNOWN)


def note_report(cx: Context, job: Job) -> None:
    if isinstance(flow := state_of(job).flow, Recovery):
        flow.assumed = None
    incident = incident_log.incident_of(cx, job)
    if incident and incident.needs_person == UNKNOWN:
        incident_log.ask_for_person(cx, job, "")


def reopen(cx: Context, job: Job, awaited: Phase) -> None:
    """Goes back a phase for a report that was only late. MindIO dropped our later signals."""
    recovery = state_of(job).flow
    if not isinstance(recovery, Recovery) or recovery.assumed is not awaited:
        return
    if awaited in NEXT[recovery.phase]:
        recovery.id = mailbox.new_id(cx, job)
        steps.enter(cx, job, recovery, awaited)
        mailbox.withdraw_question(job)
        state_of(job).mailbox.question_written = True


def _lost_pods(job: Job) -> set[int]:
    crashed = {pod.rank for pod in job.roster.crashed.values() if pod.rank is not None}
    earlier = job.roster.predecessors.items()
    return crashed | {rank for rank, one in earlier if one.pod.phase is not PodPhase.PENDING}


def may_have_failed_again(cx: Context, job: Job, recovery: Recovery) -> bool:
    """Returns whether another pod was lost, and the server has been away since the exit."""
    named = told_pods(job) | state_of(job).leader_state.restarted_in_place.keys()
    was_away = recovery.exit_at is not None and recovery.exit_at < cx.world.awake_since
    return is_taskd(job) and was_away and bool(_lost_pods(job) - named)


def note_flow(job: Job) -> None:
    """Forgets the doubt about a missing report, since a flow is under way."""
    leader = state_of(job).leader_state
    leader.whole_at, leader.was_whole, job.record.unverified = None, False, ""


def assume_fault_report(cx: Context, job: Job) -> None:
    """Starts a recovery for a pod or device that the job lost while the server was away."""
    if not is_taskd(job) or stream_of(job) is None:
        return
    leader, faults, awake = state_of(job).leader_state, state_of(job).faults, cx.world.awake_since
    was_away = leader.whole_at is not None and leader.whole_at < awake
    lost = _lost_pods(job)
    if was_away and leader.was_whole and (lost or faults.pods) and 0 not in lost:
        for rank in job.ranks.of_pods(lost):
            fault_set.add(cx, job, rank, FaultType.OTHER)
        pods = listing("pod", (pod.name for pod in faults.pods.values()))
        text = f"{pods} failed, and the job could not report it while the server was away"
        incident_log.attach_evidence(cx, job, Evidence(cx.now, text))
        faults.reported = True
    if leader.was_whole and lost:
        job.record.unverified = UNREPORTED
    if job.record.unverified and job.is_running and not (lost or job.record.incident):
        text = "a pod was replaced under the running job"
        incident_log.attach_evidence(cx, job, Evidence(cx.now, text))
    if was_away:
        leader.whole_at, leader.unheard_at = None, awake
    if leader.whole_at is None and job.is_running and not (lost or faults.pods):
        leader.whole_at = cx.now
    # Pods are stored late, so after a crash the last recovery's might look newly lost.
    leader.was_whole = leader.whole_at is not None and (
        leader.was_whole or cx.reached(leader.whole_at + _STORED_AFTER)
    )


def doubt(job: Job) -> str:
    """Returns a caveat for a running job, if the report of a crashed rank may have been lost."""
    if not state_of(job).leader_state.unheard_at:
        return ""
    return (
        "if a rank crashed while the server was away, its report is lost; "
        f"TaskD then ends the job within {duration(SELF_HELP)} of the crash"
    )


def forget_doubt(cx: Context, job: Job) -> None:
    leader = state_of(job).leader_state
    if leader.unheard_at and (state_of(job).flow or cx.reached(leader.unheard_at + SELF_HELP)):
        leader.unheard_at = 0
