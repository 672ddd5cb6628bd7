"""Serves one job's launchers in batches, which are cheap and let other jobs have their turn.

No stream needs a queue, since only the latest orders and the latest status matter.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import grpc

from clusterd.drivers.launcher import protocol
from clusterd.engine.port import Port
from clusterd.rpc import launcher_codec as codec
from clusterd.wire import launch_pb2 as wire

AT_ONCE = 32  # more would save a little processor time, and keep other jobs waiting
FEW = 16  # so many launchers make no flood, and wait for no room
LONGEST_TURN = 0.1  # seconds; a launcher that does not read must not hold up its peers' orders

Context = grpc.aio.ServicerContext[wire.LauncherMessage, wire.LauncherOrders]


@dataclass(slots=True, eq=False)
class Stream:
    number: int
    launcher: protocol.Launcher
    context: Context
    # Its result is the error to end the call with, if any.
    ended: asyncio.Future[BaseException | None] = field(default_factory=asyncio.Future)
    missed: float = 0  # checks for silence since its last message
    written: wire.LauncherOrders | None = None
    writer: asyncio.Task[None] | None = None

    @property
    def key(self) -> int | str:
        """A newer stream with the same key ends this one."""
        return self.launcher.id if self.launcher.is_movable else self.launcher.pod_rank

    def end(self, error: BaseException | None = None) -> None:
        if not self.ended.done():
            self.ended.set_result(error)


class JobStreams:
    def __init__(
        self, engine: Port, job: str, launcher: protocol.Launcher, orders: protocol.Orders | None
    ) -> None:
        self.size = launcher.sizes, launcher.ranks_per_pod
        self.streams: dict[int | str, Stream] = {}
        self._engine, self._job, self._messages = engine, job, codec.OrderMessages(orders)
        self._behind: OrderedDict[Stream, None] = OrderedDict()  # may lack the latest orders
        self._statuses: dict[Stream, wire.LauncherStatus] = {}  # that the core has yet to get
        self._writers: set[asyncio.Task[None] | None] = set()
        self._turn: asyncio.TimerHandle | None = None
        self._posting: asyncio.Task[None] | None = None
        self._may_post = asyncio.Event()
        self._may_post.set()

    def add(self, stream: Stream) -> None:
        if earlier := self.streams.get(stream.key):
            earlier.end()
        self.streams[stream.key] = stream
        self._send([stream])

    def remove(self, stream: Stream) -> None:
        self.post_status(stream)
        if self.streams.get(stream.key) is stream:
            del self.streams[stream.key]

    def end(self) -> None:
        for stream in self.streams.values():
            stream.end()

    def order(self, orders: protocol.Orders) -> None:
        is_new = orders.generation != self._messages.orders.generation
        # No rank trains until the last has its order, so the answers of the first can wait.
        if is_new and orders.kind is protocol.OrderKind.RUN:
            self._may_post.clear()
        else:
            self._may_post.set()
        self._messages = codec.OrderMessages(orders)
        self._send(self.streams.values())

    def _send(self, streams: Iterable[Stream]) -> None:
        self._behind |= dict.fromkeys(streams)
        for _ in range(min(AT_ONCE - len(self._writers), len(self._behind))):
            self._writers.add(asyncio.create_task(self._write()))
        if self._behind and self._turn is None:
            self._turn = asyncio.get_running_loop().call_later(LONGEST_TURN, self._replace_writers)

    def _replace_writers(self) -> None:
        """Some may be stuck in a write. Each ends after the one that it is at."""
        self._writers, self._turn = set(), None
        self._send(())

    async def _write(self) -> None:
        task = asyncio.current_task()
        while self._behind and task in self._writers:
            stream, _ = self._behind.popitem(last=False)
            if not self._behind:
                self._may_post.set()
            if stream.writer:  # gRPC takes one write at a time, and that writer will go on
                continue
            stream.writer, messages = task, None
            try:
                while messages is not self._messages and not stream.ended.done():
                    messages = self._messages
                    if (message := messages.to(stream.launcher)) != stream.written:
                        stream.written = message
                        await stream.context.write(message)
            except Exception as error:
                stream.end(error)
            stream.writer = None
        self._writers.discard(task)

    def take_status(self, stream: Stream, status: wire.LauncherStatus) -> None:
        self._statuses[stream] = status
        if len(self.streams) <= FEW:
            self.post_status(stream)
        elif self._posting is None or self._posting.done():
            self._posting = asyncio.create_task(self._post_batches())

    async def _post_batches(self) -> None:
        while self._statuses:
            await self._may_post.wait()
            await self._engine.room()
            for stream in list(islice(self._statuses, AT_ONCE)):
                self.post_status(stream)

    def post_status(self, stream: Stream) -> None:
        if (message := self._statuses.pop(stream, None)) is None:
            return
        try:
            status = codec.read_status(message, stream.launcher)
        except ValueError as error:
            stream.end(error)
        else:
            self._engine.post(protocol.LauncherStated(self._job, status, stream.number))
