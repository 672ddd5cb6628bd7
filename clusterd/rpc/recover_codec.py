"""Translates the `Recover` service's messages to and from the core's."""

from collections.abc import Mapping, Sized
from typing import Any

import msgspec
from google.protobuf.message import Message

from clusterd.core.model.events import Reply, Status
from clusterd.core.model.faults import FaultType
from clusterd.core.model.policy import Strategy
from clusterd.drivers.mindcluster import messages, signals
from clusterd.drivers.mindcluster.messages import MaintenanceKind, MaintenanceResult
from clusterd.drivers.mindcluster.signals import Result, SignalKind, StressVerdict
from clusterd.rpc.subscriptions import LONGEST_NAME
from clusterd.wire import recover_pb2 as pb

# These drop a repeated signal, and take their orders from signals, not from `reset.json`.
SIGNAL_DRIVEN_ROLES = ("taskd", "sdk")

_CODES = {
    Status.OK: 0,
    Status.NOT_REGISTERED: 400,
    Status.DISABLED: 403,
    Status.NOT_INITIALISED: 408,
    Status.INVALID: 409,
    Status.BUSY: 411,
    Status.TOO_MANY: 500,
    Status.UNKNOWN_JOB: 502,
    Status.LOADING: 502,
}
_OPERATOR_CODES = _CODES | {Status.NOT_REGISTERED: 413, Status.INVALID: 413}
_SUCCESSES: dict[type[Message], str] = {
    pb.SwitchNics: "switching operation was successfully distributed",
    pb.StressTestParam: "stress test operation was successfully distributed",
    pb.SwitchResult: "reply success",
    pb.StressTestResult: "reply success",
}

_RESULTS = {
    0: Result.OK,
    201: Result.ISOLATING,
    404: Result.NEVER_STARTED,
    405: Result.CAN_RECOVER,
    406: Result.CAN_DUMP,
    499: Result.MUST_EXIT,
}
_STRATEGIES = {s.value: s for s in Strategy if s is not Strategy.IN_PLACE}
_FAULT_TYPES = {str(kind.value): kind for kind in FaultType}
_STRESS_VERDICTS = {
    "0": StressVerdict.PASSED,
    "1": StressVerdict.NOT_RUN,
    "2": StressVerdict.FAULT_FOUND,
    "3": StressVerdict.TIMED_OUT,
    "4": StressVerdict.VOLTAGE_NOT_RESTORED,
}
_STRESS_CODES = {verdict: code for code, verdict in _STRESS_VERDICTS.items()}
MAX_STRESS_DETAIL = 1024
SPARE_ENTRIES, ENTRIES_PER_POD, MAX_ENTRIES = 1024, 256, 262_144

_TYPE_AND_ACTION = {
    SignalKind.PRE_EXIT: ("preExitProcess", "pre exit process"),
    SignalKind.STOP: ("stopTrain", "stop_train"),
    SignalKind.GLOBAL: ("globalFault", "on_global_rank"),
    SignalKind.STRATEGY: ("changeStrategy", "change_strategy"),
    SignalKind.CLOSING_EXIT: ("changeStrategy", "change_strategy"),
    SignalKind.SAVE: ("saveAndExit", "save_and_exit"),
    SignalKind.KILL: ("killMaster", ""),
    SignalKind.BLANK: ("changeStrategy", ""),
    SignalKind.ISOLATE: ("faultNodesExit", ""),
    SignalKind.SWITCH_PREPARE: ("hot-switch", "hot switch"),
    SignalKind.SWITCH_BACKUP_UP: ("hot-switch", "new pod running"),
    SignalKind.SWITCH_CANCEL: ("hot-switch", "stop switch"),
    SignalKind.PAUSE: ("stopTrain", "pause_train"),
    SignalKind.HOLD_STARTS: ("pauseStartAgent", "pause_start_agent"),
    SignalKind.RELEASE_STARTS: ("continueStartAgent", "continue_start_agent"),
}
# The training framework gets these as they are, space included.
_EXTRA_PARAMS: dict[Strategy | None, str] = {
    Strategy.IN_PLACE: "recover-in-place",
    Strategy.SCALE_IN: '{"scale-in-strategy": "DP"}',
    Strategy.SCALE_OUT: '{"scale-out-strategy": "DP"}',
}


class MalformedError(Exception):
    """The message says what is wrong with the request."""


def _count_entries(message: Message, most: int) -> int:
    """Counts the entries of a message's lists and maps, nested too. It stops once over `most`."""
    count = 0
    for _, value in message.ListFields():
        if isinstance(value, Sized) and not isinstance(value, str):
            count += len(value)
            for inner in value.values() if isinstance(value, Mapping) else ():
                if count > most:
                    break
                count += _count_entries(inner, most - count)
    return count


def check_length(request: Message, pods: int) -> None:
    """Refuses a request that lists more entries than a job of this size needs."""
    most = min(SPARE_ENTRIES + ENTRIES_PER_POD * pods, MAX_ENTRIES)
    if _count_entries(request, most) > most:
        raise MalformedError(f"the request lists over {most} ranks or other entries")


def _is_an_operators(request: Message) -> bool:
    return isinstance(request, pb.SwitchNics | pb.StressTestParam)


def job_of(request: Any) -> str:
    return str(request.jobID if _is_an_operators(request) else request.jobId)


def status_message(request: Message, reply: Reply) -> pb.Status:
    codes = _OPERATOR_CODES if _is_an_operators(request) else _CODES
    text = reply.text or _SUCCESSES.get(type(request), "ok")
    return pb.Status(code=codes[reply.status], info=text[:600])


def _rank(text: str) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 10):
        raise MalformedError(f"{text[:40]!r} is not a rank")
    return int(digits)


def _result(report: pb.StopCompleteRequest | pb.RecoverStatusRequest) -> Result:
    if not report.HasField("status"):
        raise MalformedError("the report has no status")
    return _RESULTS.get(report.status.code, Result.FAILED)


def init(request: pb.ClientInfo) -> messages.Init:
    return messages.Init(request.jobId)


def register(request: pb.ClientInfo) -> messages.Register:
    role = request.role[:LONGEST_NAME]
    return messages.Register(request.jobId, role, role not in SIGNAL_DRIVEN_ROLES)


def fault_report(request: pb.ProcessFaultRequest) -> messages.FaultReport:
    ranks = []
    for fault in request.faultRanks:
        if (kind := _FAULT_TYPES.get(fault.faultType.strip())) is None:
            raise MalformedError(f"fault type {fault.faultType[:40]!r} is not 0, 1 or 2")
        ranks.append((_rank(fault.rankId), kind))
    return messages.FaultReport(request.jobId, tuple(ranks))


def stop_report(request: pb.StopCompleteRequest) -> messages.StopReport:
    return messages.StopReport(request.jobId, _result(request))


def strategy_report(request: pb.RecoverStrategyRequest) -> messages.StrategyReport:
    known = (_STRATEGIES.get(name.strip()) for name in request.strategies)
    return messages.StrategyReport(request.jobId, frozenset(filter(None, known)))


def status_report(request: pb.RecoverStatusRequest) -> messages.StatusReport:
    result, strategy = _result(request), _STRATEGIES.get(request.strategy.strip())
    # MindIO names the last strategy that it was sent, even one that came too late to be run.
    if strategy is Strategy.DUMP and "repair operation" in request.status.info:
        strategy = Strategy.RECOVER
    isolated = request.isolateRankIds if result is Result.ISOLATING else ()
    return messages.StatusReport(request.jobId, result, strategy, tuple(map(_rank, isolated)))


def switch_nics(request: pb.SwitchNics) -> messages.SwitchNics:
    if any(len(listed.dev) != len(listed.op) for listed in request.nicOps.values()):
        raise MalformedError("dev and op length is not equal")
    links = {node: tuple(zip(d.dev, d.op, strict=True)) for node, d in request.nicOps.items()}
    return messages.SwitchNics(request.jobID, links)


def nic_report(request: pb.SwitchResult) -> messages.NicReport:
    return messages.NicReport(request.jobId, request.result)


def stress_test(request: pb.StressTestParam) -> messages.StressTest:
    operations = {node: tuple(listed.ops) for node, listed in request.stressParam.items()}
    return messages.StressTest(request.jobID, operations, tuple(request.allNodesOps))


def stress_report(request: pb.StressTestResult) -> messages.StressReport:
    results = tuple(
        signals.StressResult(
            _rank(rank),
            operation[:8],
            _STRESS_VERDICTS.get(outcome.code, StressVerdict.NOT_RUN),
            outcome.result[:MAX_STRESS_DETAIL],
        )
        for rank, outcomes in request.stressResult.items()
        for operation, outcome in outcomes.rankResult.items()
    )
    return messages.StressReport(request.jobId, results)


def nic_message(order: messages.NicOrder) -> pb.SwitchRankList:
    ranks, backups = zip(*order.links, strict=True)
    return pb.SwitchRankList(rankID=map(str, ranks), op=backups, jobId=order.job)


def stress_message(order: messages.StressOrder) -> pb.StressTestRankParams:
    by_rank = {str(rank): pb.StressOpList(ops=ops) for rank, ops in order.operations}
    return pb.StressTestRankParams(stressParam=by_rank, jobId=order.job)


def signal_message(job: str, signal: signals.Signal) -> pb.ProcessManageSignal:
    signal_type, action = _TYPE_AND_ACTION[signal.kind]
    in_place = signal.strategy is Strategy.IN_PLACE
    actions = (action, signal.ends_pods and "fault_nodes_exit", in_place and "fault_nodes_restart")
    closing = signal.kind is SignalKind.CLOSING_EXIT
    return pb.ProcessManageSignal(
        uuid=signal.id,
        jobId=job,
        signalType=signal_type,
        actions=[name for name in actions if name],
        faultRanks=[pb.FaultRank(rankId=str(r), faultType=str(t.value)) for r, t in signal.ranks],
        changeStrategy=signals.as_named(signal.strategy) if signal.strategy else "",
        timeout=signal.timeout,
        nodeRankIds=map(str, signal.pods),
        extraParams="dump_exit" if closing else _EXTRA_PARAMS.get(signal.strategy, ""),
    )


# Operators' scripts match on these texts.
_ANY_VERDICT = {
    MaintenanceResult.PAUSE_FAILED: "om failed, pause train failed",
    MaintenanceResult.PAUSE_TIMED_OUT: "pause train timeout",
    MaintenanceResult.INTERRUPTED: "om failed, the job's leader has gone",
    MaintenanceResult.RESUME_FAILED: "switch nic failed, continue train failed",
    MaintenanceResult.RESUME_TIMED_OUT: "switch nic failed, continue train timeout",
}
_VERDICTS = {
    MaintenanceKind.NIC_SWITCH: _ANY_VERDICT
    | {
        MaintenanceResult.DONE: "switch nic finish",
        MaintenanceResult.FAILED: "switch nic failed, switch nic failed",
        MaintenanceResult.RANK_FAILED: "switch nic failed, report error when switching nic",
        MaintenanceResult.TIMED_OUT: "switch nic failed, report switch nic timeout",
        MaintenanceResult.UNDELIVERABLE: "send switch nic signal failed, please check manually",
    },
    MaintenanceKind.STRESS_TEST: _ANY_VERDICT
    | {
        MaintenanceResult.DONE: "stress test finish, result:{results}",
        MaintenanceResult.FAULT_FOUND: (
            "stress test find fault, isolate node:map[{nodes}],result:{results}"
        ),
        MaintenanceResult.RANKS_TIMED_OUT: (
            "stress test timeout fault, faultRank:{ranks},result:{results}"
        ),
        MaintenanceResult.RANK_FAILED: "recv fault, when stressing test",
        MaintenanceResult.TIMED_OUT: "stress test failed, report stress test timeout",
        MaintenanceResult.UNDELIVERABLE: "send stress test signal failed, please check manually",
    },
}


def _results_json(results: tuple[messages.DeviceResult, ...]) -> str:
    tree: dict[str, dict[str, dict[str, dict[str, dict[str, str]]]]] = {}
    for found in results:
        fields = {"code": _STRESS_CODES[found.result.verdict], "result": found.result.detail}
        device = tree.setdefault(found.node, {}).setdefault(found.device, {"rankResult": {}})
        device["rankResult"][found.result.operation] = {k: v for k, v in fields.items() if v}
    return msgspec.json.encode(tree, order="sorted").decode()


def verdict_text(report: messages.MaintenanceReport) -> str:
    assert report.verdict is not None
    broken = {r.node for r in report.results if r.result.verdict is StressVerdict.FAULT_FOUND}
    late = (StressVerdict.TIMED_OUT, StressVerdict.VOLTAGE_NOT_RESTORED)
    return _VERDICTS[report.kind][report.verdict].format(
        results=_results_json(report.results),
        nodes=" ".join(f"{node}:{{}}" for node in sorted(broken)),
        ranks=sorted({r.result.rank for r in report.results if r.result.verdict in late}),
    )
