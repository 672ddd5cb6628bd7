"""What the core hands to the store, and gets back from it after a restart."""

from msgspec import field

from clusterd.core.config import RepeatPolicy
from clusterd.core.effects import MaintenanceReport, RestartFile, Write
from clusterd.core.faults import Fault, Finding
from clusterd.core.flows import Episode, FaultSet, HotSwitch, Mailbox, Recovery, Upkeep
from clusterd.core.gang.model import Gang
from clusterd.core.incidents import Entry, FaultSpan, Incident
from clusterd.core.nodes import NodeMemory, NodeView, Word
from clusterd.core.pods import JobSpec, Pod
from clusterd.core.signals import FaultType
from clusterd.core.values import Instant, State, Value
from clusterd.core.views import JobView


class Client(Value, frozen=True):
    role: str
    registered: Instant
    reads_restart_file: bool


class Ending(Value, frozen=True):
    succeeded: bool
    reason: str
    at: Instant


class Suspect(State):
    """A device's fault that waits to be counted, in case the job's software caused it."""

    node: str
    fault: Fault
    received: Instant
    excused: bool = False


class JobRecord(State):
    """All of a job that could not be observed again."""

    spec: JobSpec
    created: Instant
    started: Instant | None = None
    ending: Ending | None = None
    incident: int | None = None
    last_incident: int | None = None

    suspects: list[Suspect] = []
    armed: dict[str, tuple[Pod, Finding]] = {}  # related faults that wait for a trigger
    deferred: set[str] = set()  # armed faults, to be blamed if they last
    link_is_down: bool = False
    link_up_at: Instant = 0
    restarted: dict[str, Instant] = {}  # when each pod, by name, ran again after a crash in place

    initialised: bool = False
    client: Client | None = None
    leader: tuple[str, int] | None = None  # the uid and restarts of the pod that holds the client
    leader_doomed: Instant | None = None  # when it was told to end the job
    whole_at: Instant | None = None  # since when this client has had all its pods, with no flow
    was_whole: bool = False  # and for long enough that the store knows those pods
    unheard_at: Instant = 0  # the end of a time in which it could not report
    lost_unreported: bool = False  # a pod, under a TaskD that has started no recovery since
    restarted_in_place: dict[int, str] = {}  # by rank, the pods where this client restarted ranks
    mailbox: Mailbox = field(default_factory=Mailbox)
    signal_ids: int = 0
    predecessors: dict[int, Pod] = {}  # the roster's, by rank
    faults: FaultSet = field(default_factory=FaultSet)
    seen_hardware: set[tuple[str, int, FaultType]] = set()  # (pod uid, rank, type)
    retry_reports: dict[int, tuple[FaultType, Instant]] = {}
    leaving: dict[str, Instant] = {}  # pods that recovery gave up on, by uid, and when
    verdicts: dict[str, tuple[Finding, ...]] = {}  # of related faults, by pod uid
    flow: Recovery | HotSwitch | Upkeep | None = None
    restart_file: RestartFile | None = None
    paused: bool = False
    released_nodes: tuple[str, ...] = ()  # whose shared memory the others have let go of
    released_at: Instant = 0
    hot_switch_off: bool = False
    switched_out: set[str] = set()  # pods that a hot switch wants evicted
    maintenance: dict[str, MaintenanceReport] = {}

    gang: Gang | None = None  # if it runs under `clusterd launch`

    episode: Episode | None = None
    reschedulings: int = 0
    failing_since: Instant | None = None
    refusal: str = ""  # the last one, so that it is recorded once


class StoredJob(Value, frozen=True):
    view: JobView
    record: JobRecord | None  # None once the job is deleted


class Owed(Value, frozen=True):
    write: Write
    due: Instant


class Problem(Value, frozen=True):
    subject: str
    cause: str
    since: float


class ClusterRecord(Value, frozen=True):
    repeat_policy: RepeatPolicy | None = None
    pause: Word | None = None
    admissions: list[Instant] = []  # when nodes were isolated lately
    admitted: dict[str, Instant] = {}  # and which, since a node counts once


class Changes(State):
    """Rows to store, by key. None deletes."""

    # Unless this is set, no effect or reply depends on the rows, and they can wait.
    urgent: bool = False
    cluster: ClusterRecord | None = None
    jobs: dict[str, StoredJob] = {}
    memories: dict[str, NodeMemory | None] = {}
    incidents: dict[int, Incident] = {}
    entries: list[Entry] = []
    owed: dict[str, Owed | None] = {}
    spans: dict[tuple[str, str, str, float], FaultSpan | None] = {}

    # These can be observed again. They may be stored late, and a slice at a time.
    nodes: dict[str, NodeView | None] = {}
    evidence: set[str] = set()  # nodes whose faults have changed go with what was decided on them
    pods: dict[str, Pod | None] = {}
    problems: dict[str, Problem | None] = {}


class Snapshot(State):
    cluster: ClusterRecord = field(default_factory=ClusterRecord)
    jobs: list[JobRecord] = []
    job_views: list[JobView] = []  # so that only those that have changed are stored again
    memories: dict[str, NodeMemory] = {}
    open_incidents: list[Incident] = []
    last_incident: int = 0
    last_entry: int = 0
    last_entry_at: float = 0
    owed: list[Owed] = []
    nodes: list[NodeView] = []
    pods: list[Pod] = []
    problems: list[Problem] = []
