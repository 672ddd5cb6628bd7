"""An event loop on which gRPC keeps up with a flood.

gRPC's polling thread wakes the loop with a byte for each event, and the loop takes one byte in each
turn. In a flood the socket fills, and the thread then blocks until it is mostly empty. So no call
would be heard for about 200 turns.
"""

import socket
from collections.abc import Callable
from typing import Any

import uvloop


def _take_all(wakeups: socket.socket, take_one: Callable[[], object]) -> None:
    for _ in wakeups.recv(4096, socket.MSG_PEEK):
        take_one()


class EventLoop(uvloop.Loop):
    def add_reader(self, fd: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        if "PollerCompletionQueue" in repr(callback):
            callback, args = _take_all, (fd, callback)
        super().add_reader(fd, callback, *args)
