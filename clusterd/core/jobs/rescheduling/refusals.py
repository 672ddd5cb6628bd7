"""Records why a job's faulty pods are not replaced, and asks for a person where one is needed."""

from collections.abc import Collection

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.health import damping
from clusterd.core.jobs import ending
from clusterd.core.jobs.rescheduling import decision
from clusterd.core.jobs.rescheduling.causes import UNLISTED, Cause, Kind, summary
from clusterd.core.jobs.rescheduling.decision import Refusal, Scope
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.incidents import Action
from clusterd.core.model.state import Job

# A scheduler's plugin gets this long to move a job that has asked it to.
PLUGIN_WAIT = 60
_LISTING_WAIT = 10  # the watch of nodes may lag that of pods
_STRANDED = "it stays on broken hardware until someone moves it"


def refuse(cx: Context, job: Job, rule: str, reason: str) -> None:
    if job.record.refusal != reason:
        job.record.refusal = reason
        incident_log.decide(cx, job, Action.NONE, rule, reason)


def left_to_others(cx: Context, job: Job) -> str:
    if cx.config.rescheduling is Rescheduling.OFF:
        return "it runs with --reschedule off"
    return job.spec.other_rescheduler if cx.config.rescheduling.yields_to_plugin else ""


def _ask_if_stranded(cx: Context, job: Job, causes: Collection[Cause], wait: float = 0) -> None:
    incident = incident_log.incident_of(cx, job)
    if incident is None or driver_status(cx, job).in_flow:
        return
    if not any(cause.kind is Kind.HARDWARE for cause in causes):
        # A fault that flaps must not page anew at each return.
        if incident.needs_person == _STRANDED and damping.has_settled(cx, incident):
            incident_log.ask_for_person(cx, job, "")
    elif not incident.needs_person and cx.reached(incident.opened + wait):
        incident_log.ask_for_person(cx, job, _STRANDED)


def withdraw(cx: Context, job: Job) -> None:
    """Stops asking for a person to move a job that has no faulty pod any more."""
    _ask_if_stranded(cx, job, ())


def hold_back(cx: Context, job: Job, cause: Cause) -> None:
    cx.world.refused_jobs.add(job.id)
    incident = incident_log.incident_of(cx, job)
    if cause.held_back == UNLISTED and incident and not cx.reached(incident.opened + _LISTING_WAIT):
        return
    reason = f"Pod {cause.pod.name} is not replaced for now, because {cause.held_back}."
    refuse(cx, job, "limit-on-harm", reason)
    incident_log.ask_for_person(cx, job, reason)


def say_what_would_be_done(
    cx: Context, job: Job, causes: Collection[Cause], judged: Scope | Refusal, others: str
) -> None:
    would, count = "fail the job", 0
    if isinstance(judged, Scope):
        would = f"replace {decision.what_goes(job, judged, causes)}"
        count = len(decision.pods_to_replace(job, judged.whole_job, causes))
    reason = f"This server deletes no pod, because {others}. It would {would}: {judged.why}."
    nodes = [cx.world.nodes.get(cause.pod.node) for cause in causes if cause.kind is Kind.HARDWARE]
    refused = [node.refusal for node in nodes if node and node.refusal]
    if refused and len(refused) == len(nodes):
        reason, count = f"{reason} That would have to wait, because {refused[0]}.", 0
    refuse(cx, job, "left-to-others", reason)
    incident = incident_log.incident_of(cx, job)
    if incident and count > incident.would_replace and not job.spec.other_rescheduler:
        incident_log.amend(cx, incident.id, would_replace=count)
    may_be_moved = job.policy.protected is None and job.spec.group
    _ask_if_stranded(cx, job, causes, PLUGIN_WAIT if may_be_moved else 0)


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


def decline(cx: Context, job: Job, causes: Collection[Cause], refusal: Refusal) -> None:
    refuse(cx, job, refusal.rule, f"No pod is replaced, because {refusal.why}.")
    has_failed = any(not cause.pod.is_live for cause in causes)
    if refusal.ends_job or (has_failed and not job.spec.controller.judges_failures):
        if not _may_be_saved(cx, job):
            reason = f"{summary(causes)}; it is not rescheduled, because {refusal.why}"
            ending.end(cx, job, succeeded=False, reason=reason)
    elif refusal.rule == decision.TOO_COSTLY or (
        refusal.rule == decision.BUDGET_SPENT
        and any(cause.kind is not Kind.SUB_HEALTH for cause in causes)
    ):
        incident_log.ask_for_person(cx, job, job.record.refusal)
    else:
        _ask_if_stranded(cx, job, causes, PLUGIN_WAIT if job.policy.platform_driven else 0)
