"""The REST API's responses. The names are public, and every field is always present."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Health, Level, Part, Suppression
from clusterd.core.model.incidents import Action, EntryKind, Outcome
from clusterd.core.model.nodes import AgentState, NodePhase
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.policy import Eviction, Strategy, SubHealth
from clusterd.core.model.repairs import RepairOutcome, Step
from clusterd.core.model.slowdowns import SlowKind
from clusterd.core.model.views import JobStatus

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(
        description="Pass it as `cursor` for the following page. Null on the last."
    )


class Fault(BaseModel):
    node: str
    part: Part
    unit: str = Field(description="The id of the device, switch port or host component.")
    subject: str = Field(description="The part and unit in words.")
    code: str
    name: str = Field(description="The code as people know it, such as `Xid 79`.")
    level: Level
    need: str = Field(description="The level in words.")
    message: str = Field(description="As its reporter put it.")
    meaning: str = Field(description="Empty if the code is not known.")
    remedy: str


class FaultRecord(Fault):
    source: str
    opened: datetime
    closed: datetime | None


class OpenFault(Fault):
    source: str
    opened: datetime
    stops_jobs: bool
    hidden_by: Suppression | None = Field(
        description="The rule by which it keeps no pod away for now."
    )
    hidden_because: str | None = Field(description="That rule, in words.")


class StandingOrder(BaseModel):
    """What an operator has ordered."""

    who: str
    reason: str
    since: datetime
    until: datetime | None


class Hold(StandingOrder):
    device: str | None = Field(description="Null for the whole node.")
    evict: bool


class DeviceIsolation(BaseModel):
    """A device that is kept out for failing again and again."""

    device: str
    code: str
    since: datetime


class Isolation(BaseModel):
    """A whole node's isolation by the rules, not by an operator."""

    since: datetime
    reason: str
    relapses: int
    probation_ends: datetime | None
    flapping: bool


class RepairStep(BaseModel):
    step: Step
    began: datetime
    ended: datetime | None
    error: str | None = Field(description="Why it did not mend the node.")


class Repair(BaseModel):
    began: datetime
    ended: datetime | None
    reason: str
    step: Step = Field(description="The latest, or the next while the node is drained.")
    devices: list[str]
    ordered_by: str | None = Field(description="Null if it began by itself.")
    steps: list[RepairStep] = Field(description="The resets, reboots and power cycles so far.")
    outcome: RepairOutcome


class Device(BaseModel):
    id: str
    model: str
    bus: str
    uuid: str
    serial: str
    resource: str
    virtual: bool
    health: Health
    in_use: bool
    withheld: bool = Field(
        description="New pods are kept off it or its whole node, unless the node is `unenforced`."
    )


class ProbeError(BaseModel):
    probe: str
    cause: str


class Pod(BaseModel):
    uid: str
    namespace: str
    name: str
    job: str | None
    rank: int | None = Field(description="The pod's place in its job.")
    ranks: list[int] = Field(
        description="The global ranks of its processes, in the order of its devices."
    )
    node: str | None
    node_health: Health | None
    devices: list[str]
    phase: PodPhase
    restarts: int
    exit_code: int | None
    terminating: bool


class Node(BaseModel):
    name: str
    health: Health
    reason: str
    takes_pods: bool
    withheld_devices: list[str] = Field(
        description="For their own sake. Unless `takes_pods`, the others get no pods either."
    )
    unenforced: str | None = Field(
        description="Why it only would be isolated. Nothing then keeps new pods off it, and "
        "`takes_pods`, `withheld_devices`, holds and isolations say what should."
    )
    planned_work: bool = Field(
        description="Someone has cordoned it or ordered its repair, or it is not yet back."
    )
    phase: NodePhase
    deadline: datetime | None = Field(description="Of the phase.")
    repair_status: str | None = Field(
        description="What its repair waits for, or why there is none."
    )
    needs_person: str | None = Field(description="Why, until that is acknowledged.")
    acknowledged_by: str | None
    unseen: bool = Field(description="It takes work, but a fault on it would go unnoticed.")
    agent: AgentState
    ready: bool | None = Field(
        description="As the platform says. Null if it does not know the node."
    )
    address: str | None
    virtual: bool
    device_count: int
    fault_count: int


class NodeDetail(Node):
    new_pods: str = Field(description="In words, whether it gets new pods.")
    devices: list[Device]
    faults: list[OpenFault]
    probe_errors: list[ProbeError]
    holds: list[Hold]
    releases: list[StandingOrder] = Field(
        description="Those in spite of faults that are still open."
    )
    device_isolations: list[DeviceIsolation]
    isolation: Isolation | None
    serial: str | None
    repair: Repair | None = Field(description="The one under way.")
    repair_ordered_by: str | None = Field(description="Whose order waits for its turn.")
    repairs: list[Repair] = Field(description="The latest that have ended, newest first.")
    incident: int | None = Field(description="The open one, of its own or shared with other nodes.")
    ticket: list[str] = Field(description="That incident's.")
    jobs: list[str] = Field(description="Those that run on it, as `namespace/name`.")
    pods: list[Pod]


class Client(BaseModel):
    role: str
    registered: datetime
    connected: bool


class Job(BaseModel):
    id: str
    namespace: str
    name: str
    kind: str
    status: JobStatus
    reason: str = Field(description="Why it is pending, recovering or failed, or may not be well.")
    phase: str | None = Field(description="Of the recovery that it is in.")
    created: datetime
    started: datetime | None
    finished: datetime | None
    pod_count: int = Field(description="The pods that it needs.")
    pods_up: int
    device_count: int
    reschedulings: int
    budget_left: int | None = Field(
        description="Reschedulings that it may still have. Null is no limit."
    )
    client: Client | None
    incident: int | None = Field(description="The open one.")


class Policy(BaseModel):
    protected: bool | None = Field(
        description="Whether protection covers it, or would if the server did not only watch. "
        "Null if MindCluster's recovery labels decide instead."
    )
    is_gang: bool = Field(description="Its pods cannot go on without one another.")
    framework: str
    process_recovery: bool
    strategies: list[Strategy] = Field(description="Cheapest first.")
    replacement_timeout_seconds: float
    sub_health: SubHealth
    platform_driven: bool
    eviction: Eviction
    pod_rescheduling: bool
    retries: int
    restart_limit: int | None


class Finding(BaseModel):
    """A finding, as `clusterd lint` would report it."""

    rule: int
    level: Literal["error", "warning"]
    message: str


class Slowdown(BaseModel):
    kind: SlowKind
    summary: str
    evidence: str = Field(description="Why it is of that kind.")
    ranks: list[int] = Field(description="The first 256.")
    node: str | None = Field(description="The one that is blamed.")
    ratio: float = Field(description="To the peers' own time, or to the usual wait.")
    share: float = Field(description="Of the job's throughput, that it takes now.")
    lost_seconds: float
    accelerator_hours_lost: float
    since: datetime
    ended: datetime | None
    note: str | None = Field(description="Why the job is not moved, or how the slowdown ended.")
    incident: int | None


class JobDetail(Job):
    slowdowns: list[Slowdown] = Field(description="The open ones, then the last four that ended.")
    throughput_lost: float = Field(description="The share that the worst open one takes.")
    slowed_seconds: float = Field(description="By which all of them have set it back.")
    protection: str = Field(description="In words, what is done for it after a fault.")
    policy: Policy
    findings: list[Finding]
    pods: list[Pod] = Field(description="The first ones by rank.")
    pods_next: str | None = Field(description="The cursor for the rest, at `/api/v1/pods`.")


class Entry(BaseModel):
    id: int
    at: datetime
    kind: EntryKind
    text: str
    incident: int | None
    job: str | None
    node: str | None


class Phases(BaseModel):
    detect: float = Field(
        description="From the fault, by its reporter's clock, until the server knew."
    )
    decide: float = Field(description="From then until an action was chosen.")
    repair: float = Field(description="From then until training went on, or the incident ended.")

    @property
    def total(self) -> float:
        return self.detect + self.decide + self.repair


class Incident(BaseModel):
    id: int
    cause: str
    category: str = Field(description="The kind of cause, by which costs are grouped.")
    job: str | None = Field(description="Its id. Null if no job was stopped.")
    job_name: str | None
    stopped_job: bool = Field(description="False if the job ran on.")
    slowed_job: bool = Field(description="It ran on, but slower.")
    relapses: int = Field(description="How often the job crashed again before it had recovered.")
    node: str | None
    action: Action
    rule: str
    reason: str
    outcome: Outcome
    needs_person: str | None = Field(description="Why, until that is acknowledged.")
    ticket: list[str] = Field(
        description="While nodes need a person: serial numbers, evidence, what was tried, and the "
        "command to run next."
    )
    nodes: list[str] = Field(description="All of them, if many nodes share this incident.")
    shared_labels: list[str] = Field(description="Their common topology labels, narrowest first.")
    jobs_touched: list[str] = Field(description="By the nodes' faults, as `namespace/name`.")
    acknowledged_by: str | None
    would_replace: int = Field(description="Pods, if the server did not only watch.")
    began: datetime
    opened: datetime
    decided: datetime | None
    resumed: datetime | None
    closed: datetime | None
    seconds: Phases = Field(description="So far.")
    redone_steps: int | None = Field(
        description="Trained again after the recovery. Null unless the job reports its steps, and "
        "the cost then leaves them out."
    )
    device_count: int
    accelerator_hours_lost: float


class Evidence(BaseModel):
    at: datetime
    text: str
    node: str | None
    pod: str | None
    fault: Fault | None
    disruption: bool = Field(description="The pod was drained, preempted or deleted.")
    planned: bool = Field(description="An operator's order or a repair asked for that.")


class PassedOver(BaseModel):
    option: str
    reason: str


class Diagnosis(BaseModel):
    """What the end of a failed pod's log says."""

    pod: str
    node: str
    cause: str
    blames: str
    summary: str
    lines: list[str]
    remedies: list[str]
    node_faults: list[Fault]


class IncidentDetail(Incident):
    evidence: list[Evidence]
    passed_over: list[PassedOver]
    diagnoses: list[Diagnosis]
    notes: list[str] = Field(description="What was saved, and where the state came from.")
    timeline: list[Entry] = Field(description="Oldest first.")
    timeline_complete: bool = Field(
        description="If not, its middle is left out; `/api/v1/journal` has it all."
    )


class ServerState(BaseModel):
    status: Literal["ok", "loading", "standby", "database-lost"]
    reason: str = Field(description="Empty when all is well.")
    version: str
    reschedule: Rescheduling = Field(description="As in effect. With `off` it only watches.")
    has_platform: bool = Field(default=True, description="Without one, it can act on no node.")
    platform_lost: bool = Field(
        default=False, description="It has lost touch with the platform, and acts on nothing."
    )
