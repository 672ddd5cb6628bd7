"""What the core sees of MindCluster's recovery protocol."""

from clusterd.core.context import Context
from clusterd.core.driver import NO_DRIVER, Driver, DriverStatus
from clusterd.core.model import events
from clusterd.core.model.effects import RestartFile
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.model.views import ClientView
from clusterd.core.safety import limits

from . import (
    hot_switch,
    lost_reports,
    mailbox,
    maintenance,
    messages,
    reconcile,
    requests,
    steps,
    super_pod,
)
from .state import (
    NAME,
    ClientState,
    HotSwitch,
    MaintenanceFlow,
    Phase,
    Recovery,
    state_of,
    stream_of,
)


def _stalled(cx: Context, event: events.Stalled) -> None:
    for job in cx.world.jobs.values():
        if NAME in job.record.drivers and (flow := state_of(job).flow):
            flow.resumed = cx.now


def _written(cx: Context, event: events.Written) -> None:
    write, job = event.write, cx.world.jobs.get(event.write.job.id)
    is_needed = isinstance(write, RestartFile) and (write.ranks or write.flushing)
    if event.error and is_needed and job and NAME in job.record.drivers:
        flow, client = state_of(job).flow, state_of(job).client
        if client and client.reads_restart_file and isinstance(flow, Recovery):
            steps.abort(cx, job, flow, "the file that the job's agents obey cannot be written")


def _is_saving(job: Job) -> bool:
    """Returns whether a faulty pod that was not told to exit may hold the rank that saves."""
    flow = state_of(job).flow
    if not isinstance(flow, Recovery) or flow.phase is not Phase.REPAIRING or job.record.attempt:
        return False
    return flow.strategy is Strategy.DUMP and bool(
        state_of(job).faults.pods.keys() - flow.dismissed
    )


class MindClusterDriver(Driver):
    name = NAME
    state_type = ClientState
    handlers = {
        **dict.fromkeys(requests.KINDS, requests.answer),
        messages.Subscribed: requests.subscribed,
        messages.Unsubscribed: requests.unsubscribed,
        messages.OrderUndeliverable: maintenance.undeliverable,
        events.Stalled: _stalled,
        events.Written: _written,
    }

    def status(self, job: Job) -> DriverStatus:
        state = state_of(job)
        if (client := state.client) is None:
            return NO_DRIVER
        flow, phase = state.flow, state.flow.phase if state.flow else ""
        return DriverStatus(
            phase=phase,
            caveat=lost_reports.doubt(job),
            client=ClientView(client.role, client.registered, stream_of(job) is not None),
            recovering=bool(flow or state.faults.pods),
            needs_predecessors=flow is not None,
            sub_healthy_pods=tuple(hot_switch.sub_healthy_pods(job)),
            in_flow=flow is not None,
            keeps_pods=_is_saving(job),
            switching=isinstance(flow, HotSwitch),
            scaled_in=phase is Phase.SCALED_IN,
            gave_up=phase in (Phase.RESTARTING, Phase.RESCHEDULING),
            nodes_under_test=flow.nodes
            if isinstance(flow, MaintenanceFlow) and phase is Phase.WORKING
            else frozenset(),
        )

    def reconcile(self, cx: Context, job: Job) -> None:
        if state_of(job).client:
            reconcile.reconcile(cx, job)

    def cancel(self, cx: Context, job: Job, reason: str) -> None:
        if state_of(job).flow or state_of(job).faults.pods:
            reconcile.cancel(cx, job, reason)

    def restore(self, cx: Context, job: Job) -> None:
        cx.effects += state_of(job).maintenance.values()
        if flow := state_of(job).flow:
            flow.resumed = cx.now

    def forget(self, cx: Context, job: Job) -> None:
        super_pod.readmit(cx, job)

    def fail_safe(self, cx: Context, job: Job) -> None:
        """Restarts a job that has stood still for `report_timeout`, except in a pause."""
        flow = state_of(job).flow
        is_stopped = flow and flow.phase is not Phase.SCALED_IN and not limits.why_paused(cx)
        if flow and is_stopped and steps.report_overdue(cx, flow):
            steps.abort(cx, job, flow, "the server kept hitting an error of its own")
        if state_of(job).flow is None:
            mailbox.deliver(cx, job)


DRIVER = MindClusterDriver()
