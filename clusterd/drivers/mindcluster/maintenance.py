"""Pauses training while an operator has links switched or devices stress-tested."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs import restart_file
from clusterd.core.model.events import Reply, Status
from clusterd.core.model.faults import FaultType
from clusterd.core.model.incidents import EntryKind, Evidence
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job

from . import fault_set, mailbox, steps, stopping
from .messages import (
    DeviceResult,
    MaintenanceKind,
    MaintenanceReport,
    MaintenanceResult,
    MarkNodeFaulty,
    NicOrder,
    OrderUndeliverable,
    StressOrder,
    StressTest,
    SwitchNics,
)
from .signals import Result, Signal, SignalKind, StressVerdict
from .state import NAME, Answer, MaintenanceFlow, Phase, state_of

STRESS_OPERATIONS = (0, 1)
STRESS_PAUSE = 900
# Operators' scripts match on the texts of refusals, spelling included.
_BUSY = {
    MaintenanceKind.NIC_SWITCH: "nic is swtiching",
    MaintenanceKind.STRESS_TEST: "om is running",
}


class _RefusedError(Exception):
    pass


def _pods_by_node(job: Job) -> dict[str, list[Pod]]:
    found: dict[str, list[Pod]] = {}
    for pod in job.roster.pods.values():
        if pod.devices and pod.rank is not None and not pod.backup:
            found.setdefault(pod.node, []).append(pod)
    return found


def _ranks_by_device(job: Job, pods: dict[str, list[Pod]], node: str) -> dict[str, int]:
    if node not in pods:
        raise _RefusedError(f"node:{node} not exist in job:{job.id}")
    return {
        device: rank
        for pod in pods[node]
        for device, rank in zip(pod.devices, job.ranks.of_pod(pod.rank or 0), strict=False)
    }


def _nic_switch(job: Job, request: SwitchNics) -> MaintenanceFlow:
    pods, links = _pods_by_node(job), []
    if not request.links:
        raise _RefusedError("no node is named")
    for node, wanted in request.links.items():
        ranks = _ranks_by_device(job, pods, node)
        if not wanted:
            raise _RefusedError("dev or op is empty")
        for device, backup in wanted:
            if device not in ranks:
                raise _RefusedError(f"device:{device} not exist in node:{node}")
            links.append((ranks[device], backup))
        if pods[node][0].super_pod is None:
            raise _RefusedError(f"node:{node} should operate in superPodID")
    return MaintenanceFlow("", kind=MaintenanceKind.NIC_SWITCH, links=tuple(sorted(links)))


def _stress_test(job: Job, request: StressTest) -> MaintenanceFlow:
    pods = _pods_by_node(job)
    by_rank: dict[int, tuple[int, ...]] = {}
    wanted = (
        dict.fromkeys(pods, request.on_all_nodes) if request.on_all_nodes else request.operations
    )
    if not wanted:
        raise _RefusedError("stress test node is nil")
    for node, operations in wanted.items():
        if not operations:
            raise _RefusedError(f"node:{node} stress test ops is 0")
        by_rank |= dict.fromkeys(_ranks_by_device(job, pods, node).values(), operations)
        if unknown := [op for op in operations if op not in STRESS_OPERATIONS]:
            raise _RefusedError(f"op:{unknown[0]} not exist in support operation:[0 1]")
        if len(set(operations)) < len(operations):
            named = "AllNodes" if request.on_all_nodes else node
            raise _RefusedError(f"node:{named} stress test ops should not repeat")
    ranks = tuple(sorted(by_rank.items()))
    return MaintenanceFlow(
        "", kind=MaintenanceKind.STRESS_TEST, operations=ranks, nodes=frozenset(wanted)
    )


def begin(cx: Context, job: Job, request: SwitchNics | StressTest) -> Reply:
    if not job.is_running or job.record.ending:
        return Reply(Status.INVALID, f"job:{job.id} is not running")
    try:
        if isinstance(request, SwitchNics):
            flow = _nic_switch(job, request)
        else:
            flow = _stress_test(job, request)
    except _RefusedError as refusal:
        return Reply(Status.INVALID, str(refusal))
    if state_of(job).flow or state_of(job).faults.pods or job.record.kill_ordered_at is not None:
        return Reply(Status.BUSY, f"jobId={job.id} {_BUSY[flow.kind]}, or job recovering")
    flow.id, state_of(job).flow = mailbox.new_id(cx, job), flow
    cx.log(EntryKind.OPERATOR, f"training pauses for a {flow.kind}", job)
    _publish(cx, job, MaintenanceReport(job.id, flow.kind))
    steps.enter(cx, job, flow, Phase.PAUSING)
    timeout = STRESS_PAUSE if flow.kind is MaintenanceKind.STRESS_TEST else 0
    mailbox.ask(job, Signal(SignalKind.PAUSE, flow.id, timeout=timeout))
    return Reply()


def _publish(cx: Context, job: Job, report: MaintenanceReport) -> None:
    state_of(job).maintenance[report.kind] = report
    cx.effects.append(report)


def conclude(
    cx: Context,
    job: Job,
    flow: MaintenanceFlow,
    verdict: MaintenanceResult,
    results: tuple[DeviceResult, ...] = (),
) -> None:
    """Reports the result to the operator, unless an earlier one has been reported."""
    if state_of(job).maintenance[flow.kind].verdict is None:
        cx.log(EntryKind.OPERATOR, f"{flow.kind}: {verdict}", job)
        _publish(cx, job, MaintenanceReport(job.id, flow.kind, verdict, results))


def _attach(cx: Context, job: Job, flow: MaintenanceFlow, verdict: MaintenanceResult) -> None:
    incident_log.attach_evidence(cx, job, Evidence(cx.now, f"a {flow.kind} went wrong: {verdict}"))


def _abort(cx: Context, job: Job, flow: MaintenanceFlow, verdict: MaintenanceResult) -> None:
    conclude(cx, job, flow, verdict)
    _attach(cx, job, flow, verdict)
    steps.abort(cx, job, flow, f"training could not be paused and resumed for a {flow.kind}")


def pausing(cx: Context, job: Job, flow: MaintenanceFlow) -> None:
    answer = steps.take_answer(job, flow)
    if state_of(job).faults.reported and not answer and not state_of(job).mailbox.question_written:
        conclude(cx, job, flow, MaintenanceResult.PAUSE_FAILED)
        steps.go_idle(cx, job)
    elif answer is None:
        if steps.report_overdue(cx, flow):
            _abort(cx, job, flow, MaintenanceResult.PAUSE_TIMED_OUT)
    elif answer.result is Result.MUST_EXIT:
        _abort(cx, job, flow, MaintenanceResult.PAUSE_FAILED)
    elif flow.kind is MaintenanceKind.NIC_SWITCH:
        steps.enter(cx, job, flow, Phase.WORKING)
        cx.effects.append(NicOrder(job.id, flow.links))
    else:
        steps.enter(cx, job, flow, Phase.WORKING)
        cx.enqueue_faulty_nodes(job)
        cx.effects.append(StressOrder(job.id, flow.operations))
        flow.id = mailbox.new_id(cx, job)
        mailbox.set_release(job, None)
        mailbox.tell(job, Signal(SignalKind.HOLD_STARTS, flow.id))
        restart_file.write(cx, job, flushing=True)


def _end_work(cx: Context, job: Job, flow: MaintenanceFlow, *, recover: bool) -> None:
    if flow.kind is MaintenanceKind.STRESS_TEST:
        flow.id = mailbox.new_id(cx, job)
        mailbox.set_release(job, Signal(SignalKind.RELEASE_STARTS, flow.id))
        restart_file.write(cx, job)
        cx.enqueue_faulty_nodes(job)
    if recover:
        _attach(
            cx, job, flow, state_of(job).maintenance[flow.kind].verdict or MaintenanceResult.FAILED
        )
        stopping.begin(cx, job, stop_first=True)
    else:
        steps.enter(cx, job, flow, Phase.RESUMING)
        mailbox.ask(job, Signal(SignalKind.STRATEGY, flow.id, strategy=Strategy.CONTINUE))


def undeliverable(cx: Context, event: OrderUndeliverable) -> None:
    job = cx.enqueue_job(event.job)
    flow = state_of(job).flow if job and NAME in job.record.drivers else None
    if job and isinstance(flow, MaintenanceFlow) and flow.phase is Phase.WORKING:
        conclude(cx, job, flow, MaintenanceResult.UNDELIVERABLE)
        _end_work(cx, job, flow, recover=False)


def _judge_stress(
    cx: Context, job: Job, flow: MaintenanceFlow, answer: Answer
) -> MaintenanceResult:
    results, verdict = [], MaintenanceResult.DONE
    for result in answer.stress:
        pod_rank = job.ranks.pod_of(result.rank)
        pod, local = job.roster.at(pod_rank), result.rank - job.ranks.of_pod(pod_rank).start
        if pod is None or pod.node not in flow.nodes or local >= len(pod.devices):
            continue
        results.append(DeviceResult(pod.node, pod.devices[local], result))
        if result.verdict in (StressVerdict.TIMED_OUT, StressVerdict.VOLTAGE_NOT_RESTORED):
            fault_set.add(cx, job, result.rank, FaultType.OTHER).must_leave = True
            verdict = MaintenanceResult.RANKS_TIMED_OUT
    pods = _pods_by_node(job)
    for node in sorted({r.node for r in results if r.result.verdict is StressVerdict.FAULT_FOUND}):
        cx.write(MarkNodeFaulty(job.ref, node))
        for rank in _ranks_by_device(job, pods, node).values():
            fault_set.add(cx, job, rank, FaultType.OTHER).must_leave = True
        verdict = MaintenanceResult.FAULT_FOUND
    conclude(cx, job, flow, verdict, tuple(results))
    return verdict


def working(cx: Context, job: Job, flow: MaintenanceFlow) -> None:
    answer, testing = steps.take_answer(job, flow), flow.kind is MaintenanceKind.STRESS_TEST
    if flow.rank_failed:
        conclude(cx, job, flow, MaintenanceResult.RANK_FAILED)
    if answer and testing:
        passed = _judge_stress(cx, job, flow, answer) is MaintenanceResult.DONE
        _end_work(cx, job, flow, recover=flow.rank_failed or not passed)
    elif answer and answer.result is Result.OK and not flow.rank_failed:
        _end_work(cx, job, flow, recover=False)
    elif answer or (flow.rank_failed and not testing):
        conclude(cx, job, flow, MaintenanceResult.FAILED)
        _end_work(cx, job, flow, recover=True)
    elif steps.report_overdue(cx, flow):
        conclude(cx, job, flow, MaintenanceResult.TIMED_OUT)
        _end_work(cx, job, flow, recover=True)


def resuming(cx: Context, job: Job, flow: MaintenanceFlow) -> None:
    answer = steps.take_answer(job, flow)
    if answer and answer.result is Result.MUST_EXIT:
        _abort(cx, job, flow, MaintenanceResult.RESUME_FAILED)
    elif answer or state_of(job).faults.reported:  # the client then waits to be stopped
        conclude(cx, job, flow, MaintenanceResult.DONE)
        steps.go_idle(cx, job)
    elif steps.report_overdue(cx, flow):
        _abort(cx, job, flow, MaintenanceResult.RESUME_TIMED_OUT)
