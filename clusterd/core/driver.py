"""The seam between the core and a training-side protocol.

A driver talks to a job's processes, and recovers them without new pods where it can. It is as pure
as the core. The implementations are in `clusterd.drivers`, and the core imports none of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import astuple

from clusterd.core.context import Context
from clusterd.core.model.events import Event, Reply, Request
from clusterd.core.model.pods import JobSpec, Pod
from clusterd.core.model.records import DriverState
from clusterd.core.model.state import Job
from clusterd.core.model.values import Value
from clusterd.core.model.views import ClientView

Handler = Callable[[Context, Any], Reply | None]


class DriverStatus(Value, frozen=True):
    """All that the core needs to know of a job's driver. The defaults describe a job with none."""

    # For the job's view:
    phase: str = ""
    caveat: str = ""  # why a job that seems to run may not
    last_words: str = ""  # why it stopped, if it is deleted now
    client: ClientView | None = None  # a library in the job's leader, which reports faults

    # For its incident:
    recovering: bool = False  # the incident stays open
    needs_predecessors: bool = False  # the roster keeps the pods that have been replaced
    sub_healthy_pods: tuple[Pod, ...] = ()  # it is to move the job off these

    # For its rescheduling:
    supervises: bool = False  # it starts and ends the job's processes, so no pod is special
    holds_copies: bool = False  # a restart takes the state from the memory of the pods that stay
    in_flow: bool = False  # the client counts on its faulty pods being replaced at once
    keeps_pods: bool = False  # no pod may be deleted now
    lost_pods: tuple[Pod, ...] = ()  # they run no process any more, and it cannot start one
    switching: bool = False  # training has stopped for a hot switch
    scaled_in: bool = False  # training goes on without the faulty pods
    gave_up: bool = False  # the job has been told to exit

    nodes_under_test: frozenset[str] = frozenset()
    reports_pods: bool = False  # in place of a platform

    @property
    def attached(self) -> bool:
        return self.client is not None or self.supervises


NO_DRIVER = DriverStatus()


class Driver(ABC):
    """A handler attaches its driver to a job by storing a state in `job.record.drivers[name]`."""

    name: str  # a key in stored records, so it never changes
    state_type: type[DriverState]
    handlers: Mapping[type[Event], Handler]  # a core event reaches the core's handler first

    @abstractmethod
    def status(self, job: Job) -> DriverStatus:
        """Describes the job, and changes nothing."""

    @abstractmethod
    def reconcile(self, cx: Context, job: Job) -> None:
        """Moves a job that has not ended one step on. A repeat at the same time does nothing."""

    @abstractmethod
    def cancel(self, cx: Context, job: Job, reason: str) -> None:
        """Calls off the recovery, if there is one, since the job has ended or is suspended."""

    # The rest are optional.

    def is_routine(self, cx: Context, request: Request) -> bool:
        """Returns whether the request may share a pass with others. It then cannot be undone."""
        return False

    def after_reconcile(self, cx: Context, job: Job) -> None:
        """Runs after each pass that succeeded, even on a job that has ended."""

    def revise_spec(self, job: Job, spec: JobSpec) -> JobSpec:
        """Adds what only the job's processes tell to what the platform has said."""
        return spec

    def revise_pod(self, job: Job, pod: Pod) -> Pod:
        """Like `revise_spec`."""
        return pod

    def restore(self, cx: Context, job: Job) -> None:
        """Runs once for each stored job when the server starts."""

    def forget(self, cx: Context, job: Job) -> None:
        """Runs when the job is deleted."""

    def fail_safe(self, cx: Context, job: Job) -> None:
        """Runs in place of `reconcile` while passes on the job keep raising."""


def drivers_of(cx: Context, job: Job) -> list[Driver]:
    return [cx.drivers[name] for name in job.record.drivers]


def driver_status(cx: Context, job: Job) -> DriverStatus:
    """If a job speaks two protocols, whatever either driver says holds."""
    status = NO_DRIVER
    for driver in drivers_of(cx, job):
        own = driver.status(job)
        pairs = () if status is NO_DRIVER else zip(astuple(status), astuple(own), strict=True)
        status = DriverStatus(*(one or other for one, other in pairs)) if pairs else own
    return status
