"""The service that `clusterd launch` connects to."""

import asyncio
import itertools
import math

import grpc

from clusterd.bounds import clean_text
from clusterd.core.model.effects import Effect, JobChanged, JobForgotten
from clusterd.core.model.events import CheckFailed, Status
from clusterd.drivers.launcher import protocol
from clusterd.engine.port import Port, UnavailableError
from clusterd.rpc import launcher_codec as codec
from clusterd.rpc.callers import origin_of
from clusterd.rpc.launcher_streams import Context, JobStreams, Stream
from clusterd.rpc.step_times import Assembler
from clusterd.wire import launch_pb2 as wire
from clusterd.wire import launch_pb2_grpc

SILENCE = 20
_CHECKS = 4  # within `SILENCE`

_CODES = {
    Status.LOADING: grpc.StatusCode.UNAVAILABLE,
    Status.UNKNOWN_JOB: grpc.StatusCode.NOT_FOUND,
    Status.NOT_REGISTERED: grpc.StatusCode.FAILED_PRECONDITION,
    Status.TOO_MANY: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Status.BUSY: grpc.StatusCode.ABORTED,
}


class LauncherService:
    def __init__(self, engine: Port) -> None:
        self._engine = engine
        self._numbers = itertools.count(1)
        self._orders: dict[str, protocol.Orders] = {}
        self._jobs: dict[str, JobStreams] = {}
        self._assemblers: dict[str, Assembler | None] = {}  # of the jobs that have not ended
        self._next_check: asyncio.TimerHandle | None = None
        engine.listen(self._hear)

    def add_to(self, server: grpc.aio.Server) -> None:
        launch_pb2_grpc.add_LaunchersServicer_to_server(self, server)  # type: ignore[arg-type]

    def _hear(self, effect: Effect) -> None:
        if isinstance(effect, protocol.Ordered):
            self._orders[effect.job] = effect.orders
            if job := self._jobs.get(effect.job):
                job.order(effect.orders)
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
                stream.missed += 1
                if stream.missed > _CHECKS:
                    stream.end(TimeoutError())
        later = asyncio.get_running_loop().call_later
        self._next_check = later(SILENCE / _CHECKS, self._check_silence) if self._jobs else None

    async def Attend(self, _messages: object, context: Context) -> None:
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

    def _register(self, name: str, stream: Stream) -> JobStreams:
        job, launcher = self._jobs.get(name), stream.launcher
        if job is None or job.size != (launcher.sizes, launcher.ranks_per_pod):
            if job:
                job.end()
            job = JobStreams(self._engine, name, launcher, self._orders.get(name))
            self._jobs[name] = job
        job.add(stream)
        if self._next_check is None:
            self._check_silence()
        return job

    async def _serve(self, first: wire.LauncherMessage, context: Context) -> None:
        name, launcher = codec.job_of(first.identity), codec.read_launcher(first.identity)
        status = codec.read_status(first.status, launcher)
        stream = Stream(next(self._numbers), launcher, context)
        request = protocol.LauncherJoined(
            name, launcher, status, stream.number, origin=origin_of(context)
        )
        try:
            reply = await self._engine.ask(request)
            if reply.status is not Status.OK:
                code = _CODES.get(reply.status, grpc.StatusCode.INVALID_ARGUMENT)
                await context.abort(code, reply.text)
            await self._attend(name, self._register(name, stream), stream)
        finally:
            self._engine.post(protocol.LauncherLeft(name, stream.number))

    async def _attend(self, name: str, job: JobStreams, stream: Stream) -> None:
        """Returns when the stream ends. The launcher then reconnects, and learns why."""
        listening = asyncio.create_task(self._listen(name, job, stream))
        try:
            error = await stream.ended
            if stream.writer:  # a call that ends in the middle of a write sends no status at all
                await asyncio.wait([stream.writer])
            if error:
                raise error
        finally:
            listening.cancel()
            job.remove(stream)
            if not job.streams and self._jobs.get(name) is job:
                del self._jobs[name]

    async def _listen(self, name: str, job: JobStreams, stream: Stream) -> None:
        try:
            while isinstance(message := await stream.context.read(), wire.LauncherMessage):
                if message.HasField("status"):
                    job.take_status(stream, message.status)
                if message.HasField("times") or message.failed_check:
                    stream.missed = -math.inf  # it is the server that may keep it waiting
                    await self._take_news(name, stream.launcher, message)
                stream.missed = 0
                del message  # a parsed one takes kilobytes, and the next may be long in coming
        except Exception as error:
            stream.end(error)
        else:
            job.post_status(stream)
            stream.end()

    async def _take_news(
        self, name: str, launcher: protocol.Launcher, message: wire.LauncherMessage
    ) -> None:
        if message.HasField("times"):
            await self._take_times(name, message.times)
        if message.failed_check:
            text = clean_text(message.failed_check, codec.MAX_TEXT)
            orders = self._orders.get(name)
            members = orders.members if orders else {}
            await self._engine.room()
            self._engine.post(CheckFailed(name, members.get(launcher.id, launcher.pod_rank), text))
