"""Thousands of agents in one process, each with a connection and a loopback address of its own.

They keep `noded`'s timing, and call as the chart's do: over TLS, with a service account's token.
"""

import asyncio
import ipaddress
import random
import time
from contextlib import suppress
from typing import NamedTuple
from uuid import NAMESPACE_DNS, uuid5

from benchmarks.scale import frames
from benchmarks.scale.stand_in import token_of
from clusterd.noded.link import FIRST_RETRY, LAST_RETRY, REFRESH_PERIOD
from clusterd.wire.agent_pb2 import DESCRIPTOR, AgentMessage, AgentOrders, AgentReport

# With more at once, this process would be too slow to finish any of them in time.
HANDSHAKES = 256
_PORTS = [AgentReport.Port(part="host", unit=f"mlx5_{number}") for number in range(8)]
_PATH = f"/{DESCRIPTOR.services_by_name['NodeAgents'].full_name}/Attend"
_HEARTBEAT = frames.framed(AgentMessage())


class Hardware(NamedTuple):
    model: str
    resource: str
    fault_code: str


ASCEND = Hardware("Ascend910", "huawei.com/Ascend910", "8C084E00")
NVIDIA = Hardware("NVIDIA H100", "nvidia.com/gpu", "79")


class _Agent:
    def __init__(self, node, address, hardware):
        self.faults, self.stream, self.greeted = [], None, 0
        self._node, self._address, self._hardware = node, address, hardware
        self._refresh = time.monotonic() + REFRESH_PERIOD * random.random()  # as after hours
        self._timer = None

    def report(self):
        kind = {"model": self._hardware.model, "resource": self._hardware.resource}
        devices = [{"id": str(n), "bus": f"0000:{n}1:00.0", **kind} for n in range(8)]
        report = AgentReport(devices=devices, faults=self.faults, boot=self._node, ports=_PORTS)
        for device in report.devices:
            device.uuid = f"GPU-{uuid5(NAMESPACE_DNS, self._node + device.id)}"
        return frames.framed(AgentMessage(node=self._node, report=report))

    def _first(self):
        return frames.opening(_PATH, token_of(self._node)) + self.report()

    def _hear(self, stream, message):
        if self.stream is None:
            self.stream, self.greeted = stream, time.time()
            self._wait(AgentOrders.FromString(message).heartbeat_seconds)

    def _wait(self, period):
        self._timer = asyncio.get_running_loop().call_later(period, self._beat, period)

    def _beat(self, period):
        is_due = time.monotonic() > self._refresh
        self._refresh += REFRESH_PERIOD * is_due
        self.stream.send(self.report() if is_due else _HEARTBEAT)
        self._wait(period)

    async def run(self, port, tls, turns):
        retry, connect = FIRST_RETRY, asyncio.get_running_loop().create_connection
        await asyncio.sleep(random.uniform(0, LAST_RETRY))
        while True:
            began = time.monotonic()
            with suppress(OSError):
                ends = {"host": "127.0.0.1", "port": port, "local_addr": (self._address, 0)}
                async with turns:
                    _, stream = await connect(
                        lambda: frames.Stream(self._first, self._hear), **ends, **tls
                    )
                await stream.closed.wait()
            if self._timer:
                self._timer.cancel()
            self.stream = None
            if time.monotonic() - began > LAST_RETRY:
                retry = FIRST_RETRY
            await asyncio.sleep(random.uniform(retry / 4, retry))
            retry = min(2 * retry, LAST_RETRY)


class Agents:
    def __init__(self, nodes, port, keys, hardware):
        self._code, tls = hardware.fault_code, keys.dialling()
        turns = asyncio.Semaphore(HANDSHAKES)
        first = ipaddress.ip_address("127.1.0.1")
        self._agents = {
            node: _Agent(node, str(first + n), hardware) for n, node in enumerate(nodes)
        }
        self._tasks = [
            asyncio.create_task(agent.run(port, tls, turns)) for agent in self._agents.values()
        ]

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
                agent.stream.send(agent.report())
        return began

    def hang_up(self, count):
        for agent in random.sample(list(self._agents.values()), count):
            if agent.stream:
                agent.stream.transport.abort()
