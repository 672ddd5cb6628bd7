"""The `Recover` service. It translates; the core decides."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from msgspec.structs import replace

from clusterd.core.model import effects, events
from clusterd.core.model.events import Reply, Status
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.messages import MaintenanceKind
from clusterd.drivers.mindcluster.signals import SignalKind
from clusterd.engine.port import Port, UnavailableError
from clusterd.rpc import recover_codec as codec
from clusterd.rpc.callers import origin_of
from clusterd.rpc.recover_streams import Streams
from clusterd.rpc.subscriptions import LONGEST_NAME, Context, refuse
from clusterd.wire import recover_pb2 as pb
from clusterd.wire.recover_pb2_grpc import RecoverServicer

T = TypeVar("T")

# Some clients act on their own flags only when a signal arrives.
KEEP_ALIVE_PERIOD = 5
VERDICT_WAIT = 900


def _unary(translate: Callable[[Any], events.JobRequest]) -> Any:
    """Makes a method that translates its request, asks the core, and answers with a status."""

    async def method(self: "RecoverService", request: Message, context: Context) -> pb.Status:
        return await self._ask(translate, request, context)

    return method


class RecoverService(RecoverServicer):
    Init = _unary(codec.init)
    Register = _unary(codec.register)
    ReportProcessFault = _unary(codec.fault_report)
    ReportStopComplete = _unary(codec.stop_report)
    ReportRecoverStrategy = _unary(codec.strategy_report)
    ReportRecoverStatus = _unary(codec.status_report)
    SwitchNicTrack = _unary(codec.switch_nics)
    StressTest = _unary(codec.stress_test)
    ReplySwitchNicResult = _unary(codec.nic_report)
    ReplyStressTestResult = _unary(codec.stress_report)

    def __init__(self, engine: Port) -> None:
        self._engine = engine
        self._registered: dict[str, int] = {}  # with its number of pods
        self._rounds: dict[str, str] = {}  # the id that a job's keep-alives carry
        self._signals = Streams[pb.ProcessManageSignal]()
        self._stream_ids = itertools.count(1)  # of the streams of signals
        self._nic_orders = Streams[pb.SwitchRankList]()
        self._stress_orders = Streams[pb.StressTestRankParams]()
        self._verdicts: dict[tuple[str, MaintenanceKind], asyncio.Future[str]] = {}
        engine.listen(self._hear)

    def _hear(self, effect: effects.Effect) -> None:
        match effect:
            case messages.Send(job=job, signal=signal):
                if signal.kind not in (SignalKind.PRE_EXIT, SignalKind.KILL):
                    self._rounds[job] = signal.id
                self._signals.send(job, codec.signal_message(job, signal))
            case effects.JobChanged(job=view):
                if view.client:
                    self._registered[view.spec.id] = view.spec.size
                if not view.phase:
                    self._rounds.pop(view.spec.id, None)
            case effects.JobForgotten(job=job):
                self._forget(job)
            case messages.NicOrder(job=job):
                self._order(self._nic_orders, job, codec.nic_message(effect))
            case messages.StressOrder(job=job):
                self._order(self._stress_orders, job, codec.stress_message(effect))
            case messages.MaintenanceReport():
                self._keep_verdict(effect)

    def _forget(self, job: str) -> None:
        self._registered.pop(job, None)
        for streams in (self._signals, self._nic_orders, self._stress_orders):
            streams.close(job)
        for kind in MaintenanceKind:
            if (verdict := self._verdicts.pop((job, kind), None)) and not verdict.done():
                verdict.set_result("om failed, the job was deleted")

    def _order(self, streams: Streams[T], job: str, message: T) -> None:
        if not streams.send(job, message):
            self._engine.post(messages.OrderUndeliverable(job))

    def _keep_verdict(self, report: messages.MaintenanceReport) -> None:
        verdict = self._verdicts.get((report.job, report.kind))
        if verdict is None or verdict.done():
            verdict = self._verdicts[report.job, report.kind] = asyncio.Future()
        if report.verdict:
            verdict.set_result(codec.verdict_text(report))

    async def _ask(
        self, translate: Callable[[Any], events.JobRequest], request: Message, context: Context
    ) -> pb.Status:
        job = codec.job_of(request)
        try:
            codec.check_length(request, self._registered.get(job, 0))
            reply = await self._engine.ask(replace(translate(request), origin=origin_of(context)))
        except codec.MalformedError as error:
            known = job in self._registered
            unknown = Reply(Status.NOT_REGISTERED, f"job:{job[:LONGEST_NAME]} is not registered")
            reply = Reply(Status.INVALID, str(error)) if known else unknown
        except UnavailableError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return codec.status_message(request, reply)

    async def HealthCheck(self, request: pb.ClientInfo, context: Context) -> pb.Status:
        return pb.Status(info=f"jobId={request.jobId[:LONGEST_NAME]}, receive HeathCheck")

    async def SubscribeProcessManageSignal(
        self, request: pb.ClientInfo, context: Context
    ) -> AsyncIterator[pb.ProcessManageSignal]:
        job = request.jobId
        if job not in self._registered:
            await refuse(context, f"jobId={job} not registed")
        stream_id = next(self._stream_ids)
        with self._signals.open(job) as stream:
            try:
                drops_repeats = request.role in codec.SIGNAL_DRIVEN_ROLES
                self._engine.post(messages.Subscribed(job, stream_id, drops_repeats))
                await context.send_initial_metadata(())
                while message := await self._next_signal(job, stream):
                    yield message
            finally:
                self._engine.post(messages.Unsubscribed(job, stream_id))

    async def _next_signal(
        self, job: str, waiting: asyncio.Queue[pb.ProcessManageSignal | None]
    ) -> pb.ProcessManageSignal | None:
        try:
            async with asyncio.timeout(KEEP_ALIVE_PERIOD):
                return await waiting.get()
        except TimeoutError:
            round_id = self._rounds.get(job, "")
            return pb.ProcessManageSignal(uuid=round_id, jobId=job, signalType="keep-alive")

    async def _orders(self, streams: Streams[T], job: str, context: Context) -> AsyncIterator[T]:
        if job not in self._registered:
            await refuse(context, f"jobId={job} not registed, please wait agent register")
        with streams.open(job) as stream:
            await context.send_initial_metadata(())
            while (order := await stream.get()) is not None:
                yield order

    async def SubscribeNotifySwitch(
        self, request: pb.ClientInfo, context: Context
    ) -> AsyncIterator[pb.SwitchRankList]:
        async for order in self._orders(self._nic_orders, request.jobId, context):
            yield order

    async def SubscribeNotifyExecStressTest(
        self, request: pb.ClientInfo, context: Context
    ) -> AsyncIterator[pb.StressTestRankParams]:
        async for order in self._orders(self._stress_orders, request.jobId, context):
            yield order

    async def _verdict(self, job: str, kind: MaintenanceKind, context: Context, what: str) -> str:
        """Awaits the last request's verdict, however old. Returns "" if that takes too long."""
        if job not in self._registered:
            await refuse(context, f"jobId={job} not registed")
        if (verdict := self._verdicts.get((job, kind))) is None:
            await refuse(context, f"jobId={job} is not {what}")
        await context.send_initial_metadata(())
        await asyncio.wait([verdict], timeout=VERDICT_WAIT)
        return verdict.result() if verdict.done() else ""

    async def SubscribeSwitchNicSignal(
        self, request: pb.SwitchNicRequest, context: Context
    ) -> AsyncIterator[pb.SwitchNicResponse]:
        job = request.jobID
        if text := await self._verdict(job, MaintenanceKind.NIC_SWITCH, context, "swtiching nic"):
            yield pb.SwitchNicResponse(jobID=job, msg=text)

    async def SubscribeStressTestResponse(
        self, request: pb.StressTestRequest, context: Context
    ) -> AsyncIterator[pb.StressTestResponse]:
        job = request.jobID
        if text := await self._verdict(job, MaintenanceKind.STRESS_TEST, context, "stress test"):
            yield pb.StressTestResponse(jobID=job, msg=text)
