"""What launchers state, what they are told, and what is stored of their job."""

from enum import StrEnum

from clusterd.core.policy import Strategy
from clusterd.core.values import Instant, State, Value


class Launcher(Value, frozen=True):
    id: str
    seat: int  # the rank of its pod
    pods: int
    ranks_per_pod: int
    address: str
    max_restarts: int | None = None
    # For a job that no platform describes:
    job_name: str = ""
    node: str = ""
    devices: tuple[str, ...] = ()
    strategies: frozenset[Strategy] = frozenset()


class RankState(StrEnum):
    STARTED = "started"  # it runs, and has marked no step as finished in this generation
    TRAINING = "training"
    PARKED = "parked"  # out of its group, and waiting for the next
    DONE = "done"
    DEAD = "dead"
    HUNG = "hung"  # it did not park, and was killed
    STOPPED = "stopped"  # by its launcher, through no fault of its own


class Rank(Value, frozen=True):
    state: RankState
    finished_steps: int = 0
    begun_steps: int = 0
    holds_state: bool = False
    exit_code: int = 0
    error: str = ""
    stack: tuple[str, ...] = ()
    save_error: str | None = None


class Standing(Value, frozen=True):
    """A launcher's status. The fields are explained in launch.proto."""

    generation: int = 0
    halted: bool = True
    leaving: bool = False
    port: int = 0
    stalled_seconds: float = 0
    marks_steps: bool = False
    sharded: bool = False
    can_save: bool = False
    first_step: int = 0
    step_seconds: float = 0
    ranks: tuple[Rank, ...] = ()
    skipped: int = 0

    @property
    def is_done(self) -> bool:
        return bool(self.ranks) and all(rank.state is RankState.DONE for rank in self.ranks)


class Presence(State):
    """A launcher that this server has heard from. It is not stored."""

    launcher: Launcher
    standing: Standing
    stream: int
    joined: Instant
    origin: str
    left: Instant | None = None


class OrderKind(StrEnum):
    WAIT = "wait"
    RUN = "run"
    HALT = "halt"
    SAVE = "save"
    END = "end"


class Orders(Value, frozen=True):
    kind: OrderKind
    generation: int = 0
    reason: str = ""
    members: frozenset[str] = frozenset()
    store: tuple[str, int] = ("", 0)
    keep_processes: bool = False
    replace: tuple[int, ...] = ()  # in order
    saver: int = 0
    succeeded: bool = False
    max_restarts: int = 0
    own_reasons: dict[str, str] = {}  # by launcher, in place of `reason`


class GangPhase(StrEnum):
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


class Stop(State):
    """The time between two generations."""

    began: Instant
    stalled_seconds: float = 0
    reporter: int | None = None  # the seat whose ranks were the first to stop
    suspects: set[int] = set()  # ranks on faulty hardware, whose state is not to be trusted
    spare_since: Instant | None = None  # a rank that will stay has parked with the state
    late: set[int] = set()  # ranks that are not waited for any longer
    strategy: Strategy | None = None
    waiting_since: Instant | None = None  # for a pod, with nobody known to be seeing to it
    saver: int = 0
    dump: str | None = None  # once it is over: why it failed, or nothing


class Gang(State):
    pods: int
    ranks_per_pod: int
    announced: bool = False  # only its launchers tell of the job
    max_restarts: int | None = None
    phase: GangPhase = GangPhase.GATHERING
    entered: Instant = 0
    seats: dict[int, str] = {}  # the newest launcher of each pod rank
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
    restarts: int = 0  # that count against the budget
    known_faults: set[str] = set()  # of hardware, that a restart of processes has answered
    exceptions: list[tuple[int, str]] = []  # the latest few, with their steps
    stopped_at: int = -1  # steps that were finished at the last stop
    retried_at: int = -1
    begun_steps: int = 0  # the most, since training last resumed
    step_seconds: float = 0

    def ranks_of(self, seat: int) -> range:
        return range(seat * self.ranks_per_pod, (seat + 1) * self.ranks_per_pod)

    @property
    def is_recovering(self) -> bool:
        return self.stop is not None or self.phase is GangPhase.RESUMING
