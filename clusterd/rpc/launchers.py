"""The service that `clusterd launch` attends."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc

from clusterd.core.model.effects import Effect, JobForgotten
from clusterd.core.model.events import Status
from clusterd.drivers.launcher.protocol import (
    Launcher,
    LauncherJoined,
    LauncherLeft,
    LauncherStated,
    Ordered,
    Orders,
)
from clusterd.engine.port import Port, UnavailableError
from clusterd.rpc import launcher_dialect as dialect
from clusterd.rpc.callers import origin_of
from clusterd.wire import launch_pb2 as wire
from clusterd.wire import launch_pb2_grpc

SILENCE = 20
# So many of one job's launchers are served at a time, and then other jobs have their turn.
AT_ONCE = 8
LONGEST_TURN = 1  # a launcher that does not read must not keep the orders from its peers
_ROLL_CALLS = 4  # in the time of a silence

_CODES = {
    Status.LOADING: grpc.StatusCode.UNAVAILABLE,
    Status.UNKNOWN_JOB: grpc.StatusCode.NOT_FOUND,
    Status.NOT_REGISTERED: grpc.StatusCode.FAILED_PRECONDITION,
    Status.TOO_MANY: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Status.BUSY: grpc.StatusCode.ABORTED,
}

_Context = grpc.aio.ServicerContext[wire.LauncherMessage, wire.LauncherOrders]


@dataclass
class _Stream:
    """Only the latest orders matter, so a slow reader needs no queue."""

    number: int
    launcher: Launcher
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    ended: bool = False
    missed: int | None = None  # roll calls, while a message is awaited

    @property
    def is_silent(self) -> bool:
        return (self.missed or 0) > _ROLL_CALLS

    def end(self) -> None:
        self.ended = True
        self.changed.set()


class _Job:
    """The streams of one job, by pod rank."""

    def __init__(self, launcher: Launcher) -> None:
        self.size = launcher.pods, launcher.ranks_per_pod
        self.streams: dict[int, _Stream] = {}
        self.turns_to_state = asyncio.Semaphore(AT_ONCE)
        self._turns_to_hear = asyncio.Semaphore(AT_ONCE)

    @asynccontextmanager
    async def turn_to_hear(self) -> AsyncIterator[None]:
        """gRPC has one queue for all calls. Orders that outrun it would fill it with answers."""
        await self._turns_to_hear.acquire()
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        turn.add_done_callback(lambda _: self._turns_to_hear.release())
        limit = loop.call_later(LONGEST_TURN, turn.cancel)
        try:
            yield
        finally:
            limit.cancel()
            turn.cancel()

    def tell(self) -> None:
        for stream in self.streams.values():
            stream.changed.set()

    def end(self) -> None:
        for stream in self.streams.values():
            stream.end()


class LauncherService:
    def __init__(self, engine: Port) -> None:
        self._engine = engine
        self._numbers = itertools.count(1)
        self._orders: dict[str, Orders] = {}
        self._jobs: dict[str, _Job] = {}
        self._next_roll_call: asyncio.TimerHandle | None = None
        engine.listen(self._take)

    def add_to(self, server: grpc.aio.Server) -> None:
        servicer: Any = self
        launch_pb2_grpc.add_LaunchersServicer_to_server(servicer, server)

    def _take(self, effect: Effect) -> None:
        if isinstance(effect, Ordered):
            self._orders[effect.job] = effect.orders
            if job := self._jobs.get(effect.job):
                job.tell()
        elif isinstance(effect, JobForgotten):
            self._orders.pop(effect.job, None)
            if job := self._jobs.pop(effect.job, None):
                job.end()

    def _call_the_roll(self) -> None:
        """Calls are counted, not seconds: after a stall, heartbeats wait unread in the sockets."""
        for job in self._jobs.values():
            for stream in job.streams.values():
                if stream.missed is not None:
                    stream.missed += 1
                    if stream.is_silent:
                        stream.end()
        later = asyncio.get_running_loop().call_later
        self._next_roll_call = (
            later(SILENCE / _ROLL_CALLS, self._call_the_roll) if self._jobs else None
        )

    async def Attend(self, _messages: object, context: _Context) -> None:
        try:
            first = await context.read()  # the guard has limited the wait for it
            if isinstance(first, wire.LauncherMessage):
                await self._follow(first, context)
        except TimeoutError:
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, f"silent for {SILENCE} s")
        except UnavailableError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    def _enrol(self, name: str, stream: _Stream) -> _Job:
        job, launcher = self._jobs.get(name), stream.launcher
        if job is None or job.size != (launcher.pods, launcher.ranks_per_pod):
            if job:
                job.end()
            job = self._jobs[name] = _Job(launcher)
        if earlier := job.streams.get(launcher.pod_rank):
            earlier.end()
        job.streams[launcher.pod_rank] = stream
        if self._next_roll_call is None:
            self._call_the_roll()
        return job

    async def _follow(self, first: wire.LauncherMessage, context: _Context) -> None:
        name, launcher = dialect.job_of(first.identity), dialect.read_launcher(first.identity)
        status = dialect.read_standing(first.status, launcher)
        stream = _Stream(next(self._numbers), launcher)
        request = LauncherJoined(name, launcher, status, stream.number, origin=origin_of(context))
        listening = None
        try:
            reply = await self._engine.ask(request)
            if reply.status is not Status.OK:
                code = _CODES.get(reply.status, grpc.StatusCode.INVALID_ARGUMENT)
                await context.abort(code, reply.text)
            peers = self._enrol(name, stream)
            listening = asyncio.create_task(self._listen(name, peers, stream, context))
            listening.add_done_callback(lambda _: stream.end())
            # Never cancelled: a call that ends in the middle of a write sends no status at all.
            await self._instruct(name, peers, stream, context)
            if listening.done():
                listening.result()
            elif stream.is_silent:
                raise TimeoutError
        finally:
            if listening:
                listening.cancel()
            job = self._jobs.get(name)
            if job and job.streams.get(launcher.pod_rank) is stream:
                del job.streams[launcher.pod_rank]
                if not job.streams:
                    del self._jobs[name]
            self._engine.post(LauncherLeft(name, launcher.pod_rank, stream.number))

    async def _listen(self, name: str, job: _Job, stream: _Stream, context: _Context) -> None:
        while True:
            stream.missed = 0
            message = await context.read()
            if not isinstance(message, wire.LauncherMessage):
                return
            stream.missed = None
            if message.HasField("status"):
                async with job.turns_to_state:
                    await self._engine.room()
                status = dialect.read_standing(message.status, stream.launcher)
                self._engine.post(
                    LauncherStated(name, stream.launcher.pod_rank, status, stream.number)
                )

    async def _instruct(self, name: str, job: _Job, stream: _Stream, context: _Context) -> None:
        """A launcher whose stream ends dials again, and then learns why."""
        written = None
        while not stream.ended:
            async with job.turn_to_hear():
                if stream.ended:
                    return
                stream.changed.clear()
                message = dialect.orders_message(self._orders.get(name), stream.launcher)
                if message != written:
                    await context.write(written := message)
            await stream.changed.wait()
