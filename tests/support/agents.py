"""A real agent service on loopback, and real agent processes that report to it."""

import asyncio
import fcntl
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

from clusterd.core.model.effects import ReadingAsked, RepairOrdered
from clusterd.core.model.events import AgentBeat, AgentReported, RepairAnswered
from clusterd.core.model.repairs import Executor, RepairOrder, Step
from clusterd.rpc.agents import AgentService
from clusterd.rpc.server import make_server


class Listener:
    """Stands where the engine would, and keeps what is posted."""

    def __init__(self):
        self.events = []
        self.has_room = asyncio.Event()
        self.has_room.set()
        self.address = ""

    def listen(self, listener):
        self.tell = listener

    def ask(self, serial):
        self.tell(ReadingAsked(self.events[0].node, serial))

    @property
    def answers(self):
        """The reports that answer a request, by its serial."""
        reported = (event for event in self.events if isinstance(event, AgentReported))
        return {event.answers: event.report for event in reported if event.answers}

    async def answer(self, serial):
        await self.until(lambda: serial in self.answers)
        return self.answers[serial]

    def order(self, name, step, *devices, boot=None):
        boot = self.reports[-1].boot if boot is None else boot
        order = RepairOrder(name, Step(step), Executor.AGENT, boot, devices)
        self.tell(RepairOrdered(self.events[0].node, order))

    async def result(self, name, since=0):
        """Returns an order's error, and the report that came with it."""

        def found():
            for at, event in list(enumerate(self.events))[since:]:
                if isinstance(event, RepairAnswered) and event.order == name:
                    return event.error, self.events[at - 1].report
            return None

        await self.until(found)
        return found()

    async def carry_out(self, name, step, *devices, boot=None):
        since = len(self.events)
        self.order(name, step, *devices, boot=boot)
        return await self.result(name, since)

    def post(self, event):
        self.events.append(event)

    async def room(self):
        await self.has_room.wait()

    @property
    def reports(self):
        return [event.report for event in self.events if isinstance(event, AgentReported)]

    @property
    def beats(self):
        return sum(isinstance(event, AgentBeat) for event in self.events)

    async def until(self, condition, within=30):
        try:
            async with asyncio.timeout(within):
                while not condition():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        except TimeoutError:
            raise AssertionError(f"still {self.reports[-1:]}") from None

    async def report(self, condition=lambda report: True):
        """Waits until the latest report meets the condition."""
        await self.until(lambda: self.reports and condition(self.reports[-1]))
        return self.reports[-1]


@asynccontextmanager
async def listening(address="127.0.0.1:0", heartbeat=0.05):
    listener, server = Listener(), make_server()
    AgentService(listener, heartbeat).add_to(server)
    listener.address = f"{address.rpartition(':')[0]}:{server.add_insecure_port(address)}"
    await server.start()
    try:
        yield listener
    finally:
        await server.stop(None)


@contextmanager
def noded(*flags, env=None):
    command = [sys.executable, "-m", "clusterd", "noded", *map(str, flags)]
    with subprocess.Popen(command, env=env) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


def append(path, *lines):
    with path.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def is_open(host):
    """Whether some process has the stand-in for NVML open."""
    with (host.root / "knobs/open.0").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
