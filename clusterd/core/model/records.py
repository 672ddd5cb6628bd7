"""What the core hands to the store, and gets back from it after a restart."""

from msgspec import field

from clusterd.core.model.config import RepeatPolicy
from clusterd.core.model.effects import RestartFile, Write
from clusterd.core.model.faults import Fault, FaultType, Finding
from clusterd.core.model.incidents import Entry, FaultSpan, Incident
from clusterd.core.model.nodes import NodeRecord, NodeView, OperatorOrder
from clusterd.core.model.pods import JobSpec, Pod
from clusterd.core.model.values import Instant, State, Value
from clusterd.core.model.views import JobView
from clusterd.drivers.launcher.state import WorkerGroup
from clusterd.drivers.mindcluster.messages import MaintenanceReport
from clusterd.drivers.mindcluster.state import (
    Client,
    FaultSet,
    HotSwitch,
    Mailbox,
    MaintenanceFlow,
    Recovery,
)


class Ending(Value, frozen=True):
    succeeded: bool
    reason: str
    at: Instant


class PendingStrike(State):
    """A device's fault that waits to be counted, in case the job's software caused it."""

    node: str
    fault: Fault
    received: Instant
    excused: bool = False


class RescheduleAttempt(State):
    """One round of rescheduling."""

    began: Instant
    force: bool
    reason: str
    # pods that must go, by uid, and whether force has been used
    to_delete: dict[str, bool] = field(default={}, name="doomed")
    names: set[str] = set()  # of all the pods that were told to go
    ranks: set[int] = set()
    unranked: set[str] = set()  # the job's pods without a rank when it began, by uid
    last_deletion: Instant = 0
    leader_hit: bool = False
    whole_job: bool = False
    saving: bool = False
    emptied: Instant | None = None  # when the last doomed pod went
    refused: dict[str, str] = {}  # why doomed pods were not deleted, the longest untried first
    retry_at: Instant = 0
    has_deleted: bool = False
    ordered: bool = False  # by an operator, or for a hot switch under way, so no pause stops it


class JobRecord(State):
    """All of a job that could not be observed again."""

    spec: JobSpec
    created: Instant
    started: Instant | None = None
    ending: Ending | None = None
    incident: int | None = None
    last_incident: int | None = None

    pending_strikes: list[PendingStrike] = field(default=[], name="suspects")
    armed: dict[str, tuple[Pod, Finding]] = {}  # related faults that wait for a trigger
    deferred: set[str] = set()  # armed faults, to be blamed if they last
    link_is_down: bool = False
    link_up_at: Instant = 0
    restarted: dict[str, Instant] = {}  # when each pod, by name, ran again after a crash in place

    initialised: bool = False
    client: Client | None = None
    leader: tuple[str, int] | None = None  # the uid and restarts of the pod that holds the client
    # when it was told to end the job
    kill_ordered_at: Instant | None = field(default=None, name="leader_doomed")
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
    # of related faults, by pod uid
    related_findings: dict[str, tuple[Finding, ...]] = field(default={}, name="verdicts")
    flow: Recovery | HotSwitch | MaintenanceFlow | None = None
    restart_file: RestartFile | None = None
    process_recovery_suspended: bool = field(default=False, name="paused")
    released_nodes: tuple[str, ...] = ()  # whose shared memory the others have let go of
    released_at: Instant = 0
    hot_switch_off: bool = False
    switched_out: set[str] = set()  # pods that a hot switch wants evicted
    maintenance: dict[str, MaintenanceReport] = {}

    # if it runs under `clusterd launch`
    group: WorkerGroup | None = field(default=None, name="gang")

    attempt: RescheduleAttempt | None = field(default=None, name="episode")
    reschedulings: int = 0
    failing_since: Instant | None = None
    refusal: str = ""  # the last one, so that it is recorded once


class StoredJob(Value, frozen=True):
    view: JobView
    record: JobRecord | None  # None once the job is deleted


class PendingWrite(Value, frozen=True):
    write: Write
    due: Instant


class Problem(Value, frozen=True):
    subject: str
    cause: str
    since: float


class ClusterRecord(Value, frozen=True):
    repeat_policy: RepeatPolicy | None = None
    operator_pause: OperatorOrder | None = field(default=None, name="pause")
    admissions: list[Instant] = []  # when nodes were isolated lately
    admitted: dict[str, Instant] = {}  # and which, since a node counts once


class Changes(State):
    """Rows to store, by key. None deletes."""

    # Unless this is set, no effect or reply depends on the rows, and they can wait.
    urgent: bool = False
    cluster: ClusterRecord | None = None
    jobs: dict[str, StoredJob] = {}
    node_records: dict[str, NodeRecord | None] = {}
    incidents: dict[int, Incident] = {}
    entries: list[Entry] = []
    pending_writes: dict[str, PendingWrite | None] = {}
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
    node_records: dict[str, NodeRecord] = {}
    open_incidents: list[Incident] = []
    last_incident: int = 0
    last_entry: int = 0
    last_entry_at: float = 0
    pending_writes: list[PendingWrite] = []
    nodes: list[NodeView] = []
    pods: list[Pod] = []
    problems: list[Problem] = []
