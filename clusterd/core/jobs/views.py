"""Describes a job for adapters and the status view."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.jobs.rescheduling.decision import budget
from clusterd.core.model.faults import Finding
from clusterd.core.model.incidents import with_diagnosis
from clusterd.core.model.state import Job
from clusterd.core.model.views import JobFaults, JobStatus, JobView
from clusterd.core.prose import duration


def _progress(job: Job) -> str:
    roster, size = job.roster, max(job.spec.size, 1)
    if roster.members < size:
        return f"{roster.members} of its {size} pods exist"
    if roster.placed < roster.members:
        return f"{roster.placed} of its {roster.members} pods have a node"
    return f"{roster.up} of its {roster.members} pods are running"


def _status(cx: Context, job: Job, caveat: str) -> tuple[JobStatus, str]:
    if ended := job.record.ending:
        if job.spec.is_queued:
            return JobStatus.PENDING, f"it is requeued, after its last run ended: {ended.reason}"
        if ended.succeeded:
            return JobStatus.SUCCEEDED, ended.reason
        return JobStatus.FAILED, with_diagnosis(job.record.diagnosed, ended.reason)
    if job.spec.controller.halt:
        return JobStatus.PENDING, job.spec.controller.reason
    if incident := incident_log.incident_of(cx, job):
        attempt = job.record.attempt
        if attempt and not attempt.to_delete:
            return JobStatus.RECOVERING, f"{incident.headline}; {_progress(job)}"
        return JobStatus.RECOVERING, incident.headline
    if trial := job.record.trial:
        length = duration(trial.until - trial.since)
        caveat = caveat or f"it runs again, and counts as recovered once it has run for {length}"
    slow = (each.text for each in job.record.slowdowns.values() if each.incident)
    caveat = caveat or next(slow, "")
    return (JobStatus.RUNNING, caveat) if job.is_running else (JobStatus.PENDING, _progress(job))


def view(cx: Context, job: Job) -> JobView:
    record, driver, limit = job.record, driver_status(cx, job), budget(job.policy)
    status, reason = _status(cx, job, driver.caveat)
    return JobView(
        job.spec,
        status,
        record.created,
        reason,
        driver.phase,
        record.started,
        record.ending.at if record.ending and not job.spec.is_queued else None,
        job.roster.up,
        job.roster.devices,
        record.reschedulings,
        limit[0] + record.free_reschedulings if limit else None,
        driver.client,
        job.open_incident,
        slowdowns=(*record.slowdowns.values(), *reversed(record.past_slowdowns)),
        slowed_seconds=record.slowed_seconds
        + sum(each.lost_seconds for each in record.slowdowns.values()),
    )


def faults(job: Job) -> JobFaults:
    by_node: dict[str, dict[Finding, None]] = {}
    for affected in job.pod_faults.values():
        by_node.setdefault(affected.pod.node, {}).update(dict.fromkeys(affected.findings))
    return JobFaults(job.id, {node: tuple(findings) for node, findings in by_node.items()})
