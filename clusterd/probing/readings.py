"""What a probe returns."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from clusterd.core.model.faults import Device, Level, Part
from clusterd.core.model.values import Value

QUERIED = "queried"  # the unit of a saved output that does not name its chip


class Family(StrEnum):
    """A table of codes. Any vendor may add codes to `AGENT`."""

    DEVICE = "device"  # Ascend chips
    SWITCH = "switch"
    NODE = "node"  # Huawei's BMC
    PUBLIC = "public"
    XID = "xid"
    AGENT = "agent"  # our names for what the node agent sees without a vendor's code


class ProbeError(Exception):
    """The probe could not read its source. That raises no fault and clears none."""


class AbsentError(Exception):
    """This machine has nothing for the probe to read."""


class RawFault(Value, frozen=True):
    """A fault as a probe reports it, before the site's rules give it a level."""

    code: str
    part: Part
    unit: str = ""  # a chip's id, a GPU's PCI address, or a host component's name
    component: str = ""
    message: str = ""
    place: str = ""  # such as a DIMM; places are tracked apart, but reported as one fault
    family: Family = Family.AGENT
    listed_as: str = ""  # the agent's code that gives the level, if `code` alone does not
    if_unlisted: Level | None = None  # None drops a code that no table lists
    level: Level | None = None  # overrides the tables
    age: float = 0  # how long ago it began, if the source says
    count: int = 0  # occurrences; 0 when repeats are one and the same fault
    counts: bool = True  # towards a frequency rule
    shown_only: bool = False  # held as long as its level says, but as `NotHandleFault`
    replaces: bool = False  # the latest such event holds, rather than the worst
    instance: str = ""  # where on the device it arose. It is reported only if the level is mild
    ambiguous: bool = False  # the program may be the cause, or the device

    @property
    def key(self) -> str:
        return f"{self.part}|{self.component}|{self.unit}|{self.code}|{self.place}{self.instance}"


def host_fault(component: str, code: str, message: str, unit: str = "", **more: Any) -> RawFault:
    return RawFault(code, Part.HOST, unit, component, message, **more)


class Ended(Value, frozen=True):
    """The source reports that an earlier event is over."""

    fault: RawFault


class WasReset(Value, frozen=True):
    """A device was reset, which ends the events logged for it."""

    unit: str


ProbeEvent = RawFault | Ended | WasReset


class ProbedDevice(Value, frozen=True):
    device: Device
    unit: str  # what raw faults call it; unlike a GPU's index, it does not shift
    # Its names beside its id, address and UUID, such as a MIG instance's UUID or a DRA name.
    # Each maps to the instance that it means, or to nothing for the whole device.
    names: dict[str, str] = {}
    alias: str = ""  # what the kubelet may call it


class Allocation(Value, frozen=True):
    namespace: str
    pod: str
    resource: str
    names: tuple[str, ...]  # as the device plugin gave them


class Reading(Struct):
    conditions: list[RawFault] = []  # present now; any that is left out has ended
    events: list[ProbeEvent] = []  # new since the last reading, oldest first
    devices: list[ProbedDevice] | None = None  # None if this reading does not list them
    if_missing: RawFault | None = None  # raised for each known device that `devices` lacks
    allocations: list[Allocation] | None = None
    ports: list[tuple[Part, str]] | None = None  # the units of those that have worked in this boot
    errors: list[str] = []
    unread: set[str] = set()  # units whose conditions stay as they were
    partial: bool = False  # more is waiting to be read

    def mark_unread(self, unit: str, error: str) -> None:
        self.unread.add(unit)
        self.errors.append(error)


def tidy(text: str, limit: int = 300) -> str:
    """Makes text one short, printable line."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * limit]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
