"""Plugs adapters into a server that is starting. Each module has an `attach` function."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import grpc

from clusterd.cli.collector import Collector
from clusterd.engine.leadership import Leadership
from clusterd.engine.port import Port
from clusterd.settings import Settings

Work = Coroutine[Any, Any, None]


class StartError(Exception):
    """The server cannot start. The message is for the user."""


@dataclass(frozen=True)
class Wiring:
    """What `attach` gets. The engine has issued no effect yet, and gRPC is not yet serving."""

    engine: Port
    settings: Settings
    grpc: grpc.aio.Server
    # Runs from when this server leads until it stops. If the work ends, so does the server.
    spawn: Callable[[Work], None]
    first_start: bool  # the store has never known a node or a job
    leadership: Leadership = field(default_factory=Leadership)
    collector: Collector = field(default_factory=Collector)
    standby_work: list[Work] = field(default_factory=list)  # like `spawn`, but on a standby too
