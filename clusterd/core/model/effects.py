"""The core's output. The engine releases an effect only after the step has been committed."""

from enum import StrEnum
from typing import ClassVar

from clusterd.core.model.faults import ReleasedFault
from clusterd.core.model.incidents import Entry, Incident
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.repairs import RepairOrder
from clusterd.core.model.slowdowns import HeatMap
from clusterd.core.model.values import Value
from clusterd.core.model.views import JobFaults, JobView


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
    """Issued before the `NodeChanged` for the same fault."""

    faults: JobFaults


class JobTimed(Effect, frozen=True):
    job: str
    heat: HeatMap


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


class ReadingAsked(Effect, frozen=True):
    """Asks the node's agent to read its devices now, and to answer with a report."""

    node: str
    serial: int


class FaultsReleased(Effect, frozen=True):
    """Passes releases on to the node's agent. It may be repeated."""

    node: str
    faults: tuple[ReleasedFault, ...]


class RepairOrdered(Effect, frozen=True):
    """Issued once. It is repeated for an agent, and at a start for a drain or a `RebootNode`.

    The order stays in the node's view while it stands. A view may come before its commit, so it
    can call a step off, but must start none.
    """

    node: str
    order: RepairOrder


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

    outlives_job: ClassVar[bool] = False  # else it is dropped when the job is deleted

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


class Blame(StrEnum):
    SOFTWARE = "software"
    RETRYABLE = "retry-fault"
    SEPARATE = "Separate"
    SUB_HEALTH = "SubHealth"


class PodWrite(Write, frozen=True, tag="PodWrite"):
    pod: PodRef

    @property
    def key(self) -> str:
        return f"{self.__struct_config__.tag}/{self.pod.uid}"


class BlamePod(PodWrite, frozen=True, tag="BlamePod"):
    blame: Blame


class Grounds(StrEnum):
    """What is wrong with a pod that is deleted."""

    NODE = "node"
    DEVICE = "device"
    OWN_FAILURE = "own-failure"
    SUB_HEALTH = "sub-health"


class DeletePod(PodWrite, frozen=True, tag="DeletePod"):
    """Deletes a pod. The job's controller then makes its successor."""

    force: bool
    reason: str
    grounds: Grounds | None = None  # None if it only goes with the others
    uncounted: bool = False  # the controller is not to count it as a failure, or to back off
    within_budget: bool = False  # it is refused if the job's disruption budget has no room


class EndJob(Write, frozen=True, tag="EndJob"):
    """Stops a job's remaining pods, on a platform that has no job controller."""

    succeeded: bool
    reason: str
