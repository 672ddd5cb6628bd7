"""Builds a job's summary, which management tools read from a ConfigMap or from `job.Job`."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from clusterd.core.model.values import Value
from clusterd.core.model.views import JobStatus, JobView
from clusterd.mindcluster import gojson
from clusterd.mindcluster.hccl.table import INITIALIZING
from clusterd.mindcluster.reported_jobs import ReportedGroup, ReportedJob, Status, site_id
from clusterd.mindcluster.server_tables import ServerTable, server_table

NAME_PREFIX = "job-summary-"
LABEL = "outside-job-info"
OPTIONAL_KEYS = ("deleteTime", "masterAddr", "sharedTorIp")


class Summary(Value, frozen=True):
    job: str
    namespace: str
    name: str
    status: Status
    first_seen: int
    ended: int = 0
    gone: bool = False
    framework: str = ""
    sid: str = ""
    is_950: bool = False
    table: ServerTable | None = None  # None while it is pending, or if the platform has none
    master_address: str = ""
    shared_switches: str = ""

    @property
    def operator(self) -> str:
        return "delete" if self.gone else "add"

    def labels(self) -> dict[str, str]:
        return {LABEL: "true"} | ({} if self.is_950 else {"ring-controller.atlas": "ascend-910"})

    def config_maps(self) -> dict[str, dict[str, str]]:
        """Returns the data of each part, by its ConfigMap's name."""
        parts = self.table.parts() if self.table else [INITIALIZING]
        data = {
            "job_id": self.job,
            "job_name": self.name,
            "framework": self.framework,
            "sid": self.sid,
            "job_status": self.status.value,
            "operator": self.operator,
            "time": str(self.first_seen),
            "total": str(len(parts)),
        }
        if self.ended:
            data["deleteTime"] = str(self.ended)
        if self.table and self.framework == "pytorch":
            data |= {"masterAddr": self.master_address, "sharedTorIp": self.shared_switches}
        return {
            f"{NAME_PREFIX}{self.name}{f'-{index}' if index else ''}": data
            | {"cm_index": str(index), "hccl.json": part}
            for index, part in enumerate(parts)
        }


class SummaryListener(Protocol):
    def summarised(self, summary: Summary) -> None:
        """Is called when a job appears, changes or goes."""

    def forgotten(self, job: str) -> None:
        """Is called a while after a job has gone."""
        return

    def caught_up(self) -> None:
        """Is called once every job that existed at the start has been summarised."""
        return


class StoredStatus(NamedTuple):
    """The part of a stored summary that cannot be derived from the pods after a restart."""

    status: Status
    first_seen: int
    ended: int


def read_stored_status(data: Mapping[str, str]) -> StoredStatus:
    """Parses the data of a summary's ConfigMap. Raises ValueError."""
    times = int(data.get("time", "")), int(data.get("deleteTime") or 0)
    return StoredStatus(Status(data.get("job_status", "")), *times)


def deletion_patch(data: Mapping[str, str], now: float) -> dict[str, str]:
    """Returns the patch for the summary of a job that was deleted while the server was down."""
    status = Status.COMPLETE if data.get("job_status") == Status.COMPLETE else Status.FAILED
    ended = data.get("deleteTime") or str(int(now))
    return {"operator": "delete", "job_status": status.value, "deleteTime": ended}


def summarise(
    job: ReportedJob, group: ReportedGroup, serial_of: Callable[[str], str], before: Summary | None
) -> Summary:
    if before and not job.members and (job.is_gone or job.status is Status.COMPLETE):
        # Its pods have been cleared away, and with them what they said of the job.
        return replace(before, status=job.status, ended=job.ended, gone=job.is_gone)
    pods = job.members.values()
    framework = group.labels.get("framework") or _first(pod.app for pod in pods)
    table, master, switches = None, "", []
    if job.status is not Status.PENDING:
        scale_out = group.labels.get("scaleout-type", "").strip().upper() if group.is_950 else None
        places = ((pod.place, serial_of(pod.place.node)) for pod in pods)
        table = server_table(places, job.size, scale_out)
    if table and framework == "pytorch":
        by_volcano = group.owner.kind == "Job"
        master = table.first_address if by_volcano else _first(p.master_address for p in pods)
        switches = sorted({pod.shared_switch for pod in pods} - {""})
    return Summary(
        job=job.id,
        namespace=group.namespace,
        name=group.owner.name,
        status=job.status,
        first_seen=job.first_seen,
        ended=job.ended,
        gone=job.is_gone,
        framework=framework,
        sid=site_id(group.labels) or _first(pod.sid for pod in pods) or job.id,
        is_950=group.is_950,
        table=table,
        master_address=master,
        shared_switches=gojson.encode(switches) if switches else "",
    )


def summarise_view(view: JobView, before: Summary | None, now: float) -> Summary:
    """Summarises a job from the core's view, on platforms that have no PodGroups."""
    spec, was = view.spec, before.status if before else Status.PENDING
    whole = view.pods_up >= spec.size
    status = {
        JobStatus.PENDING: Status.PENDING,
        JobStatus.RUNNING: Status.RUNNING,
        JobStatus.RECOVERING: Status.RUNNING if whole else Status.FAILED,
        JobStatus.SUCCEEDED: Status.COMPLETE,
        JobStatus.FAILED: Status.FAILED,
        JobStatus.DELETED: Status.COMPLETE if was is Status.COMPLETE else Status.FAILED,
    }[view.status]
    ended = 0
    if status in (Status.COMPLETE, Status.FAILED):
        ended = before.ended if before and status is was else int(view.finished or now)
    return Summary(
        job=spec.id,
        namespace=spec.namespace,
        name=spec.name,
        status=status,
        first_seen=int(view.created),
        ended=ended,
        gone=view.status is JobStatus.DELETED,
        framework=spec.policy.framework,
        sid=spec.id,
    )


def _first(values: Iterable[str]) -> str:
    """Picks a value that does not depend on the order in which the pods were seen."""
    return min(filter(None, values), default="")
