"""Explains a container that restarts in its pod, and asks for a person if it keeps crashing."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.model.incidents import Action, Incident
from clusterd.core.model.state import Job
from clusterd.core.prose import duration

# The kubelet, too, ends its back-off only once a container has run for this long.
PROVEN_AFTER = 600

_RESTART, LOOP = "restart-policy", "crash-loop"


def restarted_lately(cx: Context, job: Job) -> bool:
    """Returns whether a crashed pod has crashed lately too. A driver judges its own job."""
    record = job.record
    if not job.roster.crashed or driver_status(cx, job).attached:
        return False
    lost = record.lost_worker
    again = job.roster.crashed.get(lost.pod.uid) if lost else None
    if lost and again and again.restarts > lost.pod.restarts:
        return True
    earlier = (record.restarted.get(pod.name, 0) for pod in job.roster.crashed.values())
    return cx.now < max(earlier) + PROVEN_AFTER


def note_restarted(cx: Context, job: Job, incident: Incident) -> None:
    in_place = incident.action is Action.NONE and incident.rule != LOOP
    pods = (piece.pod for piece in incident.evidence if in_place and not piece.fault)
    job.record.restarted = dict.fromkeys(pods, cx.now)


def explain(cx: Context, job: Job, looping: bool) -> None:
    incident = incident_log.incident_of(cx, job)
    if incident is None:
        return
    waiting = any(pod.backing_off for pod in job.roster.crashed.values())
    is_news = incident.rule != LOOP if looping else not incident.reason
    if not (waiting and is_news) or incident.action is not Action.NONE or job.policy.retries:
        return
    reason = "The container restarts in its pod, as its restartPolicy asks."
    if looping:
        reason += f" It keeps crashing, so it must run for {duration(PROVEN_AFTER)} to count."
        incident_log.decide(cx, job, Action.NONE, LOOP, reason)
        if not incident_log.is_owners(job, incident):
            why = "a container keeps crashing, and is only restarted"
            incident_log.ask_for_person(cx, job, why)
    else:
        incident_log.decide(cx, job, Action.NONE, _RESTART, reason)
