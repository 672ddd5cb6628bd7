"""The events, effects and writes that only this driver uses."""

from enum import StrEnum

from clusterd.core.model.effects import Effect, PodWrite, Write
from clusterd.core.model.events import Event, JobRequest
from clusterd.core.model.faults import RankFaults
from clusterd.core.model.policy import Strategy
from clusterd.core.model.values import Value

from .signals import Result, Signal, StressResult


class Send(Effect, frozen=True):
    job: str
    signal: Signal


class NicOrder(Effect, frozen=True):
    """Switches links. It is never repeated, since the client runs each one that it gets."""

    job: str
    links: tuple[tuple[int, bool], ...]  # (rank, use its backup link)


class StressOrder(Effect, frozen=True):
    """Starts a stress test. It is never repeated either."""

    job: str
    operations: tuple[tuple[int, tuple[int, ...]], ...]  # by rank


class RecoverySwitch(Write, frozen=True, tag="RecoverySwitch"):
    paused: bool  # lets the scheduler widen to the whole job


class RecoveryResult(Write, frozen=True, tag="RecoveryResult"):
    strategy: Strategy  # retry, recover, dump or exit
    succeeded: bool


class ConfirmFaults(Write, frozen=True, tag="ConfirmFaults"):
    """Sends the fault set to the outside system that drives the job."""

    ranks: RankFaults


class SuperPodRelease(Value, frozen=True):
    super_pod: int
    memory_ids: tuple[str, ...]
    healthy_nodes: tuple[str, ...]


class ReleaseMemory(Write, frozen=True, tag="ReleaseMemory"):
    """Makes healthy nodes unmap the memory of faulty ones. Empty `super_pods` undoes it."""

    outlives_job = True

    super_pods: tuple[SuperPodRelease, ...] = ()
    faulty_nodes: tuple[str, ...] = ()
    at: float = 0


class SwitchStep(StrEnum):
    """What a hot switch wants of a pod."""

    CREATE_BACKUP = "create-backup"
    EVICT = "evict"
    ADOPT = "adopt"  # the backup becomes an ordinary pod
    KEEP = "keep"  # the switch is off, and the sub-healthy pod loses its marks
    DISCARD = "discard"  # the switch is off, and the backup goes


class SwitchPod(PodWrite, frozen=True, tag="SwitchPod"):
    step: SwitchStep


class MarkNodeFaulty(Write, frozen=True, tag="CondemnNode"):
    """Marks a node on which a stress test has found a hardware fault."""

    node: str

    @property
    def key(self) -> str:
        return f"{self.__struct_config__.tag}/{self.node}"


class MaintenanceKind(StrEnum):
    NIC_SWITCH = "nic-switch"
    STRESS_TEST = "stress-test"


class MaintenanceResult(StrEnum):
    DONE = "done"
    PAUSE_FAILED = "pause-failed"
    PAUSE_TIMED_OUT = "pause-timed-out"
    UNDELIVERABLE = "undeliverable"
    FAILED = "failed"
    RANK_FAILED = "rank-failed"
    TIMED_OUT = "timed-out"
    FAULT_FOUND = "fault-found"
    RANKS_TIMED_OUT = "ranks-timed-out"
    RESUME_FAILED = "resume-failed"
    RESUME_TIMED_OUT = "resume-timed-out"
    INTERRUPTED = "interrupted"  # the job's leader went away


class DeviceResult(Value, frozen=True):
    node: str
    device: str
    result: StressResult


class MaintenanceReport(Effect, frozen=True):
    """The result of the last request of this kind, for its operator. Issued again at start."""

    job: str
    kind: MaintenanceKind
    verdict: MaintenanceResult | None = None  # None while it runs
    results: tuple[DeviceResult, ...] = ()


class Subscribed(Event, frozen=True):
    """A signal stream has opened, and replaces any earlier one."""

    job: str
    stream: int
    drops_repeats: bool  # the client ignores a signal that it has already seen


class Unsubscribed(Event, frozen=True):
    job: str
    stream: int


class OrderUndeliverable(Event, frozen=True):
    """No client listens for a `NicOrder` or `StressOrder`."""

    job: str


class Init(JobRequest, frozen=True):
    pass


class Register(JobRequest, frozen=True):
    free_texts = ("role",)
    role: str
    reads_restart_file: bool = True


class ClientReport(JobRequest, frozen=True):
    is_report = True


class FaultReport(ClientReport, frozen=True):
    ranks: RankFaults


class StopReport(ClientReport, frozen=True):
    result: Result


class StrategyReport(ClientReport, frozen=True):
    offers: frozenset[Strategy]


class StatusReport(ClientReport, frozen=True):
    result: Result
    strategy: Strategy | None = None  # the one that the client says it ran
    isolated: tuple[int, ...] = ()


class SwitchNics(JobRequest, frozen=True):
    is_order = True
    links: dict[str, tuple[tuple[str, bool], ...]]  # node to (device, use its backup link)


class NicReport(ClientReport, frozen=True):
    succeeded: bool


class StressTest(JobRequest, frozen=True):
    is_order = True
    operations: dict[str, tuple[int, ...]] = {}  # by node
    on_all_nodes: tuple[int, ...] = ()


class StressReport(ClientReport, frozen=True):
    free_texts = ("results",)
    results: tuple[StressResult, ...]
