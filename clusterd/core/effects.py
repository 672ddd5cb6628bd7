"""Everything that the core asks for. The engine lets an effect out only after its commit."""

from enum import StrEnum

from clusterd.core.gang.model import Orders
from clusterd.core.incidents import Entry, Incident
from clusterd.core.nodes import NodeView
from clusterd.core.policy import Strategy
from clusterd.core.signals import RankFaults, Signal, StressResult
from clusterd.core.values import Value
from clusterd.core.views import JobFaults, JobView


class Effect(Value, frozen=True, tag=True):
    pass


class NodeChanged(Effect, frozen=True):
    """Issued for every node at the first `Synced`, and after that on change."""

    node: NodeView


class NodeForgotten(Effect, frozen=True):
    name: str


class JobChanged(Effect, frozen=True):
    """Issued for every job at start, and after that on change."""

    job: JobView


class JobFaultsChanged(Effect, frozen=True):
    """It comes before the `NodeChanged` of the same fault."""

    faults: JobFaults


class JobForgotten(Effect, frozen=True):
    job: str


class CaughtUp(Effect, frozen=True):
    """Every node and job has been published once since the start."""


class PauseChanged(Effect, frozen=True):
    """Issued at a start in a pause, and after that on change."""

    paused: bool


class IncidentChanged(Effect, frozen=True):
    incident: Incident


class Journaled(Effect, frozen=True):
    entry: Entry


class Send(Effect, frozen=True):
    job: str
    signal: Signal


class Ordered(Effect, frozen=True):
    """For a job's launchers. Issued at start, and after that on change."""

    job: str
    orders: Orders


class ReadingAsked(Effect, frozen=True):
    """The node's agent is to read its devices now, and to answer with a report."""

    node: str
    serial: int


class NicOrder(Effect, frozen=True):
    """Never repeated: the client runs each one that it gets."""

    job: str
    links: tuple[tuple[int, bool], ...]  # (rank, use its backup link)


class StressOrder(Effect, frozen=True):
    """Never repeated, like `NicOrder`."""

    job: str
    operations: tuple[tuple[int, tuple[int, ...]], ...]  # by rank


class JobRef(Value, frozen=True):
    id: str
    namespace: str
    name: str
    group: str = ""


class PodRef(Value, frozen=True):
    uid: str
    namespace: str
    name: str


class Write(Effect, frozen=True):
    """Something that should become true on the platform.

    It is stored until the platform answers with `Written`, so it must be safe to do twice.
    A later write with the same key replaces it. Tags and keys are stored, so they never change.
    """

    job: JobRef

    @property
    def key(self) -> str:
        return f"{self.__struct_config__.tag}/{self.job.id}"


class RestartFile(Write, frozen=True, tag="RestartFile"):
    """The file that per-pod training agents poll."""

    ranks: tuple[int, ...] = ()
    flushing: bool = False
    in_place: bool = False
    restarts: int = 0  # ordered so far in this job's life; the file's counter rises with it
    after_rescheduling: bool = False  # the restart is for pods that were replaced one by one
    save_and_exit: bool = False


class RecoverySwitch(Write, frozen=True, tag="RecoverySwitch"):
    paused: bool  # lets the scheduler widen to the whole job


class RecoveryResult(Write, frozen=True, tag="RecoveryResult"):
    strategy: Strategy  # retry, recover, dump or exit
    succeeded: bool


class ConfirmFaults(Write, frozen=True, tag="ConfirmFaults"):
    """Puts the fault set before the platform that drives the job."""

    ranks: RankFaults


class SuperPodRelease(Value, frozen=True):
    super_pod: int
    memory_ids: tuple[str, ...]
    healthy_nodes: tuple[str, ...]


class ReleaseMemory(Write, frozen=True, tag="ReleaseMemory"):
    """Has healthy nodes let go of what they share with faulty ones. No `super_pods` undoes it."""

    super_pods: tuple[SuperPodRelease, ...] = ()
    faulty_nodes: tuple[str, ...] = ()
    at: float = 0


class Blame(StrEnum):
    SOFTWARE = "software"
    RETRYABLE = "retry-fault"
    SEPARATE = "Separate"
    SUB_HEALTH = "SubHealth"


class SwitchStep(StrEnum):
    """What a hot switch wants of a pod."""

    CREATE_BACKUP = "create-backup"
    EVICT = "evict"
    ADOPT = "adopt"  # the stand-in becomes an ordinary pod
    KEEP = "keep"  # the switch is off, and the ailing pod loses its marks
    DISCARD = "discard"  # the switch is off, and the stand-in goes


class PodWrite(Write, frozen=True, tag="PodWrite"):
    pod: PodRef

    @property
    def key(self) -> str:
        return f"{self.__struct_config__.tag}/{self.pod.uid}"


class BlamePod(PodWrite, frozen=True, tag="BlamePod"):
    blame: Blame


class SwitchPod(PodWrite, frozen=True, tag="SwitchPod"):
    step: SwitchStep


class Grounds(StrEnum):
    """What is wrong with a pod that is deleted."""

    NODE = "node"
    DEVICE = "device"
    OWN_FAILURE = "own-failure"
    SUB_HEALTH = "sub-health"


class DeletePod(PodWrite, frozen=True, tag="DeletePod"):
    """The job's controller then makes its successor."""

    force: bool
    reason: str
    grounds: Grounds | None = None  # None if it only goes with the others


class CondemnNode(Write, frozen=True, tag="CondemnNode"):
    """A stress test has found a hardware fault."""

    node: str

    @property
    def key(self) -> str:
        return f"{self.__struct_config__.tag}/{self.node}"


class EndJob(Write, frozen=True, tag="EndJob"):
    """Only for a platform without a job controller: its remaining pods are to be stopped."""

    succeeded: bool
    reason: str


class Maintenance(StrEnum):
    NIC_SWITCH = "nic-switch"
    STRESS_TEST = "stress-test"


class Verdict(StrEnum):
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
    """The last request of this kind, for its operator. Issued again at start."""

    job: str
    kind: Maintenance
    verdict: Verdict | None = None  # None while it runs
    results: tuple[DeviceResult, ...] = ()
