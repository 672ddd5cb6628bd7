"""The private link between `clusterd run` and its server: a socket pair that has no address.

Each frame is a batch, so the deletions of one decision are carried out together.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import TypeVar

import msgspec

from clusterd.core.model import effects, events

_SIZE_BYTES = 4
_MAX_BACKLOG = 64 * 1024 * 1024

Message = TypeVar("Message")
LocalWrite = effects.DeletePod | effects.EndJob


class Applied(events.Event, frozen=True):
    """Stands for `Written`, whose abstract field cannot be decoded."""

    write: LocalWrite


class ContainerFailed(events.Event, frozen=True):
    job: str
    pod: str
    node: str
    output: bytes

    async def read(self) -> bytes:
        return self.output


ToServer = (
    events.NodeSeen
    | events.JobSeen
    | events.JobGone
    | events.PodSeen
    | events.PodGone
    | events.Synced
    | events.RepairAnswered
    | Applied
    | ContainerFailed
)
FromServer = (
    LocalWrite
    | effects.NodeChanged
    | effects.JobChanged
    | effects.CaughtUp
    | effects.IncidentChanged
    | effects.Journaled
    | effects.RepairOrdered
)


class Link:
    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._writer: asyncio.StreamWriter | None = None
        self._batch: list[object] = []

    def send(self, message: object) -> None:
        """What is sent in one turn of the loop, or before `batches` runs, arrives as one batch."""
        if not self._batch:
            asyncio.get_running_loop().call_soon(self._flush)
        self._batch.append(message)

    async def batches(
        self, decoder: msgspec.msgpack.Decoder[list[Message]]
    ) -> AsyncIterator[list[Message]]:
        """Ends when the other side closes the link."""
        reader, self._writer = await asyncio.open_unix_connection(sock=self._end)
        self._flush()
        try:
            with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    size = int.from_bytes(await reader.readexactly(_SIZE_BYTES))
                    yield decoder.decode(await reader.readexactly(size))
        finally:
            self._writer.transport.abort()

    def _flush(self) -> None:
        if self._writer is None or not self._batch:
            return
        frame, self._batch = msgspec.msgpack.encode(self._batch), []
        if self._writer.transport.get_write_buffer_size() > _MAX_BACKLOG:
            self._writer.transport.abort()  # the next server starts from a snapshot
        if not self._writer.is_closing():
            self._writer.write(len(frame).to_bytes(_SIZE_BYTES) + frame)
