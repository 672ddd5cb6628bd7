"""Runs one rescheduling attempt, from its first `DeletePod` until the job is placed again."""

from collections.abc import Collection, Iterable
from itertools import islice

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.jobs import ending, lost_workers, restart_file
from clusterd.core.jobs.rescheduling import decision, recheck, refusals, stragglers
from clusterd.core.jobs.rescheduling.causes import (
    Cause,
    Kind,
    faulty_pods,
    is_on_dead_node,
    summary,
)
from clusterd.core.jobs.rescheduling.decision import Refusal, Scope
from clusterd.core.model.incidents import Action, EntryKind, Outcome, PassedOver
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Eviction, SubHealth
from clusterd.core.model.records import RescheduleAttempt
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing
from clusterd.core.safety import limits


def _delete(
    cx: Context,
    job: Job,
    attempt: RescheduleAttempt,
    pods: Iterable[Pod],
    causes: Iterable[Cause] = (),
) -> None:
    cause_of = {cause.pod.uid: cause for cause in causes}
    for pod in decision.replaceable(job, pods):
        if pod.uid in attempt.to_delete:
            continue
        node, cause = cx.world.nodes.get(pod.node), cause_of.get(pod.uid)
        force = attempt.force or (node is not None and node.gone)
        if job.policy.protected and not job.spec.controller.restarts_peers:
            force |= is_on_dead_node(job, pod.uid)
        attempt.to_delete[pod.uid], attempt.emptied = force and not pod.terminating, None
        if job.spec.controller.serves and (cause is None or cause.pod_is_healthy):
            attempt.healthy.add(pod.uid)
        attempt.names.add(pod.name)
        attempt.last_deletion = cx.now
        if pod.rank is not None:
            attempt.ranks.add(pod.rank)
        if not pod.terminating:
            grounds = cause.grounds if cause else None
            cx.write(recheck.deletion(job, attempt, pod, attempt.reason, grounds))


def _has_settled(cx: Context, job: Job, causes: Collection[Cause]) -> bool:
    """Waits a moment after a failure, since other pods and a hardware report often follow."""
    record = job.record
    if driver_status(cx, job).in_flow or any(
        cause.kind is not Kind.OWN_FAILURE for cause in causes
    ):
        return True
    lost = record.lost_worker
    record.failing_since = record.failing_since or (lost.at if lost else cx.now)
    all_ended = len(causes) + job.roster.succeeded >= max(job.roster.members, job.spec.size)
    return all_ended or cx.reached(record.failing_since + cx.waits.failure_settle)


def _explain(cx: Context, job: Job, scope: Scope, reason: str) -> None:
    action = Action.RESCHEDULE_JOB if scope.whole_job else Action.RESCHEDULE_POD
    passed_over = [PassedOver(Action.RESCHEDULE_POD, scope.why)] if scope.whole_job else []
    if not driver_status(cx, job).attached and not job.spec.controller.serves:
        why = "no client has registered" if job.policy.process_recovery else "it is not turned on"
        passed_over.insert(0, PassedOver("process-level recovery", why))
    incident_log.decide(cx, job, action, scope.rule, reason, passed_over)


def _begin(cx: Context, job: Job, causes: Collection[Cause], scope: Scope) -> None:
    record, policy = job.record, job.policy
    is_free = decision.is_free(job, causes)
    record.reschedulings += 1
    record.free_reschedulings += is_free
    if policy.protected and not is_free:
        record.crash_rounds = (*record.crash_rounds, cx.now)[-decision.CRASH_ROUNDS :]
    count = f"{record.reschedulings}"
    if (limit := decision.budget(policy)) and not is_free:
        counted = record.reschedulings - record.free_reschedulings
        share = f"of at most {limit[0]}"
        count += f" ({counted} {share} that count)" if record.free_reschedulings else f" {share}"
    pods = decision.pods_to_replace(job, scope.whole_job, causes)
    reason = (
        f"Rescheduling {count} replaces {decision.what_goes(job, scope, causes)}, "
        f"because {summary(causes)} and {scope.why}."
    )
    only_sub_health = all(cause.kind is Kind.SUB_HEALTH for cause in causes)
    saving = only_sub_health and all(
        job.sub_health(cause.pod, None, cx.config.slowness) is SubHealth.GRACE_EXIT
        for cause in causes
    )
    force = not saving and (only_sub_health or policy.eviction is Eviction.FORCE)
    attempt = record.attempt = RescheduleAttempt(cx.now, force, reason, whole_job=scope.whole_job)
    attempt.ignores_pause = any(cause.ignores_pause for cause in causes)
    attempt.is_free, attempt.has_deleted = is_free, record.lost_worker is not None
    attempt.leader_hit = decision.hits_leader(causes)
    attempt.unranked = {uid for uid, pod in job.roster.pods.items() if pod.rank is None}
    attempt.saving = saving and not policy.process_recovery
    _explain(cx, job, scope, reason)
    if attempt.saving:
        restart_file.write(cx, job, save_and_exit=True)
    lost_workers.forget(job)
    _delete(cx, job, attempt, pods, causes)
    cx.enqueue(job)


def _consider(cx: Context, job: Job, causes: Collection[Cause]) -> None:
    if not _has_settled(cx, job, causes):
        return
    judged, others = decision.judge(cx, job, causes), refusals.left_to_others(cx, job)
    allowed = [cause for cause in causes if not cause.held_back]
    if isinstance(judged, Refusal) and not (judged.ends_job and (others or not allowed)):
        refusals.decline(cx, job, causes, judged)
    elif others:
        refusals.say_what_would_be_done(cx, job, causes, judged, others)
    elif _failed_beside_a_spared_node(causes, allowed):
        refusals.hold_back(cx, job, next(cause for cause in causes if cause.held_back))
    elif not cx.world.platform_lost and isinstance(
        scope := decision.judge(cx, job, allowed), Scope
    ):
        _begin(cx, job, allowed, scope)


def _failed_beside_a_spared_node(causes: Collection[Cause], allowed: Collection[Cause]) -> bool:
    """Returns whether the pods probably failed because of a node that we may not act on."""
    return len(allowed) < len(causes) and all(c.kind is Kind.OWN_FAILURE for c in allowed)


def _widen_to_job(cx: Context, job: Job, attempt: RescheduleAttempt, scope: Scope) -> None:
    pods = decision.pods_to_replace(job, True, ())
    if refusal := decision.too_costly(job, pods):
        refusals.refuse(cx, job, refusal.rule, f"The other pods stay, because {refusal.why}.")
        return
    attempt.whole_job, attempt.reason = True, f"The whole job is replaced, because {scope.why}."
    _explain(cx, job, scope, attempt.reason)
    _delete(cx, job, attempt, pods)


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


def _close(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    job.record.attempt = job.record.failing_since = None
    if attempt.asked_for_person:
        incident_log.ask_for_person(cx, job, "")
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
    if job.spec.is_queued or driver_status(cx, job).scaled_in or not cx.overdue(deadline):
        return
    placed = {p.name for p in job.roster.pods.values() if p.node and p.uid not in attempt.to_delete}
    if len(placed) >= job.spec.size:  # an old pod lingers, but is in nobody's way
        _close(cx, job, attempt)
        return
    missing = listing("pod", attempt.names - placed)
    reason = [f"{missing}: not replaced in {duration(limit)}", *islice(attempt.refused.values(), 1)]
    if cx.config.platform.has_controllers and not driver_status(cx, job).supervises:
        attempt.asked_for_person = True
        incident_log.ask_for_person(cx, job, "; ".join(reason))  # it may yet find a place
    else:
        ending.end(cx, job, succeeded=False, reason="; ".join(reason))


def _cancel(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    reason = "The pods stay: their fault was gone before any of them was deleted."
    cx.log(EntryKind.DECISION, reason, job)
    incident = incident_log.incident_of(cx, job)
    if incident and incident.reason == attempt.reason:
        incident_log.amend(cx, incident.id, action=Action.NONE, rule="called-off", reason=reason)
    job.record.reschedulings -= 1
    job.record.free_reschedulings -= attempt.is_free
    job.record.attempt = job.record.failing_since = None
    if attempt.saving:
        restart_file.write(cx, job)
    cx.enqueue(job)


def _is_replacement(attempt: RescheduleAttempt, pod: Pod) -> bool:
    if attempt.whole_job:
        return True
    return pod.uid not in attempt.unranked if pod.rank is None else pod.rank in attempt.ranks


def _note_if_back(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    """Stops the cost of an outage once only old pods linger, as on a dead node."""
    incident, roster = incident_log.incident_of(cx, job), job.roster
    if incident and not incident.resumed and roster.up == roster.live >= max(job.pods_needed, 1):
        linger = all(roster.pods[uid].terminating for uid in attempt.to_delete)
        if attempt.to_delete and linger and not driver_status(cx, job).attached:
            incident_log.note_resumed(cx, job)


def _note_relapse(cx: Context, job: Job, causes: Collection[Cause]) -> None:
    incident, text = incident_log.incident_of(cx, job), "the replacement failed too"
    if incident and incident.is_crash and all(c.kind is Kind.OWN_FAILURE for c in causes):
        incident_log.note_relapse(cx, job, text)
    else:
        incident_log.conclude(cx, job, Outcome.RELAPSED, text)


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
        refusals.hold_back(cx, job, held_back[0])
    if not attempt.to_delete:
        # Successors that have not been made yet cannot be said to find no place.
        if job.roster.members >= job.spec.size or not job.spec.controller.backs_off:
            attempt.emptied = attempt.emptied or cx.now
        # A replacement that fails is a new round, or it could fail for free without end.
        relapse = any(_is_replacement(attempt, cause.pod) for cause in fresh)
        survivor_failed = fresh and not relapse
        if relapse or (job.roster.placed >= job.pods_needed and not survivor_failed):
            if relapse and not driver_status(cx, job).in_flow:
                _note_relapse(cx, job, fresh)
            _close(cx, job, attempt)
            return
    _note_if_back(cx, job, attempt)
    joining = [c for c in fresh if not _is_replacement(attempt, c.pod)]
    if limits.why_paused(cx) or cx.world.platform_lost or refusals.left_to_others(cx, job):
        cx.world.refused_jobs.add(job.id)
        attempt.retry_at = 0  # what was held back goes as soon as it may
        return
    if joining and (refusal := decision.too_costly(job, [cause.pod for cause in joining])):
        refusals.decline(cx, job, joining, refusal)
    elif joining:
        cx.log(EntryKind.DECISION, f"replaced in the same round: {summary(joining)}", job)
        attempt.leader_hit |= decision.hits_leader(joining)
        _delete(cx, job, attempt, (cause.pod for cause in joining), joining)
    if not attempt.whole_job:
        _widen(cx, job, attempt)
    recheck.try_again(cx, job, attempt)
    stragglers.force(cx, job, attempt)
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
        refusals.withdraw(cx, job)
    if was_held_back and job.id not in held_back:
        cx.enqueue(job)  # its other waits count again
