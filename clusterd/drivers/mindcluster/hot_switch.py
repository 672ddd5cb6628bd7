"""Moves training from a sub-healthy pod to a backup pod, with no restart."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs.rescheduling import decision
from clusterd.core.jobs.rescheduling.causes import Cause, Kind
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Level
from clusterd.core.model.incidents import Action, EntryKind
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.policy import Strategy, SubHealth
from clusterd.core.model.state import Job, ref
from clusterd.core.prose import duration
from clusterd.core.safety import limits

from . import fault_set, lost_reports, mailbox, steps
from .messages import SwitchPod, SwitchStep
from .signals import Result, Signal, SignalKind
from .state import HotSwitch, Phase, state_of

MAX_PODS = 10
FRAMEWORKS = ("pytorch", "mindspore")


def sub_healthy_pods(job: Job) -> list[Pod]:
    """Returns the pods to switch, by rank. Never the leader, and none beside a worse fault."""
    if job.policy.sub_health is not SubHealth.HOT_SWITCH or state_of(job).hot_switch_off:
        return []
    found = [(t.pod, f) for t in job.live_pod_faults() for f in t.findings if f.known_to_job]
    if any(finding.stops_jobs for _, finding in found):
        return []
    pods = {
        pod.rank: pod
        for pod, finding in found
        if finding.fault.level is Level.SUB_HEALTH and pod.rank and pod.is_up and not pod.backup
    }
    return [pods[rank] for rank in sorted(pods)]


def _turn_off(cx: Context, job: Job, why: str) -> None:
    state_of(job).hot_switch_off = True
    reason = f"Hot switching is off for this job from now on, because {why}."
    incident_log.decide(cx, job, Action.NONE, "hot-switch-off", reason)
    cx.enqueue(job)


def _deletes_pods(cx: Context, job: Job) -> bool:
    mode = cx.config.rescheduling
    return mode is Rescheduling.ON or (mode.yields_to_plugin and not job.spec.other_rescheduler)


def _obstacle(cx: Context, job: Job, faulty_pods: list[Pod]) -> str:
    if job.policy.framework not in FRAMEWORKS:
        return "it needs PyTorch or MindSpore"
    if len(faulty_pods) > MAX_PODS:
        return f"{len(faulty_pods)} pods are sub-healthy; the limit is {MAX_PODS}"
    # Training pauses until the old pod is deleted, and ends if it is not.
    if _deletes_pods(cx, job):
        judged = decision.judge(cx, job, [Cause(faulty_pods[0], Kind.SUB_HEALTH, "")])
        if isinstance(judged, decision.Refusal):
            return f"the old pod could not be deleted: {judged.why}"
    return ""


def begin_if_due(cx: Context, job: Job) -> None:
    faulty_pods = sub_healthy_pods(job)
    if not faulty_pods or not job.is_running or job.record.kill_ordered_at is not None:
        return
    if obstacle := _obstacle(cx, job, faulty_pods):
        _turn_off(cx, job, obstacle)
    elif _deletes_pods(cx, job) and limits.why_paused(cx):
        cx.world.refused_jobs.add(job.id)
    elif (old := faulty_pods[0]).rank is not None:
        switch = state_of(job).flow = HotSwitch(
            mailbox.new_id(cx, job), rank=old.rank, old=ref(old)
        )
        reason = f"A backup pod starts, and then takes over from the sub-healthy pod {old.name}."
        incident_log.decide(cx, job, Action.HOT_SWITCH, "sub-health", reason)
        steps.enter(cx, job, switch, Phase.AWAITING_BACKUP)
        ranks = fault_set.as_other(job.ranks.of_pod(old.rank))
        mailbox.tell(job, Signal(SignalKind.SWITCH_PREPARE, switch.id, ranks))
        cx.write(SwitchPod(job.ref, switch.old, SwitchStep.CREATE_BACKUP))


def _backups(job: Job, switch: HotSwitch) -> list[Pod]:
    return [pod for pod in job.roster.backups.values() if pod.rank in (switch.rank, None)]


def clean_up(cx: Context, job: Job, switch: HotSwitch) -> None:
    if switch.old.uid in job.roster.pods and switch.old.uid not in job.record.switched_out:
        cx.write(SwitchPod(job.ref, switch.old, SwitchStep.KEEP))
    if switch.old.uid in job.roster.pods:
        for backup in _backups(job, switch):
            _discard(cx, job, backup)


def _discard(cx: Context, job: Job, backup: Pod) -> None:
    if backup.uid not in state_of(job).discarded:
        state_of(job).discarded = {backup.uid, *state_of(job).discarded & job.roster.backups.keys()}
        cx.write(SwitchPod(job.ref, ref(backup), SwitchStep.DISCARD))


def discard_latecomers(cx: Context, job: Job) -> None:
    """Deletes a backup pod that came after its switch was called off."""
    for backup in () if isinstance(state_of(job).flow, HotSwitch) else job.roster.backups.values():
        current = None if backup.rank is None else job.roster.at(backup.rank)
        if current and not current.backup and current.is_up:
            _discard(cx, job, backup)


def _fail(cx: Context, job: Job, switch: HotSwitch, why: str) -> None:
    _turn_off(cx, job, why)
    clean_up(cx, job, switch)
    steps.go_idle(cx, job)


def _evict(cx: Context, job: Job, pod: Pod) -> None:
    job.record.switched_out.add(pod.uid)
    cx.write(SwitchPod(job.ref, ref(pod), SwitchStep.EVICT))


def _stop_job(cx: Context, job: Job, switch: HotSwitch, why: str) -> None:
    _fail(cx, job, switch, why)
    reason = f"The whole job restarts, because {why}."
    incident_log.decide(cx, job, Action.RESCHEDULE_JOB, "hot-switch-failed", reason)
    if leader := job.roster.at(0):
        _evict(cx, job, leader)
        job.record.kill_ordered_at = cx.now


def _yield_to_recovery(cx: Context, job: Job, switch: HotSwitch) -> bool:
    if state_of(job).faults.reported:
        _fail(cx, job, switch, "a rank failed during the switch")
    return state_of(job).flow is None


def awaiting_backup(cx: Context, job: Job, switch: HotSwitch) -> None:
    if _yield_to_recovery(cx, job, switch):
        return
    running = [pod for pod in _backups(job, switch) if pod.phase is PodPhase.RUNNING]
    if running:
        switch.backup = ref(running[0])
        incident_log.note_stopped(cx, job, switch.entered)
        steps.enter(cx, job, switch, Phase.AWAITING_PAUSE)
        mailbox.ask(job, Signal(SignalKind.SWITCH_BACKUP_UP, switch.id))
    elif cx.overdue(switch.entered + cx.waits.backup_pod_wait):
        _fail(cx, job, switch, f"no backup pod ran within {duration(cx.waits.backup_pod_wait)}")
        mailbox.tell(job, Signal(SignalKind.SWITCH_CANCEL, switch.id))


def awaiting_pause(cx: Context, job: Job, switch: HotSwitch) -> None:
    if _yield_to_recovery(cx, job, switch):
        return
    answer = steps.take_answer(job, switch)
    lost_reports.ask_for_person_if_silent(cx, job, switch)
    if answer and answer.offers - {Strategy.EXIT}:
        steps.enter(cx, job, switch, Phase.AWAITING_DELETION)
        if old := job.roster.pods.get(switch.old.uid):
            _evict(cx, job, old)
    elif answer:
        _stop_job(cx, job, switch, "the client cannot migrate")
    elif steps.report_overdue(cx, switch):
        _stop_job(cx, job, switch, "the client never paused for the switch")


def awaiting_deletion(cx: Context, job: Job, switch: HotSwitch) -> None:
    patience = steps.client_patience(job)
    if switch.old.uid not in job.roster.pods:
        steps.enter(cx, job, switch, Phase.MIGRATING)
        mailbox.ask(job, Signal(SignalKind.STRATEGY, switch.id, strategy=Strategy.MIGRATE))
    elif cx.overdue(switch.entered + patience):
        _stop_job(cx, job, switch, f"{switch.old.name} was not deleted in {duration(patience)}")


def migrating(cx: Context, job: Job, switch: HotSwitch) -> None:
    answer = steps.take_answer(job, switch)
    lost_reports.ask_for_person_if_silent(cx, job, switch)
    if answer and answer.result is Result.OK:
        if switch.backup:
            cx.write(SwitchPod(job.ref, switch.backup, SwitchStep.ADOPT))
        cx.log(EntryKind.DECISION, f"training has moved off {switch.old.name}", job)
        incident_log.note_resumed(cx, job)
        job.roster.forget_predecessor(switch.rank)
        steps.go_idle(cx, job)
    elif answer or steps.report_overdue(cx, switch):
        _stop_job(cx, job, switch, "the migration to the backup pod failed")
