"""Serves one job's launchers in batches, which are cheap and let other jobs have their turn.

No stream needs a queue, since only the latest orders and the latest status matter.
"""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice

import grpc

from clusterd.drivers.launcher import protocol
from clusterd.engine.port import Port
from clusterd.rpc import launcher_codec as codec
from clusterd.wire import launch_pb2 as wire

AT_ONCE = 128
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
        self._sending: asyncio.Task[None] | None = None
        self._posting: asyncio.Task[None] | None = None
        self._is_starting, self._turn = False, 0

    def add(self, stream: Stream) -> None:
        if earlier := self.streams.get(stream.key):
            earlier.end()
        self.streams[stream.key] = stream
        self._send({stream: None})

    def remove(self, stream: Stream) -> None:
        self.post_status(stream)
        if self.streams.get(stream.key) is stream:
            del self.streams[stream.key]

    def end(self) -> None:
        for stream in self.streams.values():
            stream.end()

    def order(self, orders: protocol.Orders) -> None:
        is_new = orders.generation != self._messages.orders.generation
        self._is_starting = is_new and orders.kind is protocol.OrderKind.RUN
        self._messages = codec.OrderMessages(orders)
        self._send(dict.fromkeys(self.streams.values()))

    def _send(self, streams: dict[Stream, None]) -> None:
        self._behind |= streams
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_batches())

    async def _send_batches(self) -> None:
        """Writers are replaced after each turn, since some may be stuck in a write."""
        while self._behind:
            self._turn += 1
            count = min(AT_ONCE, len(self._behind))
            writers = [asyncio.create_task(self._write(self._turn)) for _ in range(count)]
            await asyncio.wait(writers, timeout=LONGEST_TURN)
        self._is_starting = False

    async def _write(self, turn: int) -> None:
        task = asyncio.current_task()
        while self._behind and turn == self._turn:
            stream, _ = self._behind.popitem(last=False)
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

    def take_status(self, stream: Stream, status: wire.LauncherStatus) -> None:
        self._statuses[stream] = status
        if self._posting is None or self._posting.done():
            self._posting = asyncio.create_task(self._post_batches())

    async def _post_batches(self) -> None:
        while self._statuses:
            # No rank trains until the last has its order, so the answers of the first can wait.
            if self._is_starting and self._sending:
                await asyncio.wait([self._sending])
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
