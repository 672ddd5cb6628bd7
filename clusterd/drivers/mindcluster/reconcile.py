"""Runs the handler of a registered job's phase, or starts a flow."""

from collections.abc import Callable
from typing import Any

from clusterd.core.context import Context
from clusterd.core.health.rules.retry import REPORT_MEMORY
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.state import Job

from . import (
    elastic,
    fault_set,
    hot_switch,
    lost_reports,
    mailbox,
    maintenance,
    repairing,
    steps,
    stopping,
)
from .messages import MaintenanceResult
from .signals import SignalKind
from .state import HotSwitch, LeaderState, MaintenanceFlow, Phase, state_of

HANDLERS: dict[Phase, Callable[[Context, Job, Any], None]] = {
    Phase.ASKING_PLATFORM: stopping.asking_platform,
    Phase.STOPPING: stopping.stopping,
    Phase.CONFIRMING: stopping.confirming,
    Phase.ASSESSING: stopping.assessing,
    Phase.DECIDING: repairing.deciding,
    Phase.PREPARING: repairing.preparing,
    Phase.REPAIRING: repairing.repairing,
    Phase.SCALED_IN: elastic.scaled_in,
    Phase.RESTARTING: repairing.restarting,
    Phase.RESCHEDULING: repairing.rescheduling,
    Phase.AWAITING_BACKUP: hot_switch.awaiting_backup,
    Phase.AWAITING_PAUSE: hot_switch.awaiting_pause,
    Phase.AWAITING_DELETION: hot_switch.awaiting_deletion,
    Phase.MIGRATING: hot_switch.migrating,
    Phase.PAUSING: maintenance.pausing,
    Phase.WORKING: maintenance.working,
    Phase.RESUMING: maintenance.resuming,
}


def cancel(cx: Context, job: Job, why: str) -> None:
    """Drops the flow and its queued signals."""
    flow = state_of(job).flow
    if flow:
        cx.log(EntryKind.DECISION, f"{flow.phase} is called off: {why}", job)
    if isinstance(flow, HotSwitch):
        hot_switch.clean_up(cx, job, flow)
    elif isinstance(flow, MaintenanceFlow):
        maintenance.conclude(cx, job, flow, MaintenanceResult.INTERRUPTED)
        cx.enqueue_faulty_nodes(job)
    mailbox.forget_client(job)
    steps.finish(cx, job)


def _follow_leader(cx: Context, job: Job) -> None:
    state, pod = state_of(job), job.roster.at(0)
    leader = (pod.uid, pod.restarts) if pod and pod.is_live else None
    if leader != state.leader and (state.leader or state.flow):
        cancel(cx, job, "the leader's pod has ended or restarted, and its client with it")
        state.leader_state = LeaderState()
        job.record.kill_ordered_at, job.record.unverified = None, ""
    state.leader = leader


def _forget_old_reports(cx: Context, job: Job) -> None:
    reports = job.record.retry_reports
    for rank in [rank for rank, (_, at) in reports.items() if cx.reached(at + REPORT_MEMORY)]:
        del reports[rank]


def reconcile(cx: Context, job: Job) -> None:
    """Takes one step. A change of phase requeues the job, so the next follows at once."""
    state = state_of(job)
    _follow_leader(cx, job)
    if job.record.kill_ordered_at is None:
        mailbox.discard(job, SignalKind.KILL)  # it has outlived its cause
    _forget_old_reports(cx, job)
    faulty_pods = fault_set.take_hardware_faults(cx, job)
    if state.flow is None and not state.faults.reported:
        lost_reports.assume_fault_report(cx, job)
    if state.flow:
        lost_reports.note_flow(job)
        HANDLERS[state.flow.phase](cx, job, state.flow)
    elif state.faults.reported:
        stopping.begin(cx, job)
    elif state.faults.pods:
        fault_set.forget_unreported(cx, job, faulty_pods)
    else:
        hot_switch.begin_if_due(cx, job)
    hot_switch.discard_latecomers(cx, job)
    lost_reports.forget_doubt(cx, job)
    if job.id not in cx.dirty_jobs:  # the next pass may tell their whole pod to exit
        fault_set.end_faulty_ranks(cx, job)
    mailbox.deliver(cx, job)
