"""What the core sees of the launchers' protocol."""

from clusterd.core.context import Context
from clusterd.core.driver import NO_DRIVER, Driver, DriverStatus
from clusterd.core.model.events import Request
from clusterd.core.model.pods import JobSpec, Pod
from clusterd.core.model.state import Job

from . import allocation, choice, membership, orders, preemption, protocol, reconcile
from .index import connections
from .state import NAME, GroupPhase, WorkerGroup


class LauncherDriver(Driver):
    name = NAME
    state_type = WorkerGroup
    handlers = {
        protocol.LauncherJoined: membership.join,
        protocol.LauncherStated: membership.stated,
        protocol.LauncherLeft: membership.left,
    }

    def status(self, job: Job) -> DriverStatus:
        group: WorkerGroup = job.record.drivers[NAME]
        if allocation.is_past(job, group):
            return NO_DRIVER
        recovering = group.is_recovering and job.record.ending is None
        # Until then a pod may hold the only copy of the model's state.
        unsaved = group.phase in (GroupPhase.STOPPING, GroupPhase.SAVING)
        # In an allocation a new pod costs the whole job, so all else is tried first.
        may_mend = group.allocation and group.phase is not GroupPhase.AWAITING_PODS
        keeps_pods = group.standalone or unsaved or bool(may_mend and not job.roster.crashed)
        stranded = group.stop.stranded if group.stop and not job.record.attempt else ()
        return DriverStatus(
            phase=group.phase if recovering else "",
            recovering=recovering,
            needs_predecessors=group.stop is not None,
            last_words=group.preemption,
            supervises=True,
            holds_copies=group.copy_every > 0,
            keeps_pods=keeps_pods or job.record.ending is not None,
            lost_pods=tuple(filter(None, map(job.roster.original, stranded))),
            reports_pods=group.standalone,
        )

    def reconcile(self, cx: Context, job: Job) -> None:
        group: WorkerGroup = job.record.drivers[NAME]
        if allocation.is_past(job, group):
            return
        reconcile.reconcile(cx, job, group)
        if index := connections(job).index:
            group.copy_every = next(iter(index.copying.values()), group.copy_every)
            group.shows_progress |= bool(index.current.training or index.current.begun_steps)
            choice.refill_if_further(job, group, index)
            preemption.note_outcome(cx, job, group, index)

    def cancel(self, cx: Context, job: Job, reason: str) -> None:
        if stop := job.record.drivers[NAME].stop:
            stop.waiting_since = None

    def is_routine(self, cx: Context, request: Request) -> bool:
        return isinstance(request, protocol.LauncherJoined) and membership.is_routine(cx, request)

    def after_reconcile(self, cx: Context, job: Job) -> None:
        group: WorkerGroup = job.record.drivers[NAME]
        orders.give(cx, job, group)
        if group.standalone:
            membership.forget_if_over(cx, job, group)
        elif group.allocation:
            allocation.end_if_over(cx, job, group)

    def revise_spec(self, job: Job, spec: JobSpec) -> JobSpec:
        return allocation.revised_spec(job.record.drivers[NAME], spec)

    def revise_pod(self, job: Job, pod: Pod) -> Pod:
        return allocation.revised_pod(job, job.record.drivers[NAME], pod)


DRIVER = LauncherDriver()
