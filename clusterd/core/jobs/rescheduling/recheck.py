"""Checks each deletion just before it is sent, and retries those that were held or refused."""

from itertools import islice

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.jobs.rescheduling.causes import faulty_pods, is_on_dead_node
from clusterd.core.model.effects import DeletePod, Grounds
from clusterd.core.model.events import Reply, Status
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.pods import Pod
from clusterd.core.model.records import RescheduleAttempt
from clusterd.core.model.state import Job, ref
from clusterd.core.safety import limits

RETRY_WAIT = 30
# A large job's refusals must not crowd out the writes of other jobs.
AT_ONCE = 16


def deletion(
    job: Job, attempt: RescheduleAttempt, pod: Pod, reason: str, grounds: Grounds | None = None
) -> DeletePod:
    # A job that lets its controller count deletions keeps that limit, unless it is protected.
    uncounted = bool(job.policy.protected) or job.spec.controller.deletions_left is None
    force, healthy = attempt.to_delete[pod.uid], pod.uid in attempt.healthy
    # The count would also hold up the successor of a pod that cannot stop.
    uncounted |= force and (pod.terminating or is_on_dead_node(job, pod.uid))
    return DeletePod(job.ref, ref(pod), force, reason, grounds, uncounted, healthy)


def _has_begun(job: Job, attempt: RescheduleAttempt) -> bool:
    """Returns whether some pod has gone, so that the others cannot run on as they were."""
    if attempt.has_deleted or len(attempt.to_delete) < len(attempt.names):
        return True
    return any(
        uid not in job.roster.pods or job.roster.pods[uid].terminating for uid in attempt.to_delete
    )


def _objection(cx: Context, job: Job, attempt: RescheduleAttempt) -> str:
    if not attempt.ignores_pause and (paused := limits.why_paused(cx)):
        return paused
    is_needed = driver_status(cx, job).in_flow or _has_begun(job, attempt) or faulty_pods(cx, job)
    return "" if is_needed else "its cause is gone"


def check(cx: Context, write: DeletePod) -> Reply:
    """Answers `CheckDeletion`: all faults may have cleared, or a pause begun, meanwhile."""
    job = cx.world.jobs.get(write.job.id)
    if not cx.world.synced or cx.world.platform_lost or (job and job.failures):
        return Reply(Status.LOADING, "it is not known how things are")
    attempt = job.record.attempt if job else None
    if job is None or attempt is None or write.pod.uid not in attempt.to_delete:
        return Reply(Status.BUSY, "its round of rescheduling is over")
    if why := _objection(cx, job, attempt):
        job.held_deletions.add(write.pod.uid)
        return Reply(Status.BUSY, why)
    return Reply()


def note(cx: Context, job: Job, write: DeletePod, error: str) -> None:
    attempt, uid = job.record.attempt, write.pod.uid
    was_held = uid in job.held_deletions
    job.held_deletions.discard(uid)
    if attempt is None or uid not in attempt.to_delete:
        return
    if not error:
        attempt.has_deleted = True
        return
    text, first = f"the deletion of pod {write.pod.name} was refused: {error}", not attempt.refused
    if was_held:
        text = f"pod {write.pod.name} is not deleted for now, because {error}"
    if attempt.refused.pop(uid, "") != text and (first or not was_held):
        cx.log(EntryKind.REFUSAL, text, job)
    attempt.refused[uid], attempt.retry_at = text, cx.now + RETRY_WAIT
    if was_held and not limits.why_paused(cx):
        return
    incident = incident_log.incident_of(cx, job)
    if incident and (first or not incident.needs_person):
        incident_log.ask_for_person(cx, job, text)


def forget_those_that_went(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    went = [
        uid
        for uid in attempt.refused
        if uid not in attempt.to_delete
        or (job.roster.pods[uid].terminating and not attempt.to_delete[uid])
    ]
    for uid in went:
        del attempt.refused[uid]
        attempt.retry_at = cx.now  # the obstacle may be gone for the others too
    if went and not attempt.refused:
        incident_log.ask_for_person(cx, job, "")


def none_went(attempt: RescheduleAttempt) -> bool:
    return 0 < len(attempt.refused) == len(attempt.names) and not attempt.has_deleted


def try_again(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    if attempt.refused and cx.reached(attempt.retry_at):
        attempt.retry_at = cx.now + RETRY_WAIT
        for uid in islice(attempt.refused, AT_ONCE):
            cx.write(deletion(job, attempt, job.roster.pods[uid], attempt.reason))
