"""Deletions that the platform has refused: a person is told, and they are tried again."""

from itertools import islice

from clusterd.core import casebook
from clusterd.core.context import Context
from clusterd.core.effects import DeletePod
from clusterd.core.flows import Episode
from clusterd.core.incidents import EntryKind
from clusterd.core.state import Job, ref

RETRY_WAIT = 30
# A large job's refusals must not crowd out the writes of other jobs.
AT_ONCE = 16


def note(cx: Context, job: Job, write: DeletePod, error: str) -> None:
    episode, uid = job.record.episode, write.pod.uid
    if episode is None or uid not in episode.doomed:
        return
    text, first = f"the deletion of pod {write.pod.name} was refused: {error}", not episode.refused
    if episode.refused.pop(uid, "") != text:
        cx.log(EntryKind.REFUSAL, text, job)
    episode.refused[uid], episode.retry_at = text, cx.now + RETRY_WAIT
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
    return 0 < len(episode.refused) == len(episode.names)


def try_again(cx: Context, job: Job, episode: Episode) -> None:
    if episode.refused and cx.reached(episode.retry_at):
        episode.retry_at = cx.now + RETRY_WAIT
        for uid in islice(episode.refused, AT_ONCE):
            pod, force = ref(job.roster.pods[uid]), episode.doomed[uid]
            cx.write(DeletePod(job.ref, pod, force, episode.reason))
