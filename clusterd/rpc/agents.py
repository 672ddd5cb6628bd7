"""The service that node agents report to."""

import asyncio
import re
from collections.abc import Container, Iterable, Sized
from contextlib import suppress
from functools import cache, lru_cache

import grpc
from msgspec.structs import asdict, replace

from clusterd.bounds import clean_text
from clusterd.core.model.effects import (
    Effect,
    FaultsReleased,
    NodeChanged,
    ReadingAsked,
    RepairOrdered,
)
from clusterd.core.model.events import AgentBeat, AgentDisconnected, AgentReported, RepairAnswered
from clusterd.core.model.faults import Device, Fault, Level, Part, ReleasedFault, Report
from clusterd.core.model.repairs import Executor, RepairOrder, Step
from clusterd.engine.port import Port
from clusterd.rpc.callers import address_of
from clusterd.wire import agent_pb2, agent_pb2_grpc

MAX_REPORT_BYTES = 1 << 20
MAX_ITEMS = 1024  # of each list in a report
MAX_NAME = 256

_AGENTS_STEPS = (Step.RESET, Step.REBOOT, Step.CHECK)
_NODE_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)

_Context = grpc.aio.ServicerContext[agent_pb2.AgentMessage, agent_pb2.AgentOrders]


class _Stream:
    def __init__(self, context: _Context) -> None:
        self.reads_on_request = self.takes_repairs = False
        self._order = ""  # the id of the one that was last sent, while it stands
        self._context, self._unsent = context, agent_pb2.AgentOrders()
        self._sending: asyncio.Task[None] | None = None

    def ask(self, serial: int) -> None:
        self._unsent.reading = serial
        self._flush()

    def release(self, faults: tuple[ReleasedFault, ...]) -> None:
        del self._unsent.releases[:]
        self._unsent.releases.extend(agent_pb2.AgentOrders.Release(**asdict(f)) for f in faults)
        self._flush()

    def repair(self, order: RepairOrder) -> None:
        self._order = order.id
        self._unsent.repair.CopyFrom(
            agent_pb2.AgentOrders.Repair(
                id=order.id, step=order.step, boot=order.boot, devices=order.devices
            )
        )
        self._flush()

    def withdraw_all_but(self, order: RepairOrder | None) -> None:
        if self._order and not (order and order.id == self._order):
            self._unsent.ClearField("repair")
            self._unsent.withdrawn, self._order = self._order, ""
            self._flush()

    def _flush(self) -> None:
        if self._sending is None or self._sending.done():  # gRPC takes one write at a time
            self._sending = asyncio.create_task(self._send())

    async def _send(self) -> None:
        with suppress(grpc.aio.BaseError):  # the stream has ended
            while (orders := self._unsent).ByteSize():
                self._unsent = agent_pb2.AgentOrders()
                await self._context.write(orders)


class AgentService:
    def __init__(self, engine: Port, heartbeat_period: float) -> None:
        self._engine = engine
        self._orders = agent_pb2.AgentOrders(heartbeat_seconds=heartbeat_period)
        self._newest: dict[str, _Stream] = {}
        engine.listen(self._hear)

    def _hear(self, effect: Effect) -> None:
        """If no agent is connected, a reading times out, and the rest is sent again later."""
        if isinstance(effect, RepairOrdered) and effect.order.executor is Executor.AGENT:
            if (stream := self._newest.get(effect.node)) and stream.takes_repairs:
                stream.repair(effect.order)
        elif isinstance(effect, NodeChanged):
            if stream := self._newest.get(effect.node.name):
                stream.withdraw_all_but(effect.node.repair.order if effect.node.repair else None)
        elif isinstance(effect, ReadingAsked | FaultsReleased):
            stream = self._newest.get(effect.node)
            if stream is None or not stream.reads_on_request:
                return
            if isinstance(effect, ReadingAsked):
                stream.ask(effect.serial)
            else:
                stream.release(effect.faults)

    def add_to(self, server: grpc.aio.Server) -> None:
        agent_pb2_grpc.add_NodeAgentsServicer_to_server(self, server)  # type: ignore[arg-type]

    async def Attend(self, _messages: object, context: _Context) -> None:
        try:
            await self._serve(context)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    async def _serve(self, context: _Context) -> None:
        first = await context.read()  # the guard has limited the wait for it
        if not isinstance(first, agent_pb2.AgentMessage):
            return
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
            stream.takes_repairs, answer = bool(first.report.steps), _answer(node, first)
            del first  # a parsed report takes kilobytes, and the stream lasts
            while True:
                await self._engine.room()
                # A report delayed on an old connection must not undo a newer one.
                if self._newest.get(node) is not stream:
                    await context.abort(grpc.StatusCode.ABORTED, f"another agent reports {node}")
                self._engine.post(event)
                if answer:
                    self._engine.post(answer)
                message = await context.read()
                if not isinstance(message, agent_pb2.AgentMessage):
                    return
                report = _decode(message.report) if message.HasField("report") else None
                event = AgentReported(node, report, origin, message.answers) if report else beat
                answer = _answer(node, message)
                del message
        finally:
            if self._newest.get(node) is stream:
                del self._newest[node]
                self._engine.post(AgentDisconnected(node))


def _answer(node: str, message: agent_pb2.AgentMessage) -> RepairAnswered | None:
    if not message.HasField("repair") or not (answer := message.repair).order:
        return None
    return RepairAnswered(node, _name(answer.order, "an order's id"), clean_text(answer.error))


def _decode(report: agent_pb2.AgentReport) -> Report:
    if report.ByteSize() > MAX_REPORT_BYTES:
        raise ValueError(f"the report is over {MAX_REPORT_BYTES} bytes")
    holders = (*report.holders, *report.instances)
    lists: tuple[Sized, ...] = (report.devices, report.faults, report.probe_errors, report.ports)
    lists += report.holders, report.instances, *(holder.devices for holder in holders)
    if max(map(len, lists)) > MAX_ITEMS:
        raise ValueError(f"a list in the report has over {MAX_ITEMS} items")
    if len({device.id for device in report.devices}) < len(report.devices):
        raise ValueError("two devices have the same id")
    return Report(
        faults=tuple(map(_decode_fault, report.faults)),
        devices=tuple(map(_decode_device, report.devices)),
        probe_errors=tuple(
            (_name(e.probe, "a probe"), clean_text(e.cause)) for e in report.probe_errors
        ),
        holders=_decode_holders(report.holders),
        instances=_decode_holders(report.instances),
        boot=clean_text(report.boot, MAX_NAME),
        ports=tuple(_decode_port(port.part, port.unit) for port in report.ports),
        steps=_decode_steps(report.steps),
        serial=clean_text(report.serial, MAX_NAME),
    )


def _decode_steps(names: Container[str]) -> frozenset[Step]:
    """A newer agent may know more steps."""
    return _shared(frozenset(step for step in _AGENTS_STEPS if step in names))


@cache  # most nodes are alike
def _shared(steps: frozenset[Step]) -> frozenset[Step]:
    return steps


def _decode_holders(
    holders: Iterable[agent_pb2.AgentReport.Holder],
) -> tuple[tuple[str, str, tuple[str, ...]], ...]:
    return tuple(
        (
            _name(holder.namespace, "a namespace"),
            _name(holder.pod, "a pod name"),
            tuple(_name(device, "a device id") for device in holder.devices),
        )
        for holder in holders
    )


@lru_cache(maxsize=256)  # most nodes are alike
def _decode_port(part: str, unit: str) -> tuple[Part, str]:
    if part not in (Part.HOST, Part.NETWORK):
        raise ValueError("a port's part must be host or network")
    return Part(part), _name(unit, "a port's unit")


def _decode_device(device: agent_pb2.AgentReport.Device) -> Device:
    alike = _decode_alike(device.id, device.model, device.bus, device.resource, device.virtual)
    if not (device.uuid or device.serial):
        return alike
    uuid, serial = clean_text(device.uuid, MAX_NAME), clean_text(device.serial, MAX_NAME)
    return replace(alike, uuid=uuid, serial=serial)


@lru_cache(maxsize=256)  # most nodes are alike
def _decode_alike(id_: str, model: str, bus: str, resource: str, virtual: bool) -> Device:
    texts = clean_text(model), clean_text(bus), clean_text(resource)
    return Device(_name(id_, "a device id"), *texts, virtual)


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
        instance=clean_text(fault.instance, MAX_NAME),
        ambiguous=fault.ambiguous,
    )


def _name(value: str, what: str) -> str:
    if not 0 < len(value) <= MAX_NAME or not value.isprintable():
        raise ValueError(f"{what} must be 1 to {MAX_NAME} printable characters")
    return value
