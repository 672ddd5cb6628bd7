"""A job as MindCluster's reports see it: a PodGroup, its pods, and the status that they add up to.

This is not the core's status. Here a job shows `failed` during every rescheduling.
"""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

from clusterd.core.model.values import Value
from clusterd.kubeclient.objects import Condition, Owner
from clusterd.mindcluster.server_tables import Placement


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETE = "complete"
    FAILED = "failed"


class ReportedGroup(Value, frozen=True):
    """The fields of a PodGroup that reports need."""

    namespace: str
    owner: Owner
    size: int = 0
    labels: dict[str, str] = {}
    is_950: bool = False
    phase: str = ""
    conditions: tuple[Condition, ...] = ()


class ReportedPod(Value, frozen=True):
    place: Placement
    phase: str = "Pending"
    least_pods: int = 0  # raises the job's size
    replaces: str = ""  # the name of the pod that a hot switch replaces with this one
    app: str = ""
    sid: str = ""
    master_address: str = ""
    shared_switch: str = ""
    reads_profiling: bool = False
    host_ip: str = ""
    pod_ip: str = ""

    @property
    def is_up(self) -> bool:
        return self.phase in ("Running", "Succeeded") and self.place.is_complete


def site_id(labels: Mapping[str, str]) -> str:
    """Returns the id that the site's own platform gave the job, if any."""
    chosen = labels.get(labels.get("customJobKey", ""), "").strip()
    return chosen or labels.get("custom-job-id", "").strip()


class ReportedJob:
    """Keeps counts as pods change, so that a status costs the same for any size of job."""

    def __init__(self, job: str) -> None:
        self.id = job
        self.group: ReportedGroup | None = None  # the last one seen
        self.has_group = False
        self.status = Status.PENDING
        self.first_seen = 0
        self.ended = 0  # when it last became `failed` or `complete`
        self.members: dict[str, ReportedPod] = {}  # by uid, without the backups that still wait
        self.phases = Counter[str]()
        self._backups: dict[str, ReportedPod] = {}
        self._names = Counter[str]()
        self._least_pods = Counter[int]()
        self._up = 0

    @property
    def size(self) -> int:
        asked = (least for least, pods in self._least_pods.items() if pods)
        return max([self.group.size if self.group else 0, *asked])

    @property
    def is_gone(self) -> bool:
        return not (self.has_group or self.members)

    def set_pod(self, uid: str, pod: ReportedPod | None) -> bool:
        """Returns whether anything changed."""
        if pod == self._backups.get(uid, self.members.get(uid)):
            return False
        self._backups.pop(uid, None)
        if pod and pod.replaces:
            self._backups[uid] = pod
        else:
            self._count(uid, pod)
        for backup_uid, backup in self._backups.items():
            self._count(backup_uid, None if self._names[backup.replaces] else backup)
        return True

    def _count(self, uid: str, pod: ReportedPod | None) -> None:
        for member, step in ((self.members.pop(uid, None), -1), (pod, 1)):
            if member:
                self.phases[member.phase] += step
                self._least_pods[member.least_pods] += step
                self._up += step * member.is_up
                self._names[member.place.pod] += step
                if not self._names[member.place.pod]:
                    del self._names[member.place.pod]
        if pod:
            self.members[uid] = pod

    def update_status(self, now: float) -> bool:
        """Returns whether the status changed."""
        before, self.status = self.status, self._next_status()
        if self.status in (Status.PENDING, Status.RUNNING):
            self.ended = 0
        elif self.status is not before or not self.ended:
            self.ended = int(now)
        return self.status is not before

    def _next_status(self) -> Status:
        pods = len(self.members)
        enough = pods >= self.size and pods > 0
        if self.is_gone:
            return Status.COMPLETE if self.status is Status.COMPLETE else Status.FAILED
        if self.phases["Failed"]:
            return Status.FAILED
        if enough and self.phases["Succeeded"] == pods:
            return Status.COMPLETE
        if enough and self._up == pods:
            return Status.RUNNING
        return Status.FAILED if self.status is Status.RUNNING else self.status
