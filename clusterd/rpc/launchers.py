"""The service that `clusterd launch` connects to."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import grpc

from clusterd.bounds import clean_text
from clusterd.core.model.effects import Effect, JobChanged, JobForgotten
from clusterd.core.model.events import CheckFailed, Status
from clusterd.drivers.launcher import protocol
from clusterd.engine.port import Port, UnavailableError
from clusterd.rpc import launcher_codec as codec
from clusterd.rpc.callers import origin_of
from clusterd.rpc.step_times import Assembler
from clusterd.wire import launch_pb2 as wire
from clusterd.wire import launch_pb2_grpc

SILENCE = 20
# How many of one job's launchers are served at a time, so that other jobs get a turn.
AT_ONCE = 8
LONGEST_TURN = 1  # seconds; a launcher that does not read must not hold up its peers' orders
_CHECKS = 4  # within `SILENCE`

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
    """One launcher's stream. It needs no queue, since only the latest orders matter."""

    number: int
    launcher: protocol.Launcher
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    ended: bool = False
    missed: int | None = None  # checks that have passed while a message is awaited

    @property
    def key(self) -> int | str:
        """A newer stream with the same key ends this one."""
        return self.launcher.id if self.launcher.is_movable else self.launcher.pod_rank

    @property
    def is_silent(self) -> bool:
        return (self.missed or 0) > _CHECKS

    def end(self) -> None:
        self.ended = True
        self.changed.set()


class _Job:
    """The streams of one job."""

    def __init__(self, launcher: protocol.Launcher) -> None:
        self.size = launcher.sizes, launcher.ranks_per_pod
        self.streams: dict[int | str, _Stream] = {}
        self.report_slots = asyncio.Semaphore(AT_ONCE)
        self._send_slots = asyncio.Semaphore(AT_ONCE)

    @asynccontextmanager
    async def send_slot(self) -> AsyncIterator[None]:
        """Limits concurrent sends, or their answers would flood the queue that all calls share."""
        await self._send_slots.acquire()
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        turn.add_done_callback(lambda _: self._send_slots.release())
        limit = loop.call_later(LONGEST_TURN, turn.cancel)
        try:
            yield
        finally:
            limit.cancel()
            turn.cancel()

    def end(self) -> None:
        for stream in self.streams.values():
            stream.end()


class LauncherService:
    def __init__(self, engine: Port) -> None:
        self._engine = engine
        self._numbers = itertools.count(1)
        self._orders: dict[str, protocol.Orders] = {}
        self._jobs: dict[str, _Job] = {}
        self._assemblers: dict[str, Assembler | None] = {}  # of the jobs that have not ended
        self._next_check: asyncio.TimerHandle | None = None
        engine.listen(self._hear)

    def add_to(self, server: grpc.aio.Server) -> None:
        launch_pb2_grpc.add_LaunchersServicer_to_server(self, server)  # type: ignore[arg-type]

    def _hear(self, effect: Effect) -> None:
        if isinstance(effect, protocol.Ordered):
            self._orders[effect.job] = effect.orders
            if job := self._jobs.get(effect.job):
                for stream in job.streams.values():
                    stream.changed.set()
        elif isinstance(effect, JobChanged) and effect.job.finished is None:
            self._assemblers.setdefault(effect.job.spec.id, None)
        elif isinstance(effect, JobChanged):
            self._assemblers.pop(effect.job.spec.id, None)
        elif isinstance(effect, JobForgotten):
            self._orders.pop(effect.job, None)
            if job := self._jobs.pop(effect.job, None):
                job.end()

    def _check_silence(self) -> None:
        """Ends silent streams. It counts checks, not seconds: a stall leaves heartbeats unread."""
        for job in self._jobs.values():
            for stream in job.streams.values():
                if stream.missed is not None:
                    stream.missed += 1
                    if stream.is_silent:
                        stream.end()
        later = asyncio.get_running_loop().call_later
        self._next_check = later(SILENCE / _CHECKS, self._check_silence) if self._jobs else None

    async def Attend(self, _messages: object, context: _Context) -> None:
        try:
            first = await context.read()  # the guard has limited the wait for it
            if isinstance(first, wire.LauncherMessage):
                await self._serve(first, context)
        except TimeoutError:
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, f"silent for {SILENCE} s")
        except UnavailableError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    async def ReportTimes(self, request: wire.JobTimes, _: object) -> wire.TimesTaken:
        await self._take_times(request.job, request.times)
        return wire.TimesTaken()

    async def _take_times(self, job: str, times: wire.StepTimes) -> None:
        if job in self._assemblers:
            assembler = self._assemblers[job] = self._assemblers[job] or Assembler(job)
            for step in list(assembler.add(times)):
                await self._engine.room()
                self._engine.post(step)

    def _register(self, name: str, stream: _Stream) -> _Job:
        job, launcher = self._jobs.get(name), stream.launcher
        if job is None or job.size != (launcher.sizes, launcher.ranks_per_pod):
            if job:
                job.end()
            job = self._jobs[name] = _Job(launcher)
        if earlier := job.streams.get(stream.key):
            earlier.end()
        job.streams[stream.key] = stream
        if self._next_check is None:
            self._check_silence()
        return job

    async def _serve(self, first: wire.LauncherMessage, context: _Context) -> None:
        name, launcher = codec.job_of(first.identity), codec.read_launcher(first.identity)
        status = codec.read_status(first.status, launcher)
        stream = _Stream(next(self._numbers), launcher)
        request = protocol.LauncherJoined(
            name, launcher, status, stream.number, origin=origin_of(context)
        )
        listening = None
        try:
            reply = await self._engine.ask(request)
            if reply.status is not Status.OK:
                code = _CODES.get(reply.status, grpc.StatusCode.INVALID_ARGUMENT)
                await context.abort(code, reply.text)
            peers = self._register(name, stream)
            listening = asyncio.create_task(self._read_statuses(name, peers, stream, context))
            listening.add_done_callback(lambda _: stream.end())
            # Never cancelled: a call that ends in the middle of a write sends no status at all.
            await self._send_orders(name, peers, stream, context)
            if listening.done():
                listening.result()
            elif stream.is_silent:
                raise TimeoutError
        finally:
            if listening:
                listening.cancel()
            job = self._jobs.get(name)
            if job and job.streams.get(stream.key) is stream:
                del job.streams[stream.key]
                if not job.streams:
                    del self._jobs[name]
            self._engine.post(protocol.LauncherLeft(name, stream.number))

    async def _read_statuses(
        self, name: str, job: _Job, stream: _Stream, context: _Context
    ) -> None:
        while True:
            stream.missed = 0
            message = await context.read()
            if not isinstance(message, wire.LauncherMessage):
                return
            stream.missed = None
            if message.HasField("status"):
                async with job.report_slots:
                    await self._engine.room()
                status = codec.read_status(message.status, stream.launcher)
                self._engine.post(protocol.LauncherStated(name, status, stream.number))
            if message.HasField("times"):
                await self._take_times(name, message.times)
            if message.failed_check:
                text = clean_text(message.failed_check, codec.MAX_TEXT)
                orders, launcher = self._orders.get(name), stream.launcher
                members = orders.members if orders else {}
                await self._engine.room()
                self._engine.post(
                    CheckFailed(name, members.get(launcher.id, launcher.pod_rank), text)
                )

    async def _send_orders(self, name: str, job: _Job, stream: _Stream, context: _Context) -> None:
        """Sends orders until the stream ends. The launcher then reconnects, and learns why."""
        written = None
        while not stream.ended:
            async with job.send_slot():
                if stream.ended:
                    return
                stream.changed.clear()
                message = codec.orders_message(self._orders.get(name), stream.launcher)
                if message != written:
                    await context.write(written := message)
            await stream.changed.wait()
