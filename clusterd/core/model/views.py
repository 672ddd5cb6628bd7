"""A job as of one moment: what adapters publish and the status view shows."""

from enum import StrEnum

from clusterd.core.model.faults import Finding
from clusterd.core.model.pods import JobSpec
from clusterd.core.model.slowdowns import Slowdown
from clusterd.core.model.values import Value


class JobStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    RECOVERING = "recovering"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DELETED = "deleted"


class ClientView(Value, frozen=True):
    role: str
    registered: float
    connected: bool


class JobView(Value, frozen=True):
    spec: JobSpec
    status: JobStatus
    created: float
    reason: str = ""  # why it is pending, recovering or failed
    phase: str = ""  # of the flow that it is in
    started: float | None = None
    finished: float | None = None
    pods_up: int = 0
    devices: int = 0
    reschedulings: int = 0
    budget: int | None = None  # the most reschedulings; None is no limit
    client: ClientView | None = None
    incident: int | None = None  # the open one
    slowdowns: tuple[Slowdown, ...] = ()  # the open ones, and then the latest that have ended
    slowed_seconds: float = 0  # by all of them, earlier ones too


class JobFaults(Value, frozen=True):
    """The faults on the devices that a job holds and on the nodes that it runs on.

    A deleted pod's place counts until its successor is placed. Suppressed findings are included.
    """

    job: str
    by_node: dict[str, tuple[Finding, ...]] = {}
