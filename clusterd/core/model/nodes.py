"""What the core knows, stores and publishes of a node."""

from enum import StrEnum

from msgspec import field

from clusterd.core.model.faults import (
    FLAPPING,
    OPERATOR,
    Device,
    Fault,
    Finding,
    Health,
    PublicFault,
    Report,
    Suppression,
)
from clusterd.core.model.repairs import Repair, RepairRequest, RepairStatus
from clusterd.core.model.slowdowns import Sighting
from clusterd.core.model.spares import Offer, Placeholder, Spare
from clusterd.core.model.values import Instant, State, Value


class NodeFacts(Value, frozen=True):
    """What the platform says of a node."""

    ready: bool = True
    address: str = ""
    serial: str = ""
    virtual: bool = False
    shared_memory_ids: tuple[str, ...] = ()  # of its devices, if peers in a super pod map them
    machine: str = ""  # tells it from another machine that takes its name later
    boot: str = ""  # the kernel's boot ID
    offers_devices: bool = False  # it can give accelerators to pods, so their driver has loaded
    cordoned: bool = False  # by someone else, for planned work
    plugin_resets: bool = False  # its device plugin may reset an idle, faulty device unasked
    plugin_gave_up: tuple[str, ...] = ()  # the devices that it has left to others
    topology: tuple[str, ...] = ()  # labels that say where it is: `key=value`, narrowest first
    placeholder: Placeholder | None = None  # it holds the node as a spare


SILENCE = "its agent is silent"


class AgentState(StrEnum):
    ABSENT = "absent"  # none has ever reported
    REPORTING = "reporting"
    AWAITED = "awaited"  # it reported before the server restarted, and not since
    SILENT = "silent"


class DeviceIsolation(Value, frozen=True):
    """A device kept out of use for failing again and again."""

    device: str
    code: str
    since: Instant


class StoredPublicFault(Value, frozen=True):
    fault: PublicFault
    stored: Instant
    ends: Instant | None = None
    withdrawn_early: bool = False  # the withdrawal came first, so it only cancels a late assertion


class OperatorOrder(Value, frozen=True):
    """Who gave an order, why, and for how long. It outranks the rules until it expires."""

    who: str
    why: str
    since: Instant
    until: Instant | None = None


class OperatorHold(Value, frozen=True):
    """An operator's order to keep new pods off a device, or off the whole node."""

    order: OperatorOrder = field(name="word")
    device: str | None = None
    evicts: bool = False  # the pods that are there go too


class FaultOverride(Value, frozen=True):
    """An operator's order to ignore the faults that were open when it was given."""

    order: OperatorOrder = field(name="word")
    faults: frozenset[str]  # their keys; each drops out when it clears
    began: dict[str, float] = {}  # the `since` of the agent's, which a new occurrence changes


class NodePhase(StrEnum):
    """What the server is doing about a node. `nodes/phases.py` has the transitions."""

    IN_SERVICE = "in-service"
    ISOLATED = "isolated"  # it is broken, and gets no new pods
    PROBATION = "probation"  # it has healed, and must stay well until the deadline
    DRAINING = "draining"
    REPAIRING = "repairing"  # it is being reset, rebooted or power-cycled
    VERIFYING = "verifying"
    NEEDS_OPERATOR = "needs-operator"  # it keeps relapsing, or its repair has failed

    @property
    def is_in_repair(self) -> bool:
        return self in (NodePhase.DRAINING, NodePhase.REPAIRING, NodePhase.VERIFYING)


class Lifecycle(Value, frozen=True):
    """A node's phase, and why it is in it. Operators' holds are separate."""

    phase: NodePhase = NodePhase.IN_SERVICE
    reason: str = ""  # why it left service
    deadline: Instant | None = None  # None if the phase does not end by itself
    since: Instant = 0  # when it left service
    lasting: bool = True  # False if a process restart mends its fault, which earns no probation
    relapses: int = 0
    planned: bool = False  # it left service for an operator's repair, and counts against no cap
    stays_because: str = ""  # why its repair was given up

    @property
    def in_service(self) -> bool:
        return self.phase is NodePhase.IN_SERVICE


class DelayedFinding(Value, frozen=True):
    """A suppressed fault, to be shown briefly at `due` even if it has cleared by then."""

    finding: Finding
    due: Instant


class Absence(Value, frozen=True):
    since: Instant
    machine: str = ""


class Inventory(Value, frozen=True):
    """A node's devices and ports. Each table maps `<part>|<identity>` to its faults' unit."""

    boot: str
    booted: Instant  # when the server heard of this boot
    present: dict[str, str] = {}
    missing: dict[str, str] = {}  # they worked in an earlier boot, and have not in this one
    listed: Instant | None = None  # when this boot's first device appeared
    was_faulty: bool = False  # the node, when it rebooted
    reported: bool = False  # the agent has spoken in this boot


class PlannedWork(Value, frozen=True):
    """It begins with a cordon, and ends when the node is uncordoned and back."""

    uncordoned: Instant | None = None


class Acknowledgement(Value, frozen=True):
    who: str
    need: str  # another need asks anew


class NodeRecord(State):
    """Node state that cannot be observed again. It is committed before any effect."""

    public: dict[str, StoredPublicFault] = {}
    strikes: dict[str, dict[str, tuple[Instant, ...]]] = {}  # device, code, when
    isolations: tuple[DeviceIsolation, ...] = ()
    holds: tuple[OperatorHold, ...] = ()
    overrides: tuple[FaultOverride, ...] = field(default=(), name="pardons")
    lifecycle: Lifecycle = Lifecycle()
    returned: tuple[Instant, int] | None = None  # when it came back to service, and its relapses
    incident: int | None = None  # the open one, which it may share with other nodes
    faulty_devices: dict[str, Device] = {}  # by address, as last seen, for its ticket
    delayed: dict[str, DelayedFinding] = field(default={}, name="echoes")
    memory_faults: dict[str, Finding] = {}  # the last one of each device
    losses: dict[str, tuple[Instant, str]] = {}  # pods and clients lost since a heartbeat
    absence: Absence | None = None
    inventory: Inventory | None = None
    blamed: dict[str, Fault] = {}  # by device: an ambiguous fault that kept to that device
    planned_work: PlannedWork | None = None
    repair: Repair | None = None  # the one under way
    repair_request: RepairRequest | None = None
    repairs: tuple[Repair, ...] = ()  # the latest that have ended, oldest first
    offer: Offer | None = None  # of the node, as a spare
    slow: dict[str, tuple[Fault, ...]] = {}  # by the uid of the pod that showed it
    slow_before: Sighting | None = None
    acknowledged: Acknowledgement | None = None


class NodeView(Value, frozen=True):
    """A node as of one moment: what adapters publish and the status view shows."""

    name: str
    health: Health
    reason: str = ""
    facts: NodeFacts | None = None  # None if the platform does not know the node
    agent: AgentState = AgentState.ABSENT
    reports: dict[str, Report] = {}
    findings: tuple[Finding, ...] = ()
    in_use: frozenset[str] = frozenset()  # devices held by unfinished pods
    public: tuple[PublicFault, ...] = ()
    isolations: tuple[DeviceIsolation, ...] = ()
    holds: tuple[OperatorHold, ...] = ()
    overrides: tuple[FaultOverride, ...] = field(default=(), name="pardons")
    lifecycle: Lifecycle = Lifecycle()
    refusal: str = ""  # why a limit keeps a broken node from being isolated
    closed: str = ""  # why the platform must keep new pods off the whole node (a taint)
    planned_work: bool = False
    unenforced: str = ""  # why it only would be isolated, and new pods still get all of it
    has_joined: bool = False  # it has been ready
    repair: Repair | None = None
    repairs: tuple[Repair, ...] = ()
    repair_status: RepairStatus | None = None
    repair_request: RepairRequest | None = None
    incident: int | None = None
    spare: Spare | None = None
    acknowledged: Acknowledgement | None = None

    @property
    def devices(self) -> list[Device]:
        merged = {d.id: d for report in self.reports.values() for d in report.devices}
        return list(merged.values())

    @property
    def serial(self) -> str:
        reported = (report.serial for report in self.reports.values() if report.serial)
        return next(reported, self.facts.serial if self.facts else "")

    @property
    def faults(self) -> list[Finding]:
        """What people are shown as faults. Planned work and a failed repair are none."""
        planned, given_up = self.lifecycle.planned, self.lifecycle.stays_because
        return [
            f
            for f in self.findings
            if f.source != OPERATOR
            and not (planned and f.excused)
            and not (given_up and f.fault.unit == FLAPPING)
        ]

    @property
    def need(self) -> str:
        """Why nothing will change until someone acts. Planned work means that one has."""
        held = {hold.device for hold in self.holds}
        if None in held or self.planned_work:
            return ""
        if self.refusal:
            return f"it is broken but not isolated, because {self.refusal}"
        remains = f"it {'would stay' if self.unenforced else 'stays'} out until it is released"
        if self.lifecycle.phase is NodePhase.NEEDS_OPERATOR:
            if why := self.lifecycle.stays_because:
                return f"its repair was given up, so {remains}: {why}"
            return f"it keeps failing, so {remains}: {self.lifecycle.reason}"
        if self.repair_status and self.repair_status.needs_person:
            return self.repair_status.text
        for isolation in self.isolations:
            if isolation.device not in held:
                return f"device {isolation.device} keeps failing, so {remains}"
        return ""

    @property
    def acknowledged_by(self) -> str:
        seen = self.acknowledged
        return seen.who if seen and seen.need == self.need else ""

    @property
    def visible(self) -> list[Finding]:
        """The findings that a scheduler may know of."""
        return [finding for finding in self.findings if finding.suppression is None]

    @property
    def takes_pods(self) -> bool:
        broken = any(f.fault.device is None and f.fault.level.withholds for f in self.visible)
        return not (broken or self.closed)

    @property
    def withheld_devices(self) -> set[str]:
        """Devices that no new pod should get."""
        return {
            finding.fault.device
            for finding in self.findings
            if finding.fault.device is not None
            and finding.fault.level.withholds
            and finding.suppression is not Suppression.OVERRIDE
        }
