"""The service that `clusterd launch` attends."""

import asyncio
import itertools
from dataclasses import dataclass, field
from typing import Any

import grpc

from clusterd.core.effects import Effect, JobForgotten, Ordered
from clusterd.core.events import LauncherJoined, LauncherLeft, LauncherStated, Status
from clusterd.core.gang.model import Launcher, Orders
from clusterd.engine.port import Port, UnavailableError
from clusterd.rpc import launcher_dialect as dialect
from clusterd.wire import launch_pb2 as wire
from clusterd.wire import launch_pb2_grpc

SILENCE = 20

_CODES = {
    Status.LOADING: grpc.StatusCode.UNAVAILABLE,
    Status.UNKNOWN_JOB: grpc.StatusCode.NOT_FOUND,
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


class LauncherService:
    def __init__(self, engine: Port) -> None:
        self._engine = engine
        self._numbers = itertools.count(1)
        self._orders: dict[str, Orders] = {}
        self._streams: dict[str, dict[int, _Stream]] = {}  # by job, then pod rank
        engine.listen(self._take)

    def add_to(self, server: grpc.aio.Server) -> None:
        servicer: Any = self
        launch_pb2_grpc.add_LaunchersServicer_to_server(servicer, server)

    def _take(self, effect: Effect) -> None:
        if isinstance(effect, Ordered):
            self._orders[effect.job] = effect.orders
            for stream in self._streams.get(effect.job, {}).values():
                stream.changed.set()
        elif isinstance(effect, JobForgotten):
            self._orders.pop(effect.job, None)
            for stream in self._streams.pop(effect.job, {}).values():
                _end(stream)

    async def Attend(self, _messages: object, context: _Context) -> None:
        try:
            if first := await _read(context):
                await self._follow(first, context)
        except TimeoutError:
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, f"silent for {SILENCE} s")
        except UnavailableError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    async def _follow(self, first: wire.LauncherMessage, context: _Context) -> None:
        job, launcher = dialect.job_of(first.identity), dialect.read_launcher(first.identity)
        standing = dialect.read_standing(first.status, launcher)
        stream = _Stream(next(self._numbers), launcher)
        listening = None
        try:
            reply = await self._engine.ask(LauncherJoined(job, launcher, standing, stream.number))
            if reply.status is not Status.OK:
                code = _CODES.get(reply.status, grpc.StatusCode.INVALID_ARGUMENT)
                await context.abort(code, reply.text)
            seats = self._streams.setdefault(job, {})
            if earlier := seats.get(launcher.seat):
                _end(earlier)
            seats[launcher.seat] = stream
            listening = asyncio.create_task(self._listen(job, stream, context))
            listening.add_done_callback(lambda _: _end(stream))
            # Never cancelled: a call that ends in the middle of a write sends no status at all.
            await self._instruct(job, stream, context)
            if listening.done():
                listening.result()
        finally:
            if listening:
                listening.cancel()
            seats = self._streams.get(job, {})
            if seats.get(launcher.seat) is stream:
                del seats[launcher.seat]
                if not seats:
                    del self._streams[job]
            self._engine.post(LauncherLeft(job, launcher.seat, stream.number))

    async def _listen(self, job: str, stream: _Stream, context: _Context) -> None:
        while message := await _read(context):
            if message.HasField("status"):
                standing = dialect.read_standing(message.status, stream.launcher)
                await self._engine.room()
                self._engine.post(
                    LauncherStated(job, stream.launcher.seat, standing, stream.number)
                )

    async def _instruct(self, job: str, stream: _Stream, context: _Context) -> None:
        """A launcher whose stream ends dials again, and then learns why."""
        while not stream.ended:
            stream.changed.clear()
            await context.write(dialect.orders_message(self._orders.get(job), stream.launcher))
            await stream.changed.wait()


def _end(stream: _Stream) -> None:
    stream.ended = True
    stream.changed.set()


async def _read(context: _Context) -> wire.LauncherMessage | None:
    async with asyncio.timeout(SILENCE):
        message = await context.read()
    return message if isinstance(message, wire.LauncherMessage) else None
