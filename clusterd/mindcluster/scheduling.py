"""Explains why a job is not running, for `scheduling-exception-report`."""

from collections.abc import Mapping

from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.values import Value
from clusterd.mindcluster import gojson
from clusterd.mindcluster.reported_jobs import ReportedGroup, ReportedJob, Status
from clusterd.workloads.kinds import JobObject

_QUEUE_REASONS = (
    "BatchOrderFailed",
    "NodePredicateFailed",
    "JobValidateFailed",
    "NotEnoughResources",
)
_LONGEST_MESSAGE = 1_000


class Obstacle(Value, frozen=True):
    status: str
    reason: str
    message: str


class Entry(Value, frozen=True):
    name: str = field(name="jobName")
    kind: str = field(name="jobType")
    namespace: str = field(name="nameSpace")
    obstacle: Obstacle = field(name="conditions")

    @property
    def cause(self) -> tuple[str, str]:
        return self.obstacle.status, self.obstacle.reason


def explain(job: ReportedJob | None, workload: JobObject | None) -> Entry | None:
    if job and job.group:
        if job.status in (Status.RUNNING, Status.COMPLETE):
            return None
        owner, obstacle = job.group.owner, _of_group(job, job.group)
        return Entry(owner.name, owner.kind, job.group.namespace, obstacle) if obstacle else None
    if workload and (obstacle := _of_workload(workload)):
        meta, resource = workload.metadata, workload.resource
        kind = f"{resource.prefix.removeprefix('/apis/')}, Kind={resource.kind}"
        return Entry(meta.name, kind, meta.namespace, obstacle)
    return None


def _of_group(job: ReportedJob, group: ReportedGroup) -> Obstacle | None:
    phase = group.phase if job.has_group else "Unknown"
    true = (c for c in group.conditions if c.status == "True")
    said = {c.reason: c.message for c in true if c.type == "Unschedulable"}
    if not phase:
        text = "Volcano has not looked at the PodGroup; check that its scheduler runs"
        return Obstacle("PodGroupCreated", "PgNotInitialized", text)
    if phase == "Pending":
        text = said.get(
            "JobEnqueueFailed", "its queue has not admitted it; check the queue's quota"
        )
        return Obstacle("PodGroupPending", "JobEnqueueFailed", text)
    if phase == "Inqueue":
        reasons = [reason for reason in _QUEUE_REASONS if reason in said]
        return Obstacle("PodGroupInqueue", reasons[0], said[reasons[0]]) if reasons else None
    if phase in ("Running", "Unknown"):
        if job.phases["Failed"]:
            return Obstacle("PodGroupUnknown", "PodFailed", _pods_in(job, "Failed"))
        if job.phases["Pending"]:
            return Obstacle(f"PodGroup{phase}", "PodPending", _pods_in(job, "Pending"))
    return None


def _pods_in(job: ReportedJob, phase: str) -> str:
    first = min(pod.place.pod for pod in job.members.values() if pod.phase == phase)
    return f"{phase} pods: {job.phases[phase]} of {len(job.members)}; look at {first} first"


def _of_workload(workload: JobObject) -> Obstacle | None:
    phase = workload.phase()
    said = {c.type: c for c in workload.status.conditions or () if c.status == "True"}
    if phase == "Pending":
        return Obstacle("JobInitialized", "JobPending", "the job has no PodGroup yet")
    if phase == "Failed":
        return Obstacle("JobFailed", "JobFailed", "the job failed, and has no PodGroup")
    if not phase and not said:
        text = "the job has no status; check that its controller runs"
        return Obstacle("JobEmptyStatus", "JobNoInitialized", text)
    if failed := said.get("Failed"):
        return Obstacle("JobFailed", failed.reason, failed.message)
    # `Created` stays true for good, also once the job has run and its PodGroup is cleared away.
    if (created := said.get("Created")) and not said.keys() & {"Running", "Succeeded"}:
        return Obstacle("JobInitialized", created.reason, created.message)
    return None


def write_report(entries: Mapping[str, Entry]) -> dict[str, str]:
    """Returns as many of these jobs' entries as one ConfigMap holds, in their order."""
    data, size = {}, 0
    for job, entry in entries.items():
        message = entry.obstacle.message[:_LONGEST_MESSAGE].replace("<", " ").replace(">", "")
        text = gojson.encode(replace(entry, obstacle=replace(entry.obstacle, message=message)))
        key = f"{entry.name[: 252 - len(job)].rstrip('.')}.{job}"
        size += len(key) + len(text.encode())
        if size > gojson.MOST_BYTES:
            break
        data[key] = text
    return data
