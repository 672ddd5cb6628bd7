"""The agent's stream to the server."""

import asyncio
import ipaddress
import logging
import random
import re
import time
from contextlib import suppress
from typing import Any, Protocol

import grpc
from msgspec.structs import asdict

from clusterd.access import channels
from clusterd.access.addresses import is_loopback
from clusterd.access.credentials import Credentials
from clusterd.core.model.faults import ReleasedFault, Report
from clusterd.wire import agent_pb2, agent_pb2_grpc

FIRST_RETRY, LAST_RETRY = 0.25, 8.0
GREETING_WAIT = 30
REFRESH_PERIOD = 300  # the whole report is sent again, in case the server dropped it
REPORT_SPACING = 0.02  # a flood of changes becomes at most 50 reports a second

log = logging.getLogger(__name__)


class OrderHandler(Protocol):
    def release_and_read(self, releases: list[ReleasedFault]) -> None: ...
    def repair(self, order: agent_pb2.AgentOrders.Repair) -> None: ...
    def withdraw(self, order: str) -> None: ...


def target(server: str, default_port: int = 8899) -> str:
    """Returns `HOST:PORT` for gRPC. `server` is a name or an address, with or without a port."""
    server = server.strip()
    with suppress(ValueError):
        return f"[{ipaddress.IPv6Address(server)}]:{default_port}"
    parts = re.fullmatch(r"(\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\]|[\w.-]+)(?::(\d{1,5}))?", server, re.A)
    if not parts or not 0 < int(parts[2] or default_port) < 65536:
        raise ValueError(f"{server!r} is not HOST, HOST:PORT or [IPV6]:PORT")
    return f"{parts[1]}:{parts[2] or default_port}"


class Link:
    """Holds only the latest report, so nothing piles up while the server is away."""

    def __init__(self, address: str, node: str, credentials: Credentials) -> None:
        self._address, self._credentials = address, credentials
        self._node = node
        self._report = Report()
        self._changed = asyncio.Event()
        self._problem = ""
        self._asked = self._answered = 0  # serial numbers of the server's requests
        self._repaired: agent_pb2.AgentMessage.RepairAnswer | None = None  # the latest
        self._is_repair_sent = False

    @property
    def is_trusted(self) -> bool:
        """Whether the network cannot pose as the server. A token proves only who the agent is."""
        host = self._address.rpartition(":")[0]
        with suppress(ValueError):
            return self._credentials.uses_tls or host == "localhost" or is_loopback(host)
        return False

    def offer(self, report: Report) -> None:
        self._report = report
        self._changed.set()

    def answer(self) -> None:
        """Marks the latest report as the answer to the server's pending request, if any."""
        if self._asked:
            self._asked, self._answered = 0, self._asked
            self._changed.set()

    def answer_repair(self, order: str, error: str) -> None:
        """The answer goes with the latest report, and again on each new stream."""
        self._repaired = agent_pb2.AgentMessage.RepairAnswer(order=order, error=error)
        self._is_repair_sent = False
        self._changed.set()

    def decline(self) -> None:
        self._asked = self._answered = 0

    async def run(self, handler: OrderHandler) -> None:
        address, retry = f"dns:///{self._address}", FIRST_RETRY
        while True:
            began = time.monotonic()
            try:
                async with channels.connect(address, self._credentials, grpc.aio) as channel:
                    problem = await self._stream(channel, handler)
            except ValueError as error:  # a file of its credentials is being replaced
                problem = str(error)
            if problem != self._problem:
                self._problem = problem
                log.warning("no stream to %s, trying again: %s", self._address, problem)
            if time.monotonic() - began > LAST_RETRY:
                retry = FIRST_RETRY
            await asyncio.sleep(random.uniform(retry / 4, retry))
            retry = min(2 * retry, LAST_RETRY)

    async def _stream(self, channel: grpc.aio.Channel, handler: OrderHandler) -> str:
        """Returns why the stream ended."""
        metadata = channels.metadata(self._credentials)
        call = agent_pb2_grpc.NodeAgentsStub(channel).Attend(metadata=metadata)
        try:
            async with asyncio.timeout(GREETING_WAIT):
                first = self._take()
                first.node, first.reads_on_request = self._node, True
                await _write(call, first)
                orders = await call.read()
            if isinstance(orders, agent_pb2.AgentOrders):
                self._problem = ""
                log.info("reporting %s to %s", self._node, self._address)
                async with asyncio.TaskGroup() as group:
                    sending = group.create_task(self._send(call, orders.heartbeat_seconds))
                    await self._listen(call, handler)
                    sending.cancel()
            return await call.details() or "the server closed it"
        except grpc.aio.AioRpcError as error:
            return error.details() or error.code().name
        except TimeoutError:
            return f"no answer within {GREETING_WAIT} s"
        finally:
            call.cancel()
            self.decline()  # the next server counts its requests anew
            self._is_repair_sent = False

    async def _listen(self, call: Any, handler: OrderHandler) -> None:
        with suppress(grpc.aio.AioRpcError):  # the call's status tells why
            while isinstance(orders := await call.read(), agent_pb2.AgentOrders):
                self._asked = orders.reading or self._asked
                if orders.reading or orders.releases:
                    handler.release_and_read(
                        [ReleasedFault(r.key, r.since, r.age, r.timed) for r in orders.releases]
                    )
                if orders.withdrawn:
                    handler.withdraw(orders.withdrawn)
                if orders.repair.id:
                    handler.repair(orders.repair)

    async def _send(self, call: Any, period: float) -> None:
        period = min(period, REFRESH_PERIOD) if period >= 0.01 else 1
        refresh = time.monotonic() + REFRESH_PERIOD * random.uniform(0.5, 1)
        while not call.done():
            with suppress(TimeoutError):
                async with asyncio.timeout(period):
                    await self._changed.wait()
            if self._changed.is_set() or time.monotonic() > refresh:
                refresh = time.monotonic() + REFRESH_PERIOD
                await _write(call, self._take())
                await asyncio.sleep(REPORT_SPACING)
            else:
                await _write(call, agent_pb2.AgentMessage())

    def _take(self) -> agent_pb2.AgentMessage:
        self._changed.clear()
        report, wire = self._report, agent_pb2.AgentReport
        message = wire(
            devices=[wire.Device(**asdict(device)) for device in report.devices],
            faults=[wire.Fault(**asdict(fault)) for fault in report.faults],
            probe_errors=[wire.ProbeError(probe=p, cause=c) for p, c in report.probe_errors],
            holders=[wire.Holder(namespace=n, pod=p, devices=d) for n, p, d in report.holders],
            instances=[wire.Holder(namespace=n, pod=p, devices=d) for n, p, d in report.instances],
            boot=report.boot,
            ports=[wire.Port(part=part, unit=unit) for part, unit in report.ports],
            steps=sorted(report.steps),
            serial=report.serial,
        )
        answers, self._answered = self._answered, 0
        repaired, self._is_repair_sent = None if self._is_repair_sent else self._repaired, True
        return agent_pb2.AgentMessage(report=message, answers=answers, repair=repaired)


async def _write(call: Any, message: agent_pb2.AgentMessage) -> None:
    # A write fails only once the call has ended, and the call's status tells why.
    with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
        await call.write(message)
