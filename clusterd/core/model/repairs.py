"""A node's repair: its steps, the orders for them, and what came of each."""

from enum import StrEnum

from clusterd.core.model.values import Instant, Value


class Step(StrEnum):
    DRAIN = "drain"
    RESET = "reset"  # of some devices
    REBOOT = "reboot"
    POWER_CYCLE = "power-cycle"
    CHECK = "check"  # a fresh reading of every probe, and the site's own test


LADDER = (Step.RESET, Step.REBOOT, Step.POWER_CYCLE)


class Executor(StrEnum):
    """What carries a step out."""

    AGENT = "agent"
    PLATFORM = "platform"
    DEVICE_PLUGIN = "device-plugin"  # it resets idle devices unasked, so we only wait
    COMMAND = "command"
    REDFISH = "redfish"
    REBOOT_NODE = "RebootNode"


class RepairOrder(Value, frozen=True):
    id: str  # no other order for the node has it. It is a valid part of an object's name
    step: Step
    executor: Executor
    boot: str  # the boot ID that it is meant for, and that a reboot is to end
    devices: tuple[str, ...] = ()  # the ids of those to reset, in its drain too


class StepTaken(Value, frozen=True):
    step: Step
    began: Instant
    ended: Instant | None = None  # with its verification
    error: str = ""  # why it did not mend the node


class RepairRequest(Value, frozen=True):
    """An operator's order for a repair, which waits for its turn."""

    who: str
    why: str
    step: Step | None = None  # None takes the step that the node's faults need, or a reboot
    evicts: bool = False  # jobs that consent are moved; else it waits for them to end


class Slot(StrEnum):
    """Each has a cap of its own, so that a node which waits days for a job holds up no other."""

    FAULT = "fault"
    ORDERED = "ordered"
    WAITING = "waiting"


class RepairOutcome(StrEnum):
    OPEN = "open"
    VERIFIED = "verified"
    FAILED = "failed"
    CALLED_OFF = "called-off"


class Repair(Value, frozen=True):
    began: Instant
    reason: str
    step: Step  # the rung that it is on, or `CHECK` if it only verifies
    devices: tuple[str, ...] = ()
    request: RepairRequest | None = None
    awaits_jobs: bool = False  # the node is closed, and takes its turn once its jobs have ended
    steps: tuple[StepTaken, ...] = ()
    order: RepairOrder | None = None  # the one that is out
    orders: int = 0
    answer: str | None = None  # to that order: empty for success, or the error
    progress: str = ""  # what its executor says that it waits for
    outcome: RepairOutcome = RepairOutcome.OPEN
    ended: Instant | None = None

    @property
    def slot(self) -> Slot:
        return Slot.WAITING if self.awaits_jobs else Slot.ORDERED if self.request else Slot.FAULT


class RepairStatus(Value, frozen=True):
    """What a node's repair waits for, or why there is none."""

    text: str
    needs_person: bool = False  # nothing will mend it otherwise
    is_coming: bool = False  # it only waits for its turn, or for a job that may run on
