"""What is stored of a job that runs under `clusterd launch`."""

from enum import StrEnum

from msgspec import field

from clusterd.core.model.policy import Policy, Strategy
from clusterd.core.model.records import DriverState
from clusterd.core.model.state import Job
from clusterd.core.model.values import Instant, State, Value

from .protocol import Launcher, LauncherStatus


class ConnectedLauncher(State):
    """A launcher that this server has heard from. It is not stored."""

    launcher: Launcher
    status: LauncherStatus
    stream: int
    joined: Instant
    origin: str
    left: Instant | None = None


class GroupPhase(StrEnum):
    GATHERING = "gathering"
    RUNNING = "running"
    STOPPING = "stopping"
    SAVING = "saving"
    AWAITING_PODS = "awaiting-pods"
    RESUMING = "resuming"
    DONE = "done"


class Member(Value, frozen=True):
    launcher: str
    pod: str = ""  # its uid


class Allocation(Value, frozen=True):
    """The run of launchers that a group stands for. See `allocation.py`."""

    attempt: int
    step: str
    policy: Policy  # the job's, without its launchers


class Stop(State):
    """The state of a recovery, from the end of one generation until the next starts."""

    began: Instant
    stalled_seconds: float = 0
    reporter: int | None = None  # the pod whose ranks were the first to stop
    # ranks on faulty hardware, whose state is not to be trusted
    faulty_ranks: set[int] = field(default=set(), name="suspects")
    spare_since: Instant | None = None  # a rank that will stay has parked with the state
    late: set[int] = set()  # ranks that are not waited for any longer
    strategy: Strategy | None = None
    waiting_since: Instant | None = None  # for a pod, with nobody known to be seeing to it
    saver: int = 0
    dump: str | None = None  # once it is over: why it failed, or nothing
    stranded: tuple[int, ...] = ()  # pod ranks that only a new allocation can fill


class WorkerGroup(DriverState):
    """The launchers of a job, and the generation of processes that they are to run."""

    # `members` changes only with the generation, and a launcher that returns restates the others.
    large_fields = ("launcher_ids", "retired", "members", "places")

    pods: int
    ranks_per_pod: int
    # there is no platform, so only its launchers report the job
    standalone: bool = field(default=False, name="announced")
    size_range: tuple[int, int] | None = None  # within which `pods` may change
    sharded_pods: int = 0  # the size that it must keep after all, since its state is sharded
    last_call: float | None = None
    allocation: Allocation | None = None
    places: dict[str, int] = {}  # in it, the pod rank of each node that has one
    asks_for_requeue: bool = False  # it has ended, and its launchers are to see to that
    max_restarts: int | None = None
    strategies: frozenset[Strategy] = frozenset()  # its launchers', for a job with no labels
    phase: GroupPhase = GroupPhase.GATHERING
    entered: Instant = 0
    # the newest launcher of each pod rank
    launcher_ids: dict[int, str] = field(default={}, name="seats")
    retired: list[str] = []  # launchers that a newer one has displaced
    displacements: int = 0  # that the journal has named since the generation began

    generation: int = 0
    members: dict[int, Member] = {}
    store: tuple[str, int] = ("", 0)
    keep_processes: bool = False
    replace: tuple[int, ...] = ()
    reason: str = ""

    stop: Stop | None = None
    marks_steps: bool = False
    shows_progress: bool = False  # its ranks have been seen to train
    copy_every: int = 0  # steps between the copies in its launchers' memory, or 0 for none
    preemption: str = ""  # the signal that stopped a launcher, and what was saved
    restarts: int = 0  # that count against the budget
    known_faults: set[str] = set()  # of hardware, that a restart of processes has answered
    exceptions: list[tuple[int, str]] = []  # the latest few, with their steps
    stopped_at: int = -1  # steps that were finished at the last stop
    furthest: int = 0  # the most steps that were begun, when the budget was last refilled
    resumed_at: Instant | None = None
    ran_seconds: float = 0  # from resuming until the last stop
    retried_at: int = -1
    begun_steps: int = 0  # the most, since training last resumed
    step_seconds: float = 0

    @property
    def sizes(self) -> tuple[int, int]:
        return self.size_range or (self.pods, self.pods)

    def ranks_of(self, pod_rank: int) -> range:
        return range(pod_rank * self.ranks_per_pod, (pod_rank + 1) * self.ranks_per_pod)

    @property
    def is_recovering(self) -> bool:
        return self.stop is not None or self.phase is GroupPhase.RESUMING


NAME = "launcher"


def group_of(job: Job | None) -> WorkerGroup | None:
    return job.record.drivers.get(NAME) if job else None
