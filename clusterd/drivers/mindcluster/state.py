"""What is stored of a job with a client. It is in at most one flow at a time."""

from enum import StrEnum

from msgspec import field

from clusterd.core.model.effects import PodRef
from clusterd.core.model.faults import FaultType
from clusterd.core.model.policy import Strategy
from clusterd.core.model.records import DriverState
from clusterd.core.model.state import Job
from clusterd.core.model.values import Instant, State, Value

from .messages import MaintenanceKind, MaintenanceReport
from .signals import Result, Signal, StressResult


class Phase(StrEnum):
    IDLE = "idle"

    ASKING_PLATFORM = "asking-platform"
    STOPPING = "stopping"
    CONFIRMING = "confirming"
    ASSESSING = "assessing"
    DECIDING = "deciding"
    PREPARING = "preparing"
    REPAIRING = "repairing"
    SCALED_IN = "scaled-in"
    RESTARTING = "restarting"
    RESCHEDULING = "rescheduling"

    AWAITING_BACKUP = "awaiting-backup"
    AWAITING_PAUSE = "awaiting-pause"
    AWAITING_DELETION = "awaiting-deletion"
    MIGRATING = "migrating"

    PAUSING = "pausing"
    WORKING = "working"
    RESUMING = "resuming"


# Every flow may also end, in any phase.
NEXT: dict[Phase, set[Phase]] = {
    Phase.IDLE: {
        Phase.ASKING_PLATFORM,
        Phase.STOPPING,
        Phase.REPAIRING,
        Phase.AWAITING_BACKUP,
        Phase.PAUSING,
    },
    Phase.ASKING_PLATFORM: {Phase.STOPPING, Phase.REPAIRING, Phase.RESCHEDULING},
    Phase.STOPPING: {Phase.CONFIRMING, Phase.ASSESSING, Phase.RESCHEDULING},
    Phase.CONFIRMING: {Phase.ASSESSING, Phase.RESCHEDULING},
    Phase.ASSESSING: {Phase.STOPPING, Phase.DECIDING},
    Phase.DECIDING: {
        Phase.STOPPING,
        Phase.PREPARING,
        Phase.REPAIRING,
        Phase.RESTARTING,
        Phase.RESCHEDULING,
    },
    Phase.PREPARING: {Phase.DECIDING, Phase.REPAIRING, Phase.RESTARTING},
    Phase.REPAIRING: {
        Phase.REPAIRING,
        Phase.CONFIRMING,
        Phase.ASSESSING,
        Phase.DECIDING,
        Phase.SCALED_IN,
        Phase.RESTARTING,
        Phase.RESCHEDULING,
    },
    Phase.SCALED_IN: {Phase.STOPPING, Phase.REPAIRING},
    Phase.RESTARTING: {Phase.RESCHEDULING},
    Phase.RESCHEDULING: set(),
    Phase.AWAITING_BACKUP: {Phase.AWAITING_PAUSE},
    Phase.AWAITING_PAUSE: {Phase.AWAITING_DELETION},
    Phase.AWAITING_DELETION: {Phase.MIGRATING},
    Phase.MIGRATING: set(),
    Phase.PAUSING: {Phase.WORKING},
    Phase.WORKING: {Phase.RESUMING},
    Phase.RESUMING: set(),
}


class Answer(Value, frozen=True):
    """A report that its phase awaited, kept until that phase has acted on it."""

    result: Result = Result.OK
    offers: frozenset[Strategy] = frozenset()
    isolated: tuple[int, ...] = ()
    stress: tuple[StressResult, ...] = ()
    strategy: Strategy | None = None  # the one that the client says it ran


class Flow(State):
    id: str  # shared by the signals of one round
    phase: Phase = Phase.IDLE
    entered: Instant = 0
    answer: Answer | None = None
    resumed: Instant | None = None  # when the server or the client's stream came back in this phase


class Recovery(Flow, tag="Recovery"):
    configured: frozenset[Strategy] = frozenset()
    offers: frozenset[Strategy] = frozenset()
    retry_round: bool = False
    retried: frozenset[int] = frozenset()  # pods of a retry round, now past
    staying: frozenset[int] = frozenset()  # the pods of an in-place plan
    no_plan: str = ""  # why there is none
    strategy: Strategy | None = None
    results: list[tuple[Strategy, Result]] = []
    replace_by: Instant = 0
    ready_at: Instant | None = None
    dismissed: frozenset[int] = frozenset()  # the pods that were told to exit when training stopped
    given_up: frozenset[int] | None = None  # the pods that a scale-in does without
    scaled_in: bool = False
    exit_at: Instant | None = None
    exit_may_recur: bool = False  # it named a pod that had ended
    assumed: Phase | None = None  # the last one whose report was lost, until a report comes
    up_at: Instant | None = None  # since when all the pods that a repair needs have run
    interrupted_at: Instant | None = None  # when another fault hit a restart in place


class HotSwitch(Flow, kw_only=True, tag="HotSwitch"):
    rank: int
    old: PodRef
    backup: PodRef | None = None


class MaintenanceFlow(Flow, kw_only=True, tag="Upkeep"):
    """A pause of training, for an operator's request."""

    kind: MaintenanceKind
    links: tuple[tuple[int, bool], ...] = ()
    operations: tuple[tuple[int, tuple[int, ...]], ...] = ()
    nodes: frozenset[str] = frozenset()
    rank_failed: bool = False


class FaultyPod(State):
    uid: str  # of the pod that failed, as opposed to its successor
    name: str
    node: str = ""
    super_pod: int | None = None
    hardware: bool = False
    must_leave: bool = False  # a fault of it cannot be mended in place
    only_isolated: bool = False  # it is sound, but a scale-in does without it
    restarts: int = 0


class FaultSet(State):
    ranks: dict[int, FaultType] = {}
    pods: dict[int, FaultyPod] = {}
    first_at: Instant = 0
    reported: bool = False  # a recovery is due
    # ranks on broken hardware that are still to be told to exit
    ranks_to_end: set[int] = field(default=set(), name="doomed")
    last_hardware_at: Instant = 0
    told: set[int] = set()  # ranks that a recovery's signals have named


class Mailbox(State):
    queue: list[Signal] = []
    question: Signal | None = None  # the signal whose report is due
    question_written: bool = False
    last: Signal | None = None
    last_at: Instant = 0
    last_answered: bool = True  # so the client has seen it
    release: Signal | None = None  # lets agents start processes again; it may not have arrived
    ending: Signal | None = None  # an exit or a kill, likewise
    stop_is_open: bool = False  # no signal that carries a recovery on has followed a stop


class Client(Value, frozen=True):
    role: str
    registered: Instant
    reads_restart_file: bool


class LeaderState(State):
    """What holds only for as long as the leader's pod, and so the client in it, lives."""

    whole_at: Instant | None = None  # since when the job has had all its pods, with no flow
    was_whole: bool = False  # and for long enough that the store knows those pods
    unheard_at: Instant = 0  # the end of a time in which the client could not report
    restarted_in_place: dict[int, str] = {}  # the uids of pods where it restarted ranks, by rank


class ClientState(DriverState):
    """A job has one once its client has called `Init`."""

    client: Client | None = None  # once it has registered
    leader: tuple[str, int] | None = None  # the uid and restarts of the pod that holds the client
    leader_state: LeaderState = field(default_factory=LeaderState)
    flow: Recovery | HotSwitch | MaintenanceFlow | None = None
    faults: FaultSet = field(default_factory=FaultSet)
    seen_hardware: set[tuple[str, int, FaultType]] = set()  # (pod uid, rank, type)
    mailbox: Mailbox = field(default_factory=Mailbox)
    signal_ids: int = 0
    released_nodes: tuple[str, ...] = ()  # whose shared memory the others have let go of
    released_at: Instant = 0
    hot_switch_off: bool = False
    discarded: set[str] = set()  # the backup pods of hot switches that were called off, by uid
    maintenance: dict[str, MaintenanceReport] = {}


NAME = "mindcluster"


def state_of(job: Job) -> ClientState:
    state: ClientState = job.record.drivers[NAME]
    return state


def stream_of(job: Job) -> int | None:
    """Returns the id of the client's signal stream, if one is open."""
    return job.connections.get(NAME)


def is_taskd(job: Job) -> bool:
    """Some signals hang the real TaskD, so it gets others than our own client does."""
    client = state_of(job).client
    return client is not None and client.role == "taskd"


def told_pods(job: Job) -> set[int]:
    """Returns the pod ranks of the ranks that a signal has named."""
    return set(map(job.ranks.pod_of, state_of(job).faults.told))


def is_original(job: Job, pod_rank: int) -> bool:
    """Returns whether the faulty pod of that rank is still there: neither missing nor replaced."""
    present, faulty = job.roster.at(pod_rank), state_of(job).faults.pods.get(pod_rank)
    return present is not None and faulty is not None and present.uid == faulty.uid
