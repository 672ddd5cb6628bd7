"""What the core hands to the store, and gets back from it after a restart."""

from typing import Any, ClassVar

from msgspec import field

from clusterd.core.model.config import RepeatPolicy
from clusterd.core.model.effects import RestartFile, Write
from clusterd.core.model.faults import Fault, FaultType, Finding
from clusterd.core.model.incidents import Entry, FaultSpan, Incident
from clusterd.core.model.nodes import NodeRecord, NodeView, OperatorOrder
from clusterd.core.model.pods import JobSpec, Pod
from clusterd.core.model.slowdowns import Move, Slowdown
from clusterd.core.model.values import Instant, State, Value
from clusterd.core.model.views import JobView


class Ending(Value, frozen=True):
    succeeded: bool
    reason: str
    at: Instant


class PendingStrike(State):
    """A device's fault that is not counted yet, in case the job's software caused it."""

    node: str
    fault: Fault
    received: Instant
    excused: bool = False


class LostWorker(Value, frozen=True):
    """The first pod that a running job lost."""

    at: Instant
    pod: Pod  # as it was while it ran
    text: str
    crashed: bool
    is_unplanned: bool  # false for a plain deletion


class RescheduleAttempt(State):
    """One rescheduling, from its first deletion until the job is placed again."""

    began: Instant
    force: bool
    reason: str
    # The pods that must go, by uid, and whether force has been used.
    to_delete: dict[str, bool] = field(default={}, name="doomed")
    names: set[str] = set()  # of all the pods that were told to go
    ranks: set[int] = set()
    unranked: set[str] = set()  # the job's pods without a rank when it began, by uid
    last_deletion: Instant = 0
    leader_hit: bool = False
    whole_job: bool = False
    saving: bool = False
    emptied: Instant | None = None  # when the last of `to_delete` went
    refused: dict[str, str] = {}  # why pods were not deleted, the longest untried first
    retry_at: Instant = 0
    has_deleted: bool = False
    ignores_pause: bool = field(default=False, name="ordered")  # as one of its causes does
    asked_for_person: bool = False  # because successors are late
    is_free: bool = False  # it does not count against the job's budget
    healthy: set[str] = set()  # a service's pods that go only within its disruption budget
    passed_spares: dict[str, Instant] = {}  # offered in vain, and when they may be again


class Trial(Value, frozen=True):
    """The job runs again, and its incident stays open until it has run for long enough."""

    incident: int
    since: Instant
    until: Instant


class DriverState(State):
    """What a driver stores of one job."""

    # Fields that grow with the job. A pass replaces them, and never changes them in place. A
    # change to them alone is stored only with the record's next change.
    large_fields: ClassVar[tuple[str, ...]] = ()


class JobRecord(State):
    """The state of a job that cannot be observed again. It is committed before any effect."""

    spec: JobSpec
    created: Instant
    started: Instant | None = None
    ending: Ending | None = None
    incident: int | None = None  # the open one, while the job is stopped
    trial: Trial | None = None
    last_incident: int | None = None
    diagnosed: str = ""  # what the logs say was that incident's cause
    predecessors: dict[int, Pod] = {}  # the roster's, by pod rank
    restarted: dict[str, Instant] = {}  # when each pod, by name, ran again after a crash in place

    # Of the fault rules:
    pending_strikes: list[PendingStrike] = field(default=[], name="suspects")
    armed: dict[str, tuple[Pod, Finding]] = {}  # related faults that wait for a trigger
    deferred: set[str] = set()  # armed faults, to be blamed if they last
    related_findings: dict[str, tuple[Finding, ...]] = field(default={}, name="verdicts")  # by uid
    link_is_down: bool = False
    link_up_at: Instant = 0

    # Of rescheduling:
    attempt: RescheduleAttempt | None = field(default=None, name="episode")
    reschedulings: int = 0
    free_reschedulings: int = 0  # those of them that did not count against the budget
    crash_rounds: tuple[Instant, ...] = ()  # when the latest began that only a crash called for
    lost_worker: LostWorker | None = None
    failing_since: Instant | None = None
    refusal: str = ""  # the last one, so that it is recorded once
    restart_file: RestartFile | None = None

    # Of slowdowns:
    slowdowns: dict[str, Slowdown] = {}  # the open ones, by key
    past_slowdowns: tuple[Slowdown, ...] = ()  # the latest few
    slowed_seconds: float = 0  # by all that have ended
    move: Move | None = None
    moved_in_vain: bool = False

    drivers: dict[str, Any] = {}  # a `DriverState`, by the driver's name

    # Drivers set these, and the core acts on them:
    retry_reports: dict[int, tuple[FaultType, Instant]] = {}  # ranks with retryable faults
    leaving: dict[str, Instant] = {}  # pods that recovery gave up on, by uid, and when
    switched_out: set[str] = set()  # pods that a hot switch wants evicted
    process_recovery_suspended: bool = field(default=False, name="paused")
    kill_ordered_at: Instant | None = field(default=None, name="leader_doomed")  # of the leader
    unverified: str = ""  # why the open incident must end as unknown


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


class AmbiguousFault(Value, frozen=True):
    code: str
    job: str  # its name, since a job that is submitted again brings its bug along
    node: str
    device: str
    received: Instant


class ClusterRecord(Value, frozen=True):
    repeat_policy: RepeatPolicy | None = None
    operator_pause: OperatorOrder | None = field(default=None, name="pause")
    admissions: list[Instant] = []  # when nodes were isolated lately
    admitted: dict[str, Instant] = {}  # and which, since a node counts once
    ambiguous_faults: tuple[AmbiguousFault, ...] = ()  # the latest
    failed_repairs: int = 0  # in a row


class Changes(State):
    """Rows to store, by key. A value of None deletes the row."""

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
