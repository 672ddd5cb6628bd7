"""The launcher's stream to the server. It reconnects for as long as the launcher runs."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

import grpc

from clusterd.client.launch.network import address_towards
from clusterd.wire import launch_pb2 as wire
from clusterd.wire.launch_pb2_grpc import LaunchersStub

_HEARTBEAT = 5
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1
_CLOSE_WAIT = 5  # the server takes a large job's last statuses one by one
_FINAL = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.ABORTED)
_REFUSED = (
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAUTHENTICATED,
)


class Outage(NamedTuple):
    cause: str
    refused: bool = False  # the server answered, and may accept a later attempt
    final: bool = False


class Link:
    """Runs the stream, and the callbacks, on a thread of its own."""

    def __init__(
        self,
        server: str,
        channel: grpc.Channel,
        identity: wire.LauncherIdentity,
        status: wire.LauncherStatus,
        ordered: Callable[[wire.LauncherOrders], None],
        lost: Callable[[Outage], None],
        add_news: Callable[[wire.LauncherMessage], None],
    ) -> None:
        self._add_news = add_news
        self._server, self._channel, self._identity = urlsplit(f"//{server}"), channel, identity
        self._status, self._ordered, self._lost = status, ordered, lost
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._attempt = 0
        self._thread = threading.Thread(target=self._stream, daemon=True)
        self._thread.start()

    def send_status(self, status: wire.LauncherStatus) -> None:
        with self._changed:
            self._status = status
            self._changed.notify_all()

    def close(self) -> None:
        """Sends the last status, and closes the stream."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        self._thread.join(_CLOSE_WAIT)
        self._channel.close()

    def _messages(self, address: str, attempt: int) -> Iterator[wire.LauncherMessage]:
        sent = self._status
        first = wire.LauncherMessage(identity=self._identity, status=sent)
        first.identity.address = address
        yield first
        while True:
            with self._changed:
                if self._status is sent and not self._closed.is_set():
                    self._changed.wait(_HEARTBEAT)
                status = self._status
            if attempt != self._attempt or (status is sent and self._closed.is_set()):
                return
            message = wire.LauncherMessage(status=None if status is sent else status)
            self._add_news(message)
            yield message
            sent = status

    def _stream(self) -> None:
        server, pause = self._server, _FIRST_PAUSE
        while not self._closed.is_set():
            outage = Outage("it closed the stream")
            self._attempt += 1
            try:
                address = self._identity.address or address_towards(server.hostname, server.port)
                messages = self._messages(address, self._attempt)
                with contextlib.suppress(ValueError):  # the channel has been closed
                    for orders in LaunchersStub(self._channel).Attend(messages):
                        self._ordered(orders)
                        pause = _FIRST_PAUSE
            except grpc.RpcError as error:
                code = error.code()
                outage = Outage(error.details() or code.name, code in _REFUSED, code in _FINAL)
            except OSError as error:
                outage = Outage(str(error))
            self._lost(outage)
            self._closed.wait(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
