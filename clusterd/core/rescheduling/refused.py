"""Deletions that were not carried out: we held them back, or the platform refused them."""

from itertools import islice

from clusterd.core import casebook
from clusterd.core.context import Context
from clusterd.core.effects import DeletePod
from clusterd.core.events import Reply, Status
from clusterd.core.flows import Episode
from clusterd.core.incidents import EntryKind
from clusterd.core.rescheduling.causes import faulty_pods
from clusterd.core.safety import limits
from clusterd.core.state import Job, ref

RETRY_WAIT = 30
# A large job's refusals must not crowd out the writes of other jobs.
AT_ONCE = 16


def _has_begun(job: Job, episode: Episode) -> bool:
    """Some pod has gone, so the others cannot run on as they were."""
    if episode.has_deleted or len(episode.doomed) < len(episode.names):
        return True
    return any(
        uid not in job.roster.pods or job.roster.pods[uid].terminating for uid in episode.doomed
    )


def _objection(cx: Context, job: Job, episode: Episode) -> str:
    if not episode.ordered and (paused := limits.why_paused(cx)):
        return paused
    is_needed = job.record.flow or _has_begun(job, episode) or faulty_pods(cx, job)
    return "" if is_needed else "its cause is gone"


def check(cx: Context, write: DeletePod) -> Reply:
    """A deletion can wait long for the platform, and much may have changed since the decision."""
    job = cx.world.jobs.get(write.job.id)
    if not cx.world.synced or cx.world.platform_lost or (job and job.failures):
        return Reply(Status.LOADING, "it is not known how things are")
    episode = job.record.episode if job else None
    if job is None or episode is None or write.pod.uid not in episode.doomed:
        return Reply(Status.BUSY, "its round of rescheduling is over")
    if why := _objection(cx, job, episode):
        job.held_deletions.add(write.pod.uid)
        return Reply(Status.BUSY, why)
    return Reply()


def note(cx: Context, job: Job, write: DeletePod, error: str) -> None:
    episode, uid = job.record.episode, write.pod.uid
    was_held = uid in job.held_deletions
    job.held_deletions.discard(uid)
    if episode is None or uid not in episode.doomed:
        return
    if not error:
        episode.has_deleted = True
        return
    text, first = f"the deletion of pod {write.pod.name} was refused: {error}", not episode.refused
    if was_held:
        text = f"pod {write.pod.name} is not deleted for now, because {error}"
    if episode.refused.pop(uid, "") != text and (first or not was_held):
        cx.log(EntryKind.REFUSAL, text, job)
    episode.refused[uid], episode.retry_at = text, cx.now + RETRY_WAIT
    if was_held and not limits.why_paused(cx):
        return
    incident = casebook.incident_of(cx, job)
    if incident and (first or not incident.needs_person):
        casebook.ask_for_person(cx, job, text)


def forget_those_that_went(cx: Context, job: Job, episode: Episode) -> None:
    went = [
        uid
        for uid in episode.refused
        if uid not in episode.doomed
        or (job.roster.pods[uid].terminating and not episode.doomed[uid])
    ]
    for uid in went:
        del episode.refused[uid]
        episode.retry_at = cx.now  # the obstacle may be gone for the others too
    if went and not episode.refused:
        casebook.ask_for_person(cx, job, "")


def none_went(episode: Episode) -> bool:
    return 0 < len(episode.refused) == len(episode.names) and not episode.has_deleted


def try_again(cx: Context, job: Job, episode: Episode) -> None:
    if episode.refused and cx.reached(episode.retry_at):
        episode.retry_at = cx.now + RETRY_WAIT
        for uid in islice(episode.refused, AT_ONCE):
            pod, force = ref(job.roster.pods[uid]), episode.doomed[uid]
            cx.write(DeletePod(job.ref, pod, force, episode.reason))
