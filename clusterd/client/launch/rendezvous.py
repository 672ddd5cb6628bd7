"""Shortens a script's own `init_process_group`.

Forked ranks get there together. One that comes just before rank 0 listens would be refused, and
the store's client waits about half a second before it tries again.
"""

import contextlib
import functools
import socket
import sys
import time
from typing import Any

_FIRST_PAUSE = 0.003
_LAST_PAUSE = 0.2  # reached in four seconds, from when the store's own attempts will do


def _wait_for_listener(host: str, port: int) -> None:
    pause = _FIRST_PAUSE
    while pause < _LAST_PAUSE:
        try:
            socket.create_connection((host, port), 1).close()
            return
        except ConnectionRefusedError:
            time.sleep(pause)
            pause *= 1.05


def connect_promptly() -> None:
    module: Any = sys.modules.get("torch.distributed.rendezvous")
    if not (create := getattr(module, "_create_c10d_store", None)):
        return

    @functools.wraps(create)
    def promptly(hostname: str, port: int, rank: int, *more: Any, **named: Any) -> Any:
        if rank:
            with contextlib.suppress(OSError, OverflowError):  # torch says what is wrong
                _wait_for_listener(hostname, port)
        return create(hostname, port, rank, *more, **named)

    module._create_c10d_store = promptly
