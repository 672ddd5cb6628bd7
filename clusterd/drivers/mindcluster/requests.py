"""Answers the requests of clients and operators. A report is kept for the phase that awaits it."""

from clusterd.core.context import Context
from clusterd.core.health import presence
from clusterd.core.model import events
from clusterd.core.model.events import Reply, Status
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.policy import Strategy, SubHealth
from clusterd.core.model.state import Job
from clusterd.core.prose import from_origin, listing

from . import elastic, fault_set, lost_reports, mailbox, maintenance, messages, repairing
from .signals import Result, as_named
from .state import (
    NAME,
    Answer,
    Client,
    ClientState,
    Flow,
    MaintenanceFlow,
    Phase,
    Recovery,
    state_of,
    stream_of,
)

MAX_REGISTERED = 10_000
OUT_OF_TURN = Reply(text="not in turn, so it was discarded")

KINDS: list[type[events.Event]] = [*messages.ClientReport.__subclasses__()]
KINDS += messages.Init, messages.Register, messages.SwitchNics, messages.StressTest

_AWAITED_IN: dict[type, tuple[Phase, ...]] = {
    messages.StopReport: (Phase.STOPPING, Phase.PAUSING),
    messages.StrategyReport: (Phase.DECIDING, Phase.AWAITING_PAUSE),
    messages.StatusReport: (Phase.REPAIRING, Phase.MIGRATING, Phase.RESUMING),
}


def _init(cx: Context, job: Job | None) -> Reply:
    if job and NAME in job.record.drivers:
        return Reply()
    if not cx.world.synced:
        return Reply(Status.LOADING, "the server is still loading its jobs")
    if job is None:
        return Reply(Status.UNKNOWN_JOB, "no such job")
    if not job.policy.process_recovery and job.policy.sub_health is not SubHealth.HOT_SWITCH:
        return Reply(Status.DISABLED, "the job has not turned process-level recovery on")
    job.record.drivers[NAME] = ClientState()
    return Reply()


def _is_registered(job: Job) -> bool:
    return NAME in job.record.drivers and state_of(job).client is not None


def _register(cx: Context, job: Job | None, request: messages.Register) -> Reply:
    if job is None or NAME not in job.record.drivers:
        return Reply(Status.NOT_INITIALISED, "call Init first")
    if state_of(job).client is None:
        jobs = cx.world.jobs.values()
        if len(jobs) > MAX_REGISTERED and sum(map(_is_registered, jobs)) >= MAX_REGISTERED:
            return Reply(Status.TOO_MANY, f"{MAX_REGISTERED} jobs are registered already")
        state_of(job).client = Client(request.role, cx.now, request.reads_restart_file)
        cx.write(messages.RecoverySwitch(job.ref, paused=False))
        cx.log(
            EntryKind.JOB,
            f"a client registered as {request.role!r}{from_origin(request.origin)}",
            job,
        )
    return Reply()


def _out_of_range(job: Job, ranks: list[int]) -> Reply | None:
    if wrong := [rank for rank in ranks if not fault_set.is_valid(job, rank)]:
        world = job.ranks.of_pod(job.spec.size).start
        return Reply(
            Status.INVALID, f"{listing('rank', wrong)}: the job has ranks 0 to {world - 1}"
        )
    return None


def _is_repeat(flow: Flow, report: messages.StatusReport) -> bool:
    """Returns whether this repeats an earlier strategy's result, and is not the fallback's."""
    return isinstance(flow, Recovery) and any(
        result is report.result
        and (as_named(sent) is report.strategy or result is Result.ISOLATING)
        for sent, result in flow.results
    )


def _take_work_report(cx: Context, flow: Flow | None, report: events.JobRequest) -> bool:
    if not isinstance(flow, MaintenanceFlow) or flow.phase is not Phase.WORKING or flow.answer:
        return False
    match report:
        case messages.NicReport() if flow.kind is messages.MaintenanceKind.NIC_SWITCH:
            flow.answer = Answer(Result.OK if report.succeeded else Result.FAILED)
        case messages.StressReport() if flow.kind is messages.MaintenanceKind.STRESS_TEST:
            flow.answer = Answer(stress=report.results)
        case messages.StatusReport(result=Result.CAN_DUMP) if not flow.rank_failed:
            flow.rank_failed, flow.entered = True, cx.now
        case _:
            return False
    return True


def _take_answer(cx: Context, job: Job, report: events.JobRequest) -> Reply:
    flow = state_of(job).flow
    if _take_work_report(cx, flow, report):
        return Reply()
    if isinstance(report, messages.StopReport | messages.StrategyReport):
        lost_reports.reopen(cx, job, _AWAITED_IN[type(report)][0])
    if flow is None or flow.phase not in _AWAITED_IN.get(type(report), ()):
        return OUT_OF_TURN
    # A scale-in gets two reports, and the job may not have moved between them.
    waiting = flow.answer or Answer(Result.ISOLATING)
    if waiting.result is not Result.ISOLATING or not state_of(job).mailbox.question_written:
        return OUT_OF_TURN
    match report:
        case messages.StopReport():
            flow.answer, text = Answer(report.result), f"on stopping: {report.result}"
        case messages.StrategyReport():
            offers = ", ".join(s for s in Strategy if s in report.offers)
            flow.answer = Answer(offers=report.offers)
            text = f"that it offers {offers or 'nothing'}"
        case messages.StatusReport() if not _is_repeat(flow, report):
            if refusal := _out_of_range(job, list(report.isolated)):
                return refusal
            isolated = report.isolated or waiting.isolated
            flow.answer = Answer(report.result, isolated=isolated, strategy=report.strategy)
            text = f"on {report.strategy or 'the strategy'}: {report.result}"
        case _:
            return OUT_OF_TURN
    mailbox.note_answer(job)
    lost_reports.note_report(cx, job)
    cx.log(EntryKind.REPORT, f"the client reports {text}{from_origin(report.origin)}", job)
    return Reply()


def _is_between_leaders(cx: Context, job: Job) -> bool:
    """Returns whether the report is from the client of a leader's pod that has ended."""
    if not cx.world.synced or not job.roster.has_rank(0):
        return False
    leader = job.roster.at(0)
    return leader is None or leader.phase is not PodPhase.RUNNING


def answer(cx: Context, request: events.JobRequest) -> Reply:
    job = cx.enqueue_job(request.job)
    if isinstance(request, messages.Init):
        return _init(cx, job)
    if isinstance(request, messages.Register):
        return _register(cx, job, request)
    if job is None or not _is_registered(job):
        state = "is not registered" if job else "not exist"
        return Reply(Status.NOT_REGISTERED, f"job:{request.job} {state}")
    if isinstance(request, messages.SwitchNics | messages.StressTest):
        return maintenance.begin(cx, job, request)
    if job.record.ending or _is_between_leaders(cx, job):
        return OUT_OF_TURN
    if not isinstance(request, messages.FaultReport):
        return _take_answer(cx, job, request)
    if refusal := _out_of_range(job, [rank for rank, _ in request.ranks]):
        return refusal
    if request.ranks and cx.world.synced:
        repairing.finish_if_training_again(cx, job)
    fault_set.take_report(cx, job, request.ranks, request.origin)
    return Reply()


def subscribed(cx: Context, event: messages.Subscribed) -> None:
    if (job := cx.enqueue_job(event.job)) is None:
        return
    job.connections[NAME] = event.stream
    if leader := job.roster.at(0):
        presence.withdraw_loss(cx, leader.node, presence.client_of(job.id))
    if not _is_registered(job):
        return
    state, flow = state_of(job), state_of(job).flow
    if flow:
        flow.resumed = cx.now
    if event.drops_repeats:
        if flow is None or flow.answer is None:
            mailbox.ask_again(job)
        if isinstance(flow, Recovery):
            elastic.isolate_again(job, flow)
        if state.mailbox.release not in state.mailbox.queue:
            mailbox.set_release(job, state.mailbox.release)
    elif isinstance(flow, Recovery) and flow.phase in (Phase.RESTARTING, Phase.RESCHEDULING):
        # Such a client subscribes again when it has been made anew, which is what an exit is for.
        state.mailbox.queue = [s for s in state.mailbox.queue if s.strategy is not Strategy.EXIT]


def unsubscribed(cx: Context, event: messages.Unsubscribed) -> None:
    job = cx.enqueue_job(event.job)
    if job is None or stream_of(job) != event.stream:
        return
    del job.connections[NAME]
    if (leader := job.roster.at(0)) and leader.is_live and not leader.terminating:
        text = "a job's client on it has gone"
        presence.note_loss(
            cx, leader.node, presence.client_of(job.id), text, cx.waits.client_return_wait
        )
