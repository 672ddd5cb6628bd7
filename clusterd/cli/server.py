"""Assembles the server, runs it, and shuts it down."""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import sqlalchemy

from clusterd import __version__
from clusterd.cli import collector, logs
from clusterd.cli.listeners import Listeners
from clusterd.cli.liveness import serve_liveness
from clusterd.cli.wiring import (
    StartError,
    Wiring,
    Work,
    database_files,
    platform,
    retention,
    starts,
    web,
)
from clusterd.cli.wiring.security import Security
from clusterd.engine import relay
from clusterd.engine.leadership import Leadership
from clusterd.engine.loop import Engine
from clusterd.engine.port import StoreError
from clusterd.platforms.base import PlatformError, load_platform
from clusterd.rpc.agents import AgentService
from clusterd.rpc.event_loop import EventLoop
from clusterd.rpc.launchers import LauncherService
from clusterd.rpc.recover import RecoverService
from clusterd.settings import Settings
from clusterd.store import ownership
from clusterd.store.database import describe, open_database
from clusterd.store.replicas import SqlForwardedRequests, SqlLease
from clusterd.store.sql import SqlStore
from clusterd.wire.recover_pb2_grpc import add_RecoverServicer_to_server

log = logging.getLogger(__name__)

SHUTDOWN_WAIT = 5


class _Server:
    def __init__(self, settings: Settings, database: sqlalchemy.Engine) -> None:
        self._database, self._security = database, Security(settings)
        self._security.guard.standing_by = True
        self._listeners = Listeners(settings, self._security)
        # At once: a command that connects before this has no token, and is refused.
        self._until_the_end = ExitStack()
        self._security.keep_secret(self._until_the_end)
        self._security.announce(self._listeners.http_sockets, self._until_the_end)
        lease = forwarded = None
        if database.dialect.name == "postgresql":
            holder = f"{socket.gethostname()} {self._listeners.grpc_endpoint}"
            lease = SqlLease(database, holder, settings.lease)
            forwarded = SqlForwardedRequests(database)
        self.leadership = Leadership(lease)
        store = SqlStore(database, lease.fence if lease else None)
        config = settings.core_config(load_platform(settings.platform).capabilities)
        self._engine = Engine(config, store, None, self.leadership, forwarded)
        self._leader_work: list[Work] = [relay.serve(forwarded, self._engine)] if forwarded else []
        self._wiring = Wiring(
            self._engine,
            settings,
            self._listeners.grpc,
            self._leader_work.append,
            store.is_new(),
            self.leadership,
            collector.Collector(lambda: self._security.guard.calls),
        )
        self._tasks: list[asyncio.Task[Any]] = []
        self._writer: asyncio.Task[None] | None = None

    async def _attach(self) -> None:
        wiring, engine = self._wiring, self._engine
        engine.listen(wiring.collector.hear)
        self._start([wiring.collector.run()])
        add_RecoverServicer_to_server(RecoverService(engine), wiring.grpc)
        AgentService(engine, wiring.settings.heartbeat_period).add_to(wiring.grpc)
        LauncherService(engine).add_to(wiring.grpc)
        self._security.attach(wiring)
        attached = await platform.attach(wiring, self._database, self._security)
        engine.listen(partial(logs.log_journal, reword=attached.reword))
        serve_liveness(wiring)
        database_files.attach(wiring, self._database)
        retention.attach(wiring, self._database)
        starts.attach(wiring, self._database)
        web.attach(
            wiring,
            engine,
            self._database,
            self._listeners.http_sockets,
            self._security.http_auth,
            attached,
        )

    def _start(self, work: list[Work]) -> None:
        self._tasks += map(asyncio.create_task, work)
        work.clear()

    async def _until(self, event: asyncio.Event) -> bool:
        """Waits for `event`. Returns False if a task ends first, which stops the server."""
        waiter = asyncio.create_task(event.wait())
        await asyncio.wait([waiter, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
        waiter.cancel()
        return not any(task.done() for task in self._tasks)

    async def _lead(self) -> bool:
        self._writer = asyncio.create_task(self._engine.run())
        self._tasks.append(self._writer)
        if not await self._until(self._engine.started):
            return False
        self._start(self._leader_work)
        self._security.guard.standing_by = False
        return True

    async def _open(self) -> None:
        await self._wiring.grpc.start()
        self._security.say_what_is_open()
        where = self._listeners
        role = "; standing by" if self._security.guard.standing_by else ""
        log.info(
            "clusterd %s: %s, database %s%s", __version__, where, describe(self._database.url), role
        )

    async def _serve(self, stop: asyncio.Event) -> None:
        leadership = self.leadership
        self._tasks += [asyncio.create_task(leadership.run()), asyncio.create_task(stop.wait())]
        if not await self._until(leadership.settled):
            return
        if leads := leadership.elected.is_set():
            ownership.claim(self._database, self._wiring.settings.platform, {})
        await self._attach()
        if leads and not await self._lead():
            return
        self._start(self._wiring.standby_work)
        await self._open()
        if leads or (await self._until(leadership.elected) and await self._lead()):
            await self._until(asyncio.Event())
        log.info("stopping")

    async def run(self, stop: asyncio.Event) -> None:
        try:
            with self._until_the_end:
                await self._serve(stop)
        finally:
            ended = [task for task in self._tasks if task.done()]
            await self._close()
        for task in ended:
            task.result()

    async def _close(self) -> None:
        # The engine goes first, so that no signal is marked as sent after its stream has closed.
        self._engine.close()
        if self._writer:
            await asyncio.wait([self._writer], timeout=SHUTDOWN_WAIT)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(self.leadership.resign(), self._wiring.grpc.stop(0.1))
        await asyncio.wait(self._tasks, timeout=SHUTDOWN_WAIT)
        for unstarted in (*self._leader_work, *self._wiring.standby_work):
            unstarted.close()


async def _main(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    logs.configure(settings)
    if settings.managed_secret:
        from clusterd.platforms.kubernetes.managed_secret import ManagedSecret

        settings = await ManagedSecret(settings).fetch(stop)
        if stop.is_set():
            return
    is_ours = partial(ownership.check, platform=settings.platform, marks={})
    with open_database(settings.database, is_ours) as database:
        server = _Server(settings, database)
        await server.run(stop)
    # A deposed leader stands by in a new process, so that nothing that it knew can linger.
    if server.leadership.deposed and not stop.is_set() and settings.platform_fd is None:
        os.execv(sys.executable, sys.orig_argv)


def run(settings: Settings) -> str:
    """Runs the server until it stops. Returns the error that kept it from starting, if any."""
    # A commit takes the interpreter lock several times, and would wait this long each time.
    sys.setswitchinterval(0.0005)
    collector.share_one_heap()
    try:
        with asyncio.Runner(loop_factory=EventLoop) as runner:
            runner.run(_main(settings))
    except (StartError, StoreError, PlatformError) as error:
        return str(error)
    return ""
