"""Ends a job, as succeeded or failed."""

from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import drivers_of
from clusterd.core.model.effects import EndJob
from clusterd.core.model.incidents import EntryKind, Outcome
from clusterd.core.model.pods import Halt
from clusterd.core.model.policy import Success
from clusterd.core.model.records import Ending
from clusterd.core.model.state import Job


def end(cx: Context, job: Job, *, succeeded: bool, reason: str) -> None:
    record, text = job.record, f"the job {'succeeded' if succeeded else 'failed'}: {reason}"
    for driver in drivers_of(cx, job):
        driver.cancel(cx, job, "the job has ended")
    record.ending, record.attempt = Ending(succeeded, reason, cx.now), None
    if job.open_incident:
        incident_log.conclude(cx, job, Outcome.RECOVERED if succeeded else Outcome.FAILED, text)
    else:
        cx.log(EntryKind.JOB, text, job)
    if not cx.config.platform.has_controllers:
        cx.write(EndJob(job.ref, succeeded, reason))


def revive(cx: Context, job: Job) -> None:
    """Takes back an ending, since the job's controller has brought it back."""
    job.record.ending = None
    cx.log(EntryKind.JOB, "the job runs again after all", job)
    incident = incident_log.recall(cx, job.record.last_incident or 0)
    if incident and incident.outcome is Outcome.FAILED:
        incident_log.save(cx, replace(incident, needs_person=""))


def end_if_succeeded(cx: Context, job: Job) -> None:
    roster, success = job.roster, job.policy.success
    if not roster.succeeded or success is Success.NEVER or job.record.attempt:
        return
    if roster.succeeded == roster.members >= job.spec.size:
        end(cx, job, succeeded=True, reason="every pod succeeded")
    elif (
        success is Success.ANY_POD
        and not cx.config.platform.has_controllers
        and job.record.incident is None
    ):
        end(cx, job, succeeded=True, reason="a pod succeeded, which its successPolicy accepts")


def follow_controller(cx: Context, job: Job) -> None:
    """Stops all recovery of a job that its own controller has ended or suspended."""
    record, controller = job.record, job.spec.controller
    if controller.halt is not Halt.SUSPENDED:
        succeeded = controller.halt is Halt.SUCCEEDED
        if record.ending is None or record.ending.succeeded != succeeded:
            end(cx, job, succeeded=succeeded, reason=controller.reason)
        return
    for driver in drivers_of(cx, job):
        driver.cancel(cx, job, controller.reason)
    record.attempt = record.failing_since = None
    if job.open_incident:
        incident_log.conclude(cx, job, Outcome.CANCELLED, controller.reason)
