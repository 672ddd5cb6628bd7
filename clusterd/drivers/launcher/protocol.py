"""What launchers report, and the orders that they get."""

from enum import StrEnum

from clusterd.core.model.effects import Effect
from clusterd.core.model.events import Event, Request
from clusterd.core.model.policy import Strategy
from clusterd.core.model.values import Value


class Launcher(Value, frozen=True):
    id: str
    pod_rank: int  # the rank of its pod
    pods: int
    ranks_per_pod: int
    address: str
    max_restarts: int | None = None
    # For a job that no platform describes, or whose labels do not:
    job_name: str = ""
    node: str = ""
    devices: tuple[str, ...] = ()
    strategies: frozenset[Strategy] = frozenset()
    size_range: tuple[int, int] | None = None  # of `--nnodes MIN:MAX`
    any_rank: bool = False
    last_call: float | None = None
    # In an allocation. The fields are explained in launch.proto.
    step: str = ""
    attempt: int = 0
    is_spare: bool = False

    @property
    def sizes(self) -> tuple[int, int]:
        return self.size_range or (self.pods, self.pods)

    @property
    def is_movable(self) -> bool:
        """Whether the server may choose its pod rank."""
        return self.any_rank or self.size_range is not None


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
    waits_in: str = ""
    may_be_working: bool = False


class LauncherStatus(Value, frozen=True):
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
    why_restarts: str = ""
    copy_every: int = 0
    source: str = ""
    can_save_first: bool = False
    signal: str = ""
    saved_step: int | None = None

    @property
    def is_done(self) -> bool:
        return bool(self.ranks) and all(rank.state is RankState.DONE for rank in self.ranks)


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
    members: dict[str, int] = {}  # each launcher's pod rank
    store: tuple[str, int] = ("", 0)
    keep_processes: bool = False
    replace: tuple[int, ...] = ()  # in order
    saver: int = 0
    succeeded: bool = False
    max_restarts: int = 0
    own_reasons: dict[str, str] = {}  # by launcher, in place of `reason`
    save_first: bool = False
    peer_is_absent: bool = False
    requeue: bool = False
    notice: str = ""


class Ordered(Effect, frozen=True):
    """New orders for a job's launchers. Issued at start, and after that on change."""

    job: str
    orders: Orders


class LauncherStated(Event, frozen=True):
    job: str
    status: LauncherStatus
    stream: int


class LauncherLeft(Event, frozen=True):
    job: str
    stream: int


class LauncherJoined(Request, frozen=True):
    job: str
    launcher: Launcher
    status: LauncherStatus
    stream: int
