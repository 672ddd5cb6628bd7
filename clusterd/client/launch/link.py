"""The launcher's stream. It is opened again for as long as the launcher runs."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

import grpc

from clusterd.wire.launch_pb2 import (
    LauncherIdentity,
    LauncherMessage,
    LauncherOrders,
    LauncherStatus,
)
from clusterd.wire.launch_pb2_grpc import LaunchersStub

_HEARTBEAT = 5
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1
_FAREWELL_WAIT = 5  # a large job's last statuses take their turns
_FINAL = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.ABORTED)


def _own_address(server: str) -> str:
    """The one by which this machine reaches the server. Connecting by UDP sends nothing."""
    target = urlsplit(f"//{server}")
    family, kind, _, _, address = socket.getaddrinfo(
        target.hostname, target.port, type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


class Link:
    """The callbacks run on its own thread. `lost` gets the cause, and whether it is final."""

    def __init__(
        self,
        server: str,
        channel: grpc.Channel,
        identity: LauncherIdentity,
        status: LauncherStatus,
        ordered: Callable[[LauncherOrders], None],
        lost: Callable[[str, bool], None],
    ) -> None:
        self._server, self._channel, self._identity = server, channel, identity
        self._status, self._ordered, self._lost = status, ordered, lost
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._attempt = 0
        self._thread = threading.Thread(target=self._attend, daemon=True)
        self._thread.start()

    def state(self, status: LauncherStatus) -> None:
        with self._changed:
            self._status = status
            self._changed.notify_all()

    def close(self) -> None:
        """The last status still goes out."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        self._thread.join(_FAREWELL_WAIT)
        self._channel.close()

    def _messages(self, identity: LauncherIdentity, attempt: int) -> Iterator[LauncherMessage]:
        sent = self._status
        yield LauncherMessage(identity=identity, status=sent)
        while True:
            with self._changed:
                if self._status is sent and not self._closed.is_set():
                    self._changed.wait(_HEARTBEAT)
                status = self._status
            if attempt != self._attempt or (status is sent and self._closed.is_set()):
                return
            yield LauncherMessage(status=None if status is sent else status)
            sent = status

    def _attend(self) -> None:
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            cause, final = "it closed the stream", False
            self._attempt += 1
            try:
                identity = LauncherIdentity()
                identity.CopyFrom(self._identity)
                identity.address = identity.address or _own_address(self._server)
                messages = self._messages(identity, self._attempt)
                with contextlib.suppress(ValueError):  # the channel has been closed
                    for orders in LaunchersStub(self._channel).Attend(messages):
                        self._ordered(orders)
                        pause = _FIRST_PAUSE
            except grpc.RpcError as error:
                cause, final = error.details() or error.code().name, error.code() in _FINAL
            except OSError as error:
                cause = str(error)
            self._lost(cause, final)
            self._closed.wait(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
