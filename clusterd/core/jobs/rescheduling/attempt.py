"""Runs one rescheduling attempt, from its first `DeletePod` until the job is placed again."""

from collections.abc import Collection, Iterable
from itertools import islice

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.jobs import ending, restart_file
from clusterd.core.jobs.rescheduling import decision, recheck
from clusterd.core.jobs.rescheduling.causes import Cause, Kind, faulty_pods
from clusterd.core.jobs.rescheduling.decision import Refusal, Scope
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.incidents import Action, EntryKind, Outcome, PassedOver
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Eviction, SubHealth
from clusterd.core.model.records import RescheduleAttempt
from clusterd.core.model.state import Job, ref
from clusterd.core.prose import duration, listing
from clusterd.core.safety import limits


def _summary(causes: Collection[Cause]) -> str:
    first, *others = sorted(causes, key=lambda cause: (cause.kind.value, cause.pod.name))
    more = f" (and {len(others)} more of its pods)" if others else ""
    return f"{first.text}{more}"


def _delete(
    cx: Context,
    job: Job,
    attempt: RescheduleAttempt,
    pods: Iterable[Pod],
    causes: Iterable[Cause] = (),
) -> None:
    grounds = {cause.pod.uid: cause.grounds for cause in causes}
    for pod in decision.replaceable(job, pods):
        if pod.uid in attempt.to_delete:
            continue
        node = cx.world.nodes.get(pod.node)
        force = attempt.force or (node is not None and node.gone)
        attempt.to_delete[pod.uid], attempt.emptied = force and not pod.terminating, None
        attempt.names.add(pod.name)
        attempt.last_deletion = cx.now
        if pod.rank is not None:
            attempt.ranks.add(pod.rank)
        if not pod.terminating:
            cx.write(DeletePod(job.ref, ref(pod), force, attempt.reason, grounds.get(pod.uid)))


def _refuse(cx: Context, job: Job, rule: str, reason: str) -> None:
    if job.record.refusal != reason:
        job.record.refusal = reason
        incident_log.decide(cx, job, Action.NONE, rule, reason)


def _may_be_saved(cx: Context, job: Job) -> bool:
    """Returns whether the job's client may still scale in or save without its failed pods."""
    record, leader, status = job.record, job.roster.at(0), driver_status(cx, job)
    if status.in_flow:
        return not status.gave_up or cx.config.platform.has_controllers
    if status.client is None or leader is None or not leader.is_live:
        return False
    if not status.client.connected:
        return not cx.reached(cx.world.awake_since + cx.waits.client_return_wait)
    record.failing_since = record.failing_since or cx.now
    return not cx.reached(record.failing_since + cx.waits.pre_exit_wait)


def _decline(cx: Context, job: Job, causes: Collection[Cause], refusal: Refusal) -> None:
    _refuse(cx, job, refusal.rule, f"No pod is replaced, because {refusal.why}.")
    if refusal.rule == decision.TOO_COSTLY:
        incident_log.ask_for_person(cx, job, job.record.refusal)
    has_failed = any(not cause.pod.is_live for cause in causes)
    lost = refusal.ends_job or (has_failed and not job.spec.controller.judges_failures)
    if lost and not _may_be_saved(cx, job):
        reason = f"{_summary(causes)}; it is not rescheduled, because {refusal.why}"
        ending.end(cx, job, succeeded=False, reason=reason)


def _has_settled(cx: Context, job: Job, causes: Collection[Cause]) -> bool:
    """Waits a moment after a failure, since other pods and a hardware report often follow."""
    record = job.record
    if driver_status(cx, job).in_flow or any(
        cause.kind is not Kind.OWN_FAILURE for cause in causes
    ):
        return True
    record.failing_since = record.failing_since or cx.now
    all_ended = len(causes) + job.roster.succeeded >= max(job.roster.members, job.spec.size)
    return all_ended or cx.reached(record.failing_since + cx.waits.failure_settle)


def _what_goes(scope: Scope, causes: Collection[Cause]) -> str:
    return "the whole job" if scope.whole_job else listing("pod", (c.pod.name for c in causes))


def _explain(cx: Context, job: Job, scope: Scope, reason: str) -> None:
    action = Action.RESCHEDULE_JOB if scope.whole_job else Action.RESCHEDULE_POD
    passed_over = [PassedOver(Action.RESCHEDULE_POD, scope.why)] if scope.whole_job else []
    if not driver_status(cx, job).attached:
        why = "no client has registered" if job.policy.process_recovery else "it is not turned on"
        passed_over.insert(0, PassedOver("process-level recovery", why))
    incident_log.decide(cx, job, action, scope.rule, reason, passed_over)


def _begin(cx: Context, job: Job, causes: Collection[Cause], scope: Scope) -> None:
    record, policy = job.record, job.policy
    record.reschedulings += 1
    limit = decision.budget(policy)
    count = f"{record.reschedulings}" + (f" of at most {limit[0]}" if limit else "")
    reason = (
        f"Rescheduling {count} replaces {_what_goes(scope, causes)}, "
        f"because {_summary(causes)} and {scope.why}."
    )
    only_sub_health = all(cause.kind is Kind.SUB_HEALTH for cause in causes)
    saving = only_sub_health and policy.sub_health is SubHealth.GRACE_EXIT
    force = not saving and (only_sub_health or policy.eviction is Eviction.FORCE)
    attempt = record.attempt = RescheduleAttempt(cx.now, force, reason, whole_job=scope.whole_job)
    attempt.ignores_pause = any(cause.ignores_pause for cause in causes)
    attempt.leader_hit = decision.hits_leader(causes)
    attempt.unranked = {uid for uid, pod in job.roster.pods.items() if pod.rank is None}
    attempt.saving = saving and not policy.process_recovery
    _explain(cx, job, scope, reason)
    if attempt.saving:
        restart_file.write(cx, job, save_and_exit=True)
    to_delete = job.roster.pods.values() if scope.whole_job else (cause.pod for cause in causes)
    _delete(cx, job, attempt, to_delete, causes)
    cx.enqueue(job)


def _left_to_others(cx: Context, job: Job) -> str:
    if cx.config.rescheduling is Rescheduling.OFF:
        return "it runs with --reschedule off"
    return job.spec.other_rescheduler if cx.config.rescheduling.yields_to_plugin else ""


def _hold_back(cx: Context, job: Job, cause: Cause) -> None:
    cx.world.refused_jobs.add(job.id)
    reason = f"Pod {cause.pod.name} is not replaced for now, because {cause.held_back}."
    _refuse(cx, job, "limit-on-harm", reason)
    incident_log.ask_for_person(cx, job, reason)


def _consider(cx: Context, job: Job, causes: Collection[Cause]) -> None:
    if not _has_settled(cx, job, causes):
        return
    judged, others = decision.judge(cx, job, causes), _left_to_others(cx, job)
    allowed = [cause for cause in causes if not cause.held_back]
    if isinstance(judged, Refusal) and not (judged.ends_job and (others or not allowed)):
        _decline(cx, job, causes, judged)
    elif others:
        would = (
            "fail the job"
            if isinstance(judged, Refusal)
            else f"replace {_what_goes(judged, causes)}"
        )
        reason = f"This server deletes no pod, because {others}. It would {would}: {judged.why}."
        _refuse(cx, job, "left-to-others", reason)
    elif _failed_beside_a_spared_node(causes, allowed):
        _hold_back(cx, job, next(cause for cause in causes if cause.held_back))
    elif not cx.world.platform_lost and isinstance(
        scope := decision.judge(cx, job, allowed), Scope
    ):
        _begin(cx, job, allowed, scope)


def _failed_beside_a_spared_node(causes: Collection[Cause], allowed: Collection[Cause]) -> bool:
    """Returns whether the pods probably failed because of a node that we may not act on."""
    return len(allowed) < len(causes) and all(c.kind is Kind.OWN_FAILURE for c in allowed)


def _widen_to_job(cx: Context, job: Job, attempt: RescheduleAttempt, scope: Scope) -> None:
    if refusal := decision.too_costly(job, job.roster.pods.values()):
        _refuse(cx, job, refusal.rule, f"The other pods stay, because {refusal.why}.")
        return
    attempt.whole_job, attempt.reason = True, f"The whole job is replaced, because {scope.why}."
    _explain(cx, job, scope, attempt.reason)
    _delete(cx, job, attempt, job.roster.pods.values())


def _widen(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    scope, waits = decision.scope(cx, job, attempt.leader_hit), cx.waits
    if scope.whole_job and (job.record.process_recovery_suspended or attempt.leader_hit):
        _widen_to_job(cx, job, attempt, scope)
    elif not scope.widens or attempt.emptied is None:
        return
    elif cx.overdue(attempt.emptied + waits.widen_to_job):
        why = f"the replacements found no place in {duration(waits.widen_to_job)}"
        _widen_to_job(cx, job, attempt, Scope(True, "no-place", why))
    elif (size := job.policy.pods_per_super_pod) and cx.overdue(
        attempt.emptied + waits.widen_to_super_pod
    ):
        blocks = {rank // size for rank in attempt.ranks}
        ranks = {rank for block in blocks for rank in range(block * size, (block + 1) * size)}
        if pods := [pod for rank in sorted(ranks - attempt.ranks) if (pod := job.roster.at(rank))]:
            cx.log(EntryKind.DECISION, "the faulty pods' whole super pods are replaced", job)
            emptied = attempt.emptied
            _delete(cx, job, attempt, pods)
            attempt.emptied = emptied


def _force_stragglers(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    patient = [uid for uid, forced in attempt.to_delete.items() if not forced]
    if patient and cx.overdue(attempt.began + cx.waits.grace_over_time):
        names = listing("pod", (job.roster.pods[uid].name for uid in patient))
        reason = (
            f"{names}: still there after {duration(cx.waits.grace_over_time)}, so force is used"
        )
        cx.log(EntryKind.DECISION, reason, job)
        for uid in patient:
            attempt.to_delete[uid], attempt.last_deletion = True, cx.now
            cx.write(DeletePod(job.ref, ref(job.roster.pods[uid]), True, reason))


def _close(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    job.record.attempt = job.record.failing_since = None
    policy = job.policy
    if policy.pod_rescheduling and not policy.process_recovery and not attempt.whole_job:
        restart_file.write(cx, job, restart=True, after_rescheduling=True)
    elif attempt.saving:
        restart_file.write(cx, job)
    cx.enqueue(job)


def _give_up_if_late(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    limit = cx.waits.grace_over_time + cx.waits.replacement_wait
    # After a pause or an outage, pods may have been deleted only just now.
    deadline = max(attempt.began + limit, attempt.last_deletion + cx.waits.replacement_wait)
    if driver_status(cx, job).scaled_in or not cx.overdue(deadline):
        return
    placed = {p.name for p in job.roster.pods.values() if p.node and p.uid not in attempt.to_delete}
    if len(placed) >= job.spec.size:  # an old pod lingers, but is in nobody's way
        _close(cx, job, attempt)
        return
    missing = listing("pod", attempt.names - placed)
    reason = [f"{missing}: not replaced in {duration(limit)}", *islice(attempt.refused.values(), 1)]
    ending.end(cx, job, succeeded=False, reason="; ".join(reason))


def _cancel(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    reason = "The pods stay: their fault was gone before any of them was deleted."
    cx.log(EntryKind.DECISION, reason, job)
    incident = incident_log.incident_of(cx, job)
    if incident and incident.reason == attempt.reason:
        incident_log.amend(cx, incident.id, action=Action.NONE, rule="called-off", reason=reason)
    job.record.reschedulings -= 1
    job.record.attempt = job.record.failing_since = None
    if attempt.saving:
        restart_file.write(cx, job)
    cx.enqueue(job)


def _is_replacement(attempt: RescheduleAttempt, pod: Pod) -> bool:
    if attempt.whole_job:
        return True
    return pod.uid not in attempt.unranked if pod.rank is None else pod.rank in attempt.ranks


def _continue(cx: Context, job: Job, attempt: RescheduleAttempt, causes: dict[str, Cause]) -> None:
    attempt.to_delete = {
        uid: used for uid, used in attempt.to_delete.items() if uid in job.roster.pods
    }
    recheck.forget_those_that_went(cx, job, attempt)
    if recheck.none_went(attempt) and not causes and not driver_status(cx, job).in_flow:
        _cancel(cx, job, attempt)
        return
    new = [cause for uid, cause in causes.items() if uid not in attempt.to_delete]
    fresh = [cause for cause in new if not cause.held_back]
    if held_back := [cause for cause in new if cause.held_back]:
        _hold_back(cx, job, held_back[0])
    if not attempt.to_delete:
        # Successors that have not been made yet cannot be said to find no place.
        if job.roster.members >= job.spec.size or not job.spec.controller.backs_off:
            attempt.emptied = attempt.emptied or cx.now
        # A replacement that fails is a new round, or it could fail for free without end.
        relapse = any(_is_replacement(attempt, cause.pod) for cause in fresh)
        survivor_failed = fresh and not relapse
        if relapse or (job.roster.placed >= job.spec.size and not survivor_failed):
            if relapse and not driver_status(cx, job).in_flow:
                incident_log.conclude(cx, job, Outcome.RELAPSED, "the replacement failed too")
            _close(cx, job, attempt)
            return
    joining = [c for c in fresh if not _is_replacement(attempt, c.pod)]
    if limits.why_paused(cx) or cx.world.platform_lost or _left_to_others(cx, job):
        cx.world.refused_jobs.add(job.id)
        attempt.retry_at = 0  # what was held back goes as soon as it may
        return
    if joining and (refusal := decision.too_costly(job, (cause.pod for cause in joining))):
        _decline(cx, job, joining, refusal)
    elif joining:
        cx.log(EntryKind.DECISION, f"replaced in the same round: {_summary(joining)}", job)
        attempt.leader_hit |= decision.hits_leader(joining)
        _delete(cx, job, attempt, (cause.pod for cause in joining), joining)
    if not attempt.whole_job:
        _widen(cx, job, attempt)
    recheck.try_again(cx, job, attempt)
    _force_stragglers(cx, job, attempt)
    _give_up_if_late(cx, job, attempt)


def reschedule(cx: Context, job: Job) -> None:
    causes, held_back = faulty_pods(cx, job), cx.world.refused_jobs
    was_held_back = job.id in held_back
    if not limits.why_paused(cx):
        held_back.discard(job.id)
    if job.record.attempt:
        _continue(cx, job, job.record.attempt, causes)
    elif causes:
        _consider(cx, job, causes.values())
    else:
        job.record.failing_since = None
    if was_held_back and job.id not in held_back:
        cx.enqueue(job)  # its other waits count again
