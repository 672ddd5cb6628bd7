"""What the core sees of the launchers' protocol."""

from clusterd.core.context import Context
from clusterd.core.driver import Driver, DriverStatus
from clusterd.core.model.events import Request
from clusterd.core.model.state import Job

from . import choice, membership, orders, preemption, protocol, reconcile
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
        recovering = group.is_recovering and job.record.ending is None
        # Until then a pod may hold the only copy of the model's state.
        unsaved = group.phase in (GroupPhase.STOPPING, GroupPhase.SAVING)
        return DriverStatus(
            phase=group.phase if recovering else "",
            recovering=recovering,
            needs_predecessors=group.stop is not None,
            last_words=group.preemption,
            supervises=True,
            holds_copies=group.copy_every > 0,
            keeps_pods=group.standalone or unsaved or job.record.ending is not None,
            reports_pods=group.standalone,
        )

    def reconcile(self, cx: Context, job: Job) -> None:
        group: WorkerGroup = job.record.drivers[NAME]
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


DRIVER = LauncherDriver()
