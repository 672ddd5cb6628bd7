"""Thousands of agents in one process, each with a connection and a loopback address of its own.

They keep `noded`'s timing but write HTTP/2's frames themselves: as many grpcio channels would take
more of the machine than the server that is being measured.
"""

import asyncio
import ipaddress
import random
import time
from contextlib import suppress
from typing import NamedTuple
from uuid import NAMESPACE_DNS, uuid5

from clusterd.noded.link import FIRST_RETRY, LAST_RETRY, REFRESH_PERIOD
from clusterd.wire.agent_pb2 import DESCRIPTOR, AgentMessage, AgentOrders, AgentReport

_PORTS = [AgentReport.Port(part="host", unit=f"mlx5_{number}") for number in range(8)]
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY = 0, 1, 3, 4, 6, 7
_ACK = _END_STREAM = 1
_END_HEADERS = 4
_REQUEST = {
    ":method": "POST",
    ":scheme": "http",
    ":path": f"/{DESCRIPTOR.services_by_name['NodeAgents'].full_name}/Attend",
    ":authority": "clusterd",
    "content-type": "application/grpc",
    "te": "trailers",
}


def _frame(kind, payload=b"", flags=0, stream=0):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _message(message):
    body = message.SerializeToString()
    return _frame(_DATA, b"\0" + len(body).to_bytes(4) + body, stream=1)


_LITERALS = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in _REQUEST.items()).encode()
_OPENING = (
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    + _frame(_SETTINGS)
    + _frame(_HEADERS, _LITERALS, _END_HEADERS, stream=1)
)
_HEARTBEAT = _message(AgentMessage())


class Hardware(NamedTuple):
    model: str
    resource: str
    fault_code: str


ASCEND = Hardware("Ascend910", "huawei.com/Ascend910", "8C084E00")
NVIDIA = Hardware("NVIDIA H100", "nvidia.com/gpu", "79")


class _Stream(asyncio.Protocol):
    def __init__(self, agent):
        self.closed = asyncio.Event()
        self._agent, self._unread, self._timer = agent, b"", None
        self._refresh = time.monotonic() + REFRESH_PERIOD * random.random()  # as after hours

    def connection_made(self, transport):
        self.transport = transport
        transport.write(_OPENING + self._agent.report())

    def connection_lost(self, _):
        if self._timer:
            self._timer.cancel()
        self.closed.set()

    def data_received(self, data):
        data = self._unread + data
        while len(data) >= 9 and len(data) >= (end := 9 + int.from_bytes(data[:3])):
            self._take(data[3], data[4], data[9:end])
            data = data[end:]
        self._unread = data

    def _take(self, kind, flags, payload):
        if kind in (_SETTINGS, _PING) and not flags & _ACK:
            self.transport.write(_frame(kind, payload if kind == _PING else b"", _ACK))
        elif kind == _DATA and payload:
            self._agent.stream, self._agent.greeted = self, time.time()
            self._wait(AgentOrders.FromString(payload[5:]).heartbeat_seconds)
        elif kind in (_RESET, _GO_AWAY) or (kind == _HEADERS and flags & _END_STREAM):
            self.transport.close()

    def _wait(self, period):
        self._timer = asyncio.get_running_loop().call_later(period, self._beat, period)

    def _beat(self, period):
        is_due = time.monotonic() > self._refresh
        self._refresh += REFRESH_PERIOD * is_due
        self.transport.write(self._agent.report() if is_due else _HEARTBEAT)
        self._wait(period)


class _Agent:
    def __init__(self, node, address, hardware):
        self.faults, self.stream, self.greeted = [], None, 0
        self._node, self._address, self._hardware = node, address, hardware

    def report(self):
        kind = {"model": self._hardware.model, "resource": self._hardware.resource}
        devices = [{"id": str(n), "bus": f"0000:{n}1:00.0", **kind} for n in range(8)]
        report = AgentReport(devices=devices, faults=self.faults, boot=self._node, ports=_PORTS)
        for device in report.devices:
            device.uuid = f"GPU-{uuid5(NAMESPACE_DNS, self._node + device.id)}"
        return _message(AgentMessage(node=self._node, report=report))

    async def run(self, port):
        retry, connect = FIRST_RETRY, asyncio.get_running_loop().create_connection
        await asyncio.sleep(random.uniform(0, LAST_RETRY))
        while True:
            began = time.monotonic()
            with suppress(OSError):
                ends = {"host": "127.0.0.1", "port": port, "local_addr": (self._address, 0)}
                _, stream = await connect(lambda: _Stream(self), **ends)
                await stream.closed.wait()
            self.stream = None
            if time.monotonic() - began > LAST_RETRY:
                retry = FIRST_RETRY
            await asyncio.sleep(random.uniform(retry / 4, retry))
            retry = min(2 * retry, LAST_RETRY)


class Agents:
    def __init__(self, nodes, port, hardware):
        self._code = hardware.fault_code
        first = ipaddress.ip_address("127.1.0.1")
        self._agents = {
            node: _Agent(node, str(first + n), hardware) for n, node in enumerate(nodes)
        }
        self._tasks = [asyncio.create_task(agent.run(port)) for agent in self._agents.values()]

    def last_greeted(self):
        """When the last one got its stream, or None while one has none."""
        agents = self._agents.values()
        return max(agent.greeted for agent in agents) if all(a.stream for a in agents) else None

    def report(self, nodes, level):
        """A fault of that level on each node, or none. Returns when the first was sent."""
        began = time.time()
        fault = {"code": self._code, "level": level, "part": "device", "unit": "0", "since": began}
        for agent in map(self._agents.get, nodes):
            agent.faults = [fault] if level else []
            if agent.stream:
                agent.stream.transport.write(agent.report())
        return began

    def hang_up(self, count):
        for agent in random.sample(list(self._agents.values()), count):
            if agent.stream:
                agent.stream.transport.abort()
