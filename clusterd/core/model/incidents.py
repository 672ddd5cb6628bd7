"""Incidents and the journal. An incident is one outage: evidence, decisions and outcome."""

from enum import StrEnum

from msgspec import field

from clusterd.core.model.faults import Fault
from clusterd.core.model.values import Instant, Value

# Faults that begin within this many seconds may share an incident.
TOGETHER = 10
UNKNOWN_CAUSE = "unknown"  # of a diagnosis


def with_diagnosis(diagnosed: str, text: str) -> str:
    return text if diagnosed.lower() in text.lower() else f"{diagnosed}: {text}"


class Action(StrEnum):
    NONE = "none"
    RETRY = "retry"
    IN_PLACE = "recover-in-place"
    RECOVER = "recover"
    SCALE_IN = "downgrade"
    DUMP = "dump"
    EXIT = "exit"
    HOT_SWITCH = "hot-switch"
    RESCHEDULE_POD = "reschedule-pod"
    RESCHEDULE_JOB = "reschedule-job"


class Outcome(StrEnum):
    OPEN = "open"
    RECOVERED = "recovered"  # training went on, or the job has run for `recovery_wait`
    CLEARED = "cleared"  # the fault went away, and no job was stopped
    RELEASED = "released"  # an operator overruled the fault of a node
    RELAPSED = "relapsed"  # it stopped again, for another cause, before it had recovered
    FAILED = "failed"  # the job did not get going
    UNKNOWN = "unknown"  # the report on whether it got going was lost
    CANCELLED = "cancelled"  # the job or node was deleted


class Evidence(Value, frozen=True):
    at: Instant
    text: str
    node: str = ""
    pod: str = ""
    fault: Fault | None = None
    origin: str = ""  # who reported it
    disruption: bool = False  # the pod was drained, preempted or deleted, and nothing failed
    planned: bool = False  # an operator's order or a repair asks for the pod to go

    @property
    def is_crash(self) -> bool:
        return not (self.fault or self.disruption)


class PassedOver(Value, frozen=True):
    option: str
    why: str


class Diagnosis(Value, frozen=True):
    """The cause that the end of a failed pod's log points to."""

    pod: str
    node: str
    cause: str
    blames: str
    summary: str = ""
    lines: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()
    node_faults: tuple[Fault, ...] = ()  # open on its node at the time; the core fills this in


def first_sentence(text: str) -> str:
    return text.partition(". ")[0].removesuffix(".")


class Incident(Value, frozen=True):
    id: int
    opened: Instant
    cause: str
    job: str = ""  # its id; empty when the fault stopped no job
    job_name: str = ""
    node: str = ""  # where the first evidence came from
    devices: int = 0  # held by the job, and so idle during the outage
    began: float | None = None  # when the fault happened, if its reporter says so
    evidence: tuple[Evidence, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    action: Action = Action.NONE
    rule: str = ""  # a short name of the rule that chose the action
    reason: str = ""
    passed_over: tuple[PassedOver, ...] = ()
    decided: Instant | None = None
    # when a job that had trained on stopped for a hot switch
    training_stopped_at: Instant | None = field(default=None, name="paused")
    resumed: Instant | None = None  # when training went on, in full or in part
    notes: tuple[str, ...] = ()  # what was saved, and where the state came from
    counts_steps: bool = False  # the job reports its steps, so `redone_steps` is known
    redone_steps: int = 0
    redo_seconds: float = 0  # that it took, after resuming, to get back to where it had been
    needs_person: str = ""  # why, if it does
    acknowledged_by: str = ""
    relapses: int = 0  # how often the job crashed again before it had recovered
    relapsed: Instant = 0  # when it last did
    would_replace: int = 0  # pods, if this server only watches and would otherwise have acted
    outcome: Outcome = Outcome.OPEN
    closed: Instant | None = None
    # Only if it slows its job and does not stop it: how many devices' work it takes, on average.
    slowed: float | None = None
    # The rest is for the incidents of nodes.
    ticket: tuple[str, ...] = ()  # sentences for the person that it needs
    jobs: dict[str, str] = {}  # the names of those that it touches, by id
    kind: str = ""  # of the fault, if many nodes share it
    nodes: tuple[str, ...] = ()  # those nodes, with the ones that have cleared
    shared: tuple[str, ...] = ()  # the topology labels that they all have
    joined: Instant = 0  # when the last of them did

    @property
    def is_crash(self) -> bool:
        """Whether the job failed by itself, as far as is known."""
        return all(piece.is_crash for piece in self.evidence)

    @property
    def diagnosed(self) -> str:
        """What the logs say was the cause of a crash, in words that can begin a longer sentence."""
        known = [one for one in self.diagnoses if one.summary and one.cause != UNKNOWN_CAUSE]
        if not (known and self.is_crash):
            return ""
        # A rank that only noticed another's failure blames nobody.
        best = min(known, key=lambda one: one.blames not in ("user", "infrastructure"))
        text = first_sentence(best.summary)
        return text if text[1:2].isupper() else text[0].lower() + text[1:]

    @property
    def headline(self) -> str:
        return with_diagnosis(self.diagnosed, self.cause)

    @property
    def known_redone_steps(self) -> int | None:
        """None if a job stopped, and has not said from which step it went on."""
        has_stopped = self.job and self.outcome is not Outcome.CLEARED
        return (
            self.redone_steps if self.counts_steps or self.redone_steps or not has_stopped else None
        )


class EntryKind(StrEnum):
    EVIDENCE = "evidence"
    DECISION = "decision"
    REFUSAL = "refusal"
    SIGNAL = "signal"
    REPORT = "report"
    PHASE = "phase"
    OUTCOME = "outcome"
    NODE = "node"
    JOB = "job"
    OPERATOR = "operator"


class Entry(Value, frozen=True):
    """A line of the journal. An incident's lines are its timeline."""

    id: int
    at: float
    kind: EntryKind
    text: str
    incident: int | None = None
    job: str = ""
    node: str = ""


class FaultSpan(Value, frozen=True):
    """A fault's whole life, for the history."""

    node: str
    source: str
    fault: Fault
    opened: float
    closed: float | None = None
