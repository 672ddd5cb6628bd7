"""Faults, their levels, and what a level means for a job and for the scheduler."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum

from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.repairs import Step
from clusterd.core.model.values import Instant, Value

# Sources of faults. A public sender's source is `public/<sender>`.
AGENT = "agent"
SERVER = "server"
OPERATOR = "operator"
REPAIR = "repair"  # a drain, which only the jobs that are to move are told of
NODE_STATUS = "node-status"  # what other monitors tell the platform. It shows no node healthy

DEVICE_MISSING = "device-missing"  # a fault's code
FLAPPING = "flapping"  # the unit of the fault that keeps a node out for an operator


class Level(StrEnum):
    """What a fault calls for, mildest first. The `…_NODE` levels are for hosts and switches.

    The values are for the wire, the API and files. People are shown `meaning`.
    """

    NOT_HANDLE = "NotHandleFault"
    SUB_HEALTH = "SubHealthFault"
    RESTART_REQUEST = "RestartRequest"
    RESTART_BUSINESS = "RestartBusiness"
    FREE_RESTART = "FreeRestartNPU"
    RESTART = "RestartNPU"
    PRE_SEPARATE = "PreSeparateNPU"
    PRE_SEPARATE_NODE = "PreSeparateFault"
    SEPARATE = "SeparateNPU"
    SEPARATE_NODE = "SeparateFault"
    MANUALLY_SEPARATE = "ManuallySeparateNPU"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]

    @property
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def withholds(self) -> bool:
        """Whether new pods must be kept off the device or node."""
        return self not in (Level.NOT_HANDLE, Level.SUB_HEALTH)

    @property
    def waits_for_idle(self) -> bool:
        """Whether the device needs repair, but a job that holds it may run on."""
        return self in (Level.PRE_SEPARATE, Level.PRE_SEPARATE_NODE, Level.FREE_RESTART)

    @property
    def is_transient(self) -> bool:
        """Whether restarting the process is remedy enough."""
        return self in (Level.RESTART_REQUEST, Level.RESTART_BUSINESS)


_MEANINGS = {
    Level.NOT_HANDLE: "harmless",
    Level.SUB_HEALTH: "sub-healthy",
    Level.RESTART_REQUEST: "needs a retry",
    Level.RESTART_BUSINESS: "needs a process restart",
    Level.FREE_RESTART: "needs a reset once idle",
    Level.RESTART: "needs a reset",
    Level.PRE_SEPARATE: "needs repair once idle",
    Level.PRE_SEPARATE_NODE: "the node needs repair once idle",
    Level.SEPARATE: "needs repair",
    Level.SEPARATE_NODE: "the node needs repair",
    Level.MANUALLY_SEPARATE: "out of use until released",
}
_SEVERITY = {level: position for position, level in enumerate(Level)}


def worst(levels: Iterable[Level]) -> Level | None:
    return max(levels, key=_SEVERITY.__getitem__, default=None)


class Part(StrEnum):
    DEVICE = "device"
    NETWORK = "network"  # a device's own port
    SWITCH = "switch"
    HOST = "host"
    NODE = "node"  # not ready, gone, or lost


class Fault(Value, frozen=True):
    code: str
    level: Level
    part: Part = Part.DEVICE
    unit: str = ""  # the device's id; `<chip>/<port>` of a switch; a host component's id
    component: str = ""  # of a host: `Memory`, `Disk`, …
    since: float = 0.0  # by the reporter's clock, in Unix seconds
    message: str = ""
    instance: str = ""  # the part of the device, such as a MIG instance, that contains the error
    ambiguous: bool = False  # the program may be the cause, or the device

    @property
    def device(self) -> str | None:
        """The faulty device's id, or None if the fault concerns the whole node."""
        return self.unit if self.part in (Part.DEVICE, Part.NETWORK) else None

    @property
    def key(self) -> str:
        key = f"{self.part}|{self.component}|{self.unit}|{self.code}"
        return f"{key}|{self.instance}" if self.instance else key

    @property
    def override_key(self) -> str:
        """Includes the level, so that a fault which gets worse is no longer overridden."""
        return f"{self.key}|{self.level}"

    @property
    def kind(self) -> str:
        """What is the same for this fault on any node and device."""
        return f"{self.part}|{self.component}|{self.code or self.unit}"

    @property
    def subject(self) -> str:
        if self.part is Part.NETWORK:
            return f"the network port of device {self.unit}"
        return f"{self.component or self.part} {self.unit}".strip()


class Wording(Value, frozen=True):
    """What people call a fault."""

    subject: str  # `GPU 3`
    code: str  # `Xid 79`
    meaning: str = ""  # empty if unknown

    @staticmethod
    def plain(fault: Fault) -> "Wording":
        return Wording(fault.subject, f"fault {fault.code}" if fault.code else "a fault")


class Device(Value, frozen=True):
    id: str  # a physical chip id, or a GPU index, which may differ after a reboot
    model: str = ""
    bus: str = ""  # its PCI address, by which it is known from boot to boot
    resource: str = ""  # the resource that a pod requests to get it
    virtual: bool = False
    uuid: str = ""
    serial: str = ""


class Report(Value, frozen=True):
    """One source's open faults on one node. It replaces that source's last report."""

    faults: tuple[Fault, ...] = ()
    devices: tuple[Device, ...] = ()
    broken: frozenset[str] = frozenset()  # devices that the source itself lists as unusable
    probe_errors: tuple[tuple[str, str], ...] = ()  # (probe, why it could not look)
    holders: tuple[tuple[str, str, tuple[str, ...]], ...] = ()  # (namespace, pod, its devices)
    original: str = ""  # opaque; an adapter gets it back beside the findings made from it
    # As `holders`, for the pods that hold parts of devices. Each is `<device>/<instance>`.
    instances: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    boot: str = ""  # the node's boot ID, if the source keeps an inventory
    ports: tuple[tuple[Part, str], ...] = ()  # the units of those that have worked in this boot
    steps: frozenset[Step] = frozenset()  # of a repair, that the node's own file permits
    serial: str = ""  # the machine's


class ReleasedFault(Value, frozen=True):
    """Tells an agent that an operator has released one of its faults."""

    key: str
    since: float  # the fault's, which tells it from a later one
    age: float  # of the release. An occurrence after that is a new fault
    timed: bool = False  # the fault is to count again, so the agent keeps it


class Suppression(StrEnum):
    """The rule that keeps a fault from the scheduler for now."""

    FILTER = "filter"  # the job's own filter; its fault subscribers still see the fault
    AWAITING_CAUSE = "awaiting-cause"  # a bus error waits for a memory fault to explain it
    COMPANION = "companion"
    RETRY = "retry"
    IN_PLACE = "in-place"  # the job's recovery still sees the fault
    STRESS_TEST = "stress-test"
    OVERRIDE = "pardon"  # an operator has released the device or node
    LIMIT = "limit"  # a limit on harm; the job's recovery still sees the fault


class Finding(Value, frozen=True):
    """An open fault, with what the rules have made of it."""

    fault: Fault
    source: str
    received: Instant  # waits run from this, since the reporter's clock may be wrong
    stops_jobs: bool
    suppression: Suppression | None = field(default=None, name="veil")
    unusable: bool = False  # a scheduler should take the device or node for broken
    flapping: bool = False  # it keeps coming back, so it counts as open in between
    # It may be a blip, or part of planned work. It costs the node no isolation and no incident.
    excused: bool = False

    def suppressed(self, by: Suppression) -> "Finding":
        return replace(self, suppression=by)

    @property
    def known_to_job(self) -> bool:
        return self.suppression in (None, Suppression.IN_PLACE, Suppression.LIMIT)


class PublicFault(Value, frozen=True):
    """A fault that an outside system asserts and later withdraws."""

    sender: str
    id: str
    kind: str
    code: str
    level: Level
    devices: tuple[str, ...]
    since: float


class Health(StrEnum):
    HEALTHY = "healthy"
    UNKNOWN = "unknown"
    DEGRADED = "degraded"  # sub-healthy, or due for repair once idle
    FAULTY = "faulty"


class FaultType(IntEnum):
    MEMORY = 0
    OTHER = 1
    NETWORK = 2

    @property
    def retryable(self) -> bool:
        return self is not FaultType.OTHER


RankFaults = tuple[tuple[int, FaultType], ...]
