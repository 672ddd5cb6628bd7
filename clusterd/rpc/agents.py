"""The service that node agents report to."""

import asyncio
import re
from collections.abc import Sized
from contextlib import suppress
from functools import lru_cache

import grpc

from clusterd.bounds import clean_text
from clusterd.core.model.effects import Effect, ReadingAsked
from clusterd.core.model.events import AgentBeat, AgentReported
from clusterd.core.model.faults import Device, Fault, Level, Part, Report
from clusterd.engine.port import Port
from clusterd.rpc.callers import address_of
from clusterd.wire import agent_pb2, agent_pb2_grpc

MAX_REPORT_BYTES = 1 << 20
MAX_ITEMS = 1024  # of each list in a report
MAX_NAME = 256

_NODE_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)

_Context = grpc.aio.ServicerContext[agent_pb2.AgentMessage, agent_pb2.AgentOrders]


class _Stream:
    def __init__(self, context: _Context) -> None:
        self.reads_on_request = False
        self._context, self._unsent = context, 0
        self._sending: asyncio.Task[None] | None = None

    def ask(self, serial: int) -> None:
        self._unsent = serial
        if self._sending is None or self._sending.done():  # gRPC takes one write at a time
            self._sending = asyncio.create_task(self._send())

    async def _send(self) -> None:
        with suppress(grpc.aio.BaseError):  # the stream has ended
            while serial := self._unsent:
                self._unsent = 0
                await self._context.write(agent_pb2.AgentOrders(reading=serial))


class AgentService:
    def __init__(self, engine: Port, heartbeat_period: float) -> None:
        self._engine = engine
        self._orders = agent_pb2.AgentOrders(heartbeat_seconds=heartbeat_period)
        self._newest: dict[str, _Stream] = {}
        engine.listen(self._hear)

    def _hear(self, effect: Effect) -> None:
        """Asks the agent for a reading. If none is connected, the core's wait simply times out."""
        if isinstance(effect, ReadingAsked):
            stream = self._newest.get(effect.node)
            if stream and stream.reads_on_request:
                stream.ask(effect.serial)

    def add_to(self, server: grpc.aio.Server) -> None:
        agent_pb2_grpc.add_NodeAgentsServicer_to_server(self, server)  # type: ignore[arg-type]

    async def Attend(self, _messages: object, context: _Context) -> None:
        try:
            first = await context.read()  # the guard has limited the wait for it
            if isinstance(first, agent_pb2.AgentMessage):
                await self._serve(first, context)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    async def _serve(self, first: agent_pb2.AgentMessage, context: _Context) -> None:
        node = first.node
        if not _NODE_NAME.fullmatch(node):
            raise ValueError(f"{node[:80]!r} is not a node name")
        if not first.HasField("report"):
            raise ValueError("the first message must hold a report")
        # An agent's token names only its node, so the address is all that there is to add.
        beat, origin = AgentBeat(node), address_of(context.peer())
        event: AgentBeat | AgentReported = AgentReported(node, _decode(first.report), origin)
        stream = self._newest[node] = _Stream(context)
        try:
            await context.write(self._orders)
            stream.reads_on_request = first.reads_on_request
            while True:
                await self._engine.room()
                # A report delayed on an old connection must not undo a newer one.
                if self._newest.get(node) is not stream:
                    await context.abort(grpc.StatusCode.ABORTED, f"another agent reports {node}")
                self._engine.post(event)
                message = await context.read()
                if not isinstance(message, agent_pb2.AgentMessage):
                    return
                report = _decode(message.report) if message.HasField("report") else None
                event = AgentReported(node, report, origin, message.answers) if report else beat
        finally:
            if self._newest.get(node) is stream:
                del self._newest[node]


def _decode(report: agent_pb2.AgentReport) -> Report:
    if report.ByteSize() > MAX_REPORT_BYTES:
        raise ValueError(f"the report is over {MAX_REPORT_BYTES} bytes")
    lists: tuple[Sized, ...] = (report.devices, report.faults, report.probe_errors, report.holders)
    if max(map(len, (*lists, *(holder.devices for holder in report.holders)))) > MAX_ITEMS:
        raise ValueError(f"a list in the report has over {MAX_ITEMS} items")
    return Report(
        faults=tuple(map(_decode_fault, report.faults)),
        devices=_decode_devices(tuple(d.SerializeToString() for d in report.devices)),
        probe_errors=tuple(
            (_name(e.probe, "a probe"), clean_text(e.cause)) for e in report.probe_errors
        ),
        holders=tuple(
            (
                _name(holder.namespace, "a namespace"),
                _name(holder.pod, "a pod name"),
                tuple(_name(device, "a device id") for device in holder.devices),
            )
            for holder in report.holders
        ),
    )


@lru_cache(maxsize=16)  # most nodes are alike
def _decode_devices(encoded: tuple[bytes, ...]) -> tuple[Device, ...]:
    devices = tuple(
        Device(
            _name(d.id, "a device id"),
            clean_text(d.model),
            clean_text(d.bus),
            clean_text(d.resource),
            d.virtual,
        )
        for d in map(agent_pb2.AgentReport.Device.FromString, encoded)
    )
    if len({device.id for device in devices}) < len(devices):
        raise ValueError("two devices have the same id")
    return devices


def _decode_fault(fault: agent_pb2.AgentReport.Fault) -> Fault:
    part = Part(_name(fault.part, "a fault's part"))
    if part is Part.NODE:
        raise ValueError("only the server judges whether a node is lost")
    if not 0 <= fault.since < 2**33:  # NaN fails too
        raise ValueError(f"{fault.since} is not a time in Unix seconds")
    on_device = part in (Part.DEVICE, Part.NETWORK)
    return Fault(
        code=_name(fault.code, "a fault code"),
        level=Level(_name(fault.level, "a fault's level")),
        part=part,
        unit=_name(fault.unit, "a fault's unit") if on_device or fault.unit else "",
        component=clean_text(fault.component),
        since=fault.since,
        message=clean_text(fault.message),
    )


def _name(value: str, what: str) -> str:
    if not 0 < len(value) <= MAX_NAME or not value.isprintable():
        raise ValueError(f"{what} must be 1 to {MAX_NAME} printable characters")
    return value
