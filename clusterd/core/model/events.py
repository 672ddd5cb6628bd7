"""The core's input.

An observation says how something is now, so repeating one is harmless. A request gets a `Reply`.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import ClassVar

from clusterd.core.model.config import CodeRules, RepeatPolicy
from clusterd.core.model.effects import DeletePod, Write
from clusterd.core.model.faults import PublicFault, Report
from clusterd.core.model.incidents import Diagnosis, Incident
from clusterd.core.model.nodes import DeviceIsolation, NodeFacts
from clusterd.core.model.pods import Advice, JobSpec, Pod
from clusterd.core.model.repairs import Step
from clusterd.core.model.values import Value


class Event(Value, frozen=True, tag=True):
    free_texts: ClassVar[tuple[str, ...]] = ()  # the engine cleans these fields


class NodeSeen(Event, frozen=True):
    name: str
    facts: NodeFacts


class NodeGone(Event, frozen=True):
    name: str


class JobSeen(Event, frozen=True):
    spec: JobSpec


class JobAdvised(Event, frozen=True):
    """Replaces the linter's advice on a job. A later `JobSeen` without advice keeps it."""

    job: str
    advice: tuple[Advice, ...]


class JobGone(Event, frozen=True):
    job: str


class PodSeen(Event, frozen=True):
    """A pod, which may come before its job. `Pod.job` is empty if it only holds devices."""

    pod: Pod


class PodGone(Event, frozen=True):
    uid: str


class FaultsReported(Event, frozen=True):
    node: str
    source: str
    report: Report | None  # None withdraws the source's report


class PluginSeen(Event, frozen=True):
    """Says whether the scheduler has, or may have, a plugin that acts on faults."""

    present: bool


class ReportUnreadable(Event, frozen=True):
    """A source's report cannot be parsed, so its last readable one stays."""

    node: str
    source: str


class Synced(Event, frozen=True):
    """The platform has reported everything. What was stored and not reported again is gone.

    Until then, the core publishes nothing and moves no job.
    """


class PlatformLost(Event, frozen=True):
    """Pods can no longer be seen, so no deadline may end a job until `Synced` comes again."""


class ProblemSeen(Event, frozen=True):
    """An object or file cannot be read. An empty `cause` withdraws the problem."""

    free_texts = ("cause",)
    subject: str
    cause: str = ""


class SpareRefused(Event, frozen=True):
    """The platform cannot give the job the spare that it is offered."""

    free_texts = ("why",)
    node: str
    job: str
    why: str


class PodDiagnosed(Event, frozen=True):
    """A failed pod's diagnosis, for the job's latest incident even if that has just closed."""

    job: str
    diagnosis: Diagnosis


class StepTimed(Event, frozen=True):
    """One step of all a job's ranks, in seconds. `own` is each one's time outside collectives."""

    job: str
    generation: int
    step: int
    ranks_per_pod: int
    seconds: float
    shortest_wait: float
    own: Sequence[float]
    stages: Sequence[int] = ()  # only ranks of one stage are peers


class CheckFailed(Event, frozen=True):
    job: str
    pod_rank: int
    text: str


class AgentReported(Event, frozen=True):
    node: str
    report: Report
    origin: str = ""
    answers: int = 0  # the serial of a `ReadingAsked`


class AgentBeat(Event, frozen=True):
    node: str


class AgentDisconnected(Event, frozen=True):
    node: str


class RepairAnswered(Event, frozen=True):
    """An executor has carried out an order, or failed to. For a reboot that means only begun."""

    free_texts = ("error", "waits_for")
    node: str
    order: str  # its id
    error: str = ""
    waits_for: str = ""  # if set, this is only news of progress


class Assertion(StrEnum):
    OCCUR = "occur"
    ONCE = "once"
    RECOVER = "recover"


class IsolationsAdopted(Event, frozen=True):
    """Device isolations that the server's predecessor has left on the platform."""

    node: str
    isolations: tuple[DeviceIsolation, ...]


class IsolationReleased(Event, frozen=True):
    node: str
    device: str


class RepeatPolicySet(Event, frozen=True):
    policy: RepeatPolicy | None  # None turns the rule off, and clears counts and isolations


class CodeRulesSet(Event, frozen=True):
    codes: CodeRules


class ServiceWatched(Event, frozen=True):
    """Says whether an inference service's controller has a fault stream open."""

    service: str
    watched: bool


class Written(Event, frozen=True):
    """A `Write` is done, or has failed for good. Until then each restart issues it again."""

    free_texts = ("error",)
    write: Write
    error: str = ""


class Stalled(Event, frozen=True):
    """The server could not act for a while, so clients and agents get time to return."""


class StoreLost(Event, frozen=True):
    """Nothing can be committed, so no job moves until `Stalled` says that it is over."""


class Status(StrEnum):
    OK = "ok"
    LOADING = "loading"  # not yet: ask again
    UNKNOWN_JOB = "unknown-job"
    UNKNOWN_NODE = "unknown-node"  # or device
    DISABLED = "disabled"
    NOT_INITIALISED = "not-initialised"
    NOT_REGISTERED = "not-registered"
    TOO_MANY = "too-many"
    INVALID = "invalid"
    BUSY = "busy"  # no: something else is under way, or has overtaken the request


class Reply(Value, frozen=True):
    status: Status = Status.OK
    text: str = ""


class Request(Event, frozen=True, kw_only=True):
    # A report is taken even while the store is lost: its sender may never repeat it.
    is_report: ClassVar[bool] = False
    # An order is taken only if the store works, so that one which is refused never takes effect.
    is_order: ClassVar[bool] = False

    origin: str = ""  # for the journal: the caller's address and identity, or a ConfigMap's name


class PublicFaultsSent(Request, frozen=True):
    is_report = True
    assertions: tuple[tuple[str, Assertion, PublicFault], ...]  # node first


class CheckDeletion(Request, frozen=True):
    """Asks whether a deletion may be sent now. `LOADING` means later, and `BUSY` means no."""

    write: DeletePod


class OperatorRequest(Request, frozen=True):
    is_order = True
    free_texts = ("who", "why")
    who: str
    why: str


class Isolate(OperatorRequest, frozen=True, tag="Isolate"):
    node: str
    device: str | None = None
    evict: bool = False
    seconds: float | None = None
    dry_run: bool = False


class Release(OperatorRequest, frozen=True, tag="Release"):
    """Lifts holds, isolations and probation, and overrides the faults that are open now."""

    node: str
    device: str | None = None
    seconds: float | None = None
    dry_run: bool = False
    kinds: tuple[str, ...] = ()  # if given, a node with a serious fault of another kind is refused


class RepairNode(OperatorRequest, frozen=True, tag="RepairNode"):
    """The reply's text says what will be done. A release calls it off."""

    node: str
    step: Step | None = None
    evict: bool = False
    dry_run: bool = False


class Pause(OperatorRequest, frozen=True, tag="Pause"):
    """The server goes on watching and signalling, but isolates and deletes nothing."""

    seconds: float | None = None


class Resume(OperatorRequest, frozen=True, tag="Resume"):
    pass


class Acknowledge(OperatorRequest, frozen=True, tag="Acknowledge"):
    incident: Incident  # as stored, since the core forgets one that has closed


class JobRequest(Request, frozen=True):
    job: str
