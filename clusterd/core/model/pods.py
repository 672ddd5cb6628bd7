"""Jobs and pods as a platform describes them."""

from enum import StrEnum

from msgspec import field

from clusterd.core.model.faults import RankFaults
from clusterd.core.model.policy import Policy, Strategy
from clusterd.core.model.values import Value

BATCH = "batch"  # the role of the pod that runs the script which starts all the others


class PodPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    GONE = "Gone"  # deleted; the core keeps it until its successor is placed


class Pod(Value, frozen=True):
    uid: str
    job: str
    namespace: str
    name: str
    rank: int | None = None
    node: str = ""  # empty until it is bound
    phase: PodPhase = PodPhase.PENDING
    devices: tuple[str, ...] = ()  # ids on its node, in the order of its ranks
    wants: int = 0  # how many devices it requests
    resource: str = ""  # and of which kind
    devices_unnamed: bool = False  # the platform will never say which; an agent may
    restarts: int = 0  # of its containers, in place
    exit_code: int | None = None  # of the run that ended last
    backing_off: bool = False  # a container has ended and waits for its restart
    replaced_if_killed: bool = False  # `restartPolicy: ExitCode`
    terminating: bool = False
    never_leads: bool = field(default=False, name="plain_worker")  # even with rank 0
    backup: bool = False  # of a hot switch, until the pod that it replaces is gone
    returned_in_place: bool = False  # the scheduler put it back on its faulty node
    super_pod: int | None = None
    client_patience: float | None = None  # how long its training client waits for a signal
    role: str = ""  # in lower case
    tied_to_node: bool = False  # a DaemonSet's or a static pod, which stays through a reboot
    disruption: str = ""  # `evicted` or `preempted`, if the platform says so
    unschedulable: bool = False  # the scheduler has tried it, and found no place

    @property
    def size(self) -> int:
        """How many devices it holds, or will. Each runs one rank."""
        return len(self.devices) or self.wants

    @property
    def is_idle(self) -> bool:
        """Whether its job only holds its node, and runs no rank there."""
        return self.backup and self.rank is None

    @property
    def is_live(self) -> bool:
        return self.phase in (PodPhase.PENDING, PodPhase.RUNNING)

    @property
    def is_placed(self) -> bool:
        """Whether it is bound to a node, and has its devices if it needs any."""
        return bool(self.node) and (bool(self.devices) or self.devices_unnamed or not self.wants)

    @property
    def is_up(self) -> bool:
        started = self.phase in (PodPhase.RUNNING, PodPhase.SUCCEEDED)
        return started and self.is_placed and not self.backing_off and not self.terminating


class Steering(Value, frozen=True):
    """The answers of an outside system that drives the job's recovery (`platform_driven`)."""

    strategy: Strategy | None = None
    confirmation_pending: bool = False  # it has not cleared our last list of faults
    faults: RankFaults | None = None
    rank_table_ready: bool | None = None


class Advice(Value, frozen=True):
    """One of the linter's findings on a job."""

    rule: int
    level: str
    message: str


class Halt(StrEnum):
    SUSPENDED = "suspended"  # or on its way out
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Controller(Value, frozen=True):
    """What the job's own controller reports, and how it treats failed and deleted pods."""

    halt: Halt | None = None  # it makes no more pods
    reason: str = ""  # for the halt, or else for the job's going, which follows at once
    judges_failures: bool = False  # it replaces a failed pod, or else fails the job itself
    reruns_succeeded: bool = True  # if such a pod is deleted
    backs_off: bool = False  # it may wait minutes before it makes a successor
    deletions_left: int | None = None  # of live pods; at one more it fails the job
    replaces_failed: bool = False  # nobody needs to delete a failed pod for it to get a successor
    restarts_peers: bool = False  # when a pod fails or is deleted, it restarts the others itself
    serves: bool = False  # a healthy pod goes only within its disruption budget
    # Why deleting a pod would end the job, or bring no successor. By role; "" is every pod.
    objections: dict[str, str] = {}
    host_roles: frozenset[str] = frozenset()  # their pods only host what another pod starts

    def objection_to(self, pod: Pod) -> str:
        return self.objections.get(pod.role) or self.objections.get("", "")


class RoleSize(Value, frozen=True):
    """The pods of one role, such as a job's master or its workers."""

    pods: int
    ranks_per_pod: int  # 0 if its pods run no training process


class JobSpec(Value, frozen=True):
    id: str
    namespace: str
    name: str
    kind: str
    size: int  # pods that it needs to run
    policy: Policy = Policy()
    group: str = ""  # the name of its PodGroup
    scheduled: bool = True  # its gang is placed
    shares_memory: bool = True  # in a super pod, its nodes must be told to let go of a faulty one
    steering: Steering = Steering()
    service: str = ""  # the inference service that it is part of
    service_role: str = ""
    other_rescheduler: str = ""  # why someone else seems to replace its pods
    advice: tuple[Advice, ...] = ()
    controller: Controller = Controller()
    roles: tuple[RoleSize, ...] = ()  # in the order of their pods' ranks; empty if not known
    # How often it has been requeued, if it gets all its nodes at once and never a single new pod.
    attempt: int | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_queued(self) -> bool:
        """Whether it waits for its next allocation, which may rightly take days."""
        return self.attempt is not None and not self.scheduled
