"""Runs the view's queries and rendering: on threads while they are few, then in a child process.

On threads they compete for the interpreter lock with the loop that decides on recoveries. The child
costs memory and a second to start, so it lives only while there is work for it. It has no port and
checks no token, and whatever it fails to answer is run on the threads.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from threading import Event
from typing import TypeVar

from sqlalchemy import Engine

from clusterd import __version__
from clusterd.access.allowances import TokenBucket
from clusterd.engine.port import StoreError
from clusterd.web.errors import ApiError
from clusterd.web.teams import SIGHT

log = logging.getLogger(__name__)

T = TypeVar("T")

THREADS = 2
SHARE, BURST = 0.02, 1  # of a core, and in its seconds: what may be read without a child
LINGER = 300
START_WAIT = 3  # a page would rather be late once than slow a recovery
ANSWER_WAIT = 30
RETRY_WAIT = 60  # after a child that never worked


def answer(database: Engine, question: bytes) -> bytes:
    """Runs a task. It is pickled on threads too, so that one that cannot be fails everywhere."""
    began, value = time.thread_time(), None
    error: Exception | None = None
    try:
        sight, task = pickle.loads(question)
        SIGHT.set(sight)
        value = task(database)
    except ApiError as refusal:
        error = refusal
    except StoreError as failure:
        error = StoreError(str(failure))
    except Exception:
        error = RuntimeError(traceback.format_exc())
    return pickle.dumps((value, error, time.thread_time() - began))


class _Child:
    """Create it on the loop's thread: the kernel kills it when the thread that made it ends."""

    def __init__(self, database: Engine) -> None:
        self._database, self._pool = database, database.pool
        self._lines: SimpleQueue[Connection] = SimpleQueue()
        self.is_ready, self.settled = False, Event()
        ours, theirs = zip(*(Pipe() for _ in range(THREADS)), strict=True)
        numbers = [line.fileno() for line in theirs]
        # -P, since others may be able to write to the working directory.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "clusterd.web.reader_process", *map(str, numbers)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            pass_fds=numbers,
            process_group=0,  # out of Ctrl-C's reach
        )
        for line in ours:
            self._lines.put(line)

    @property
    def is_usable(self) -> bool:
        # The pool is replaced when a SQLite database is written anew, and the child has the old.
        return self.process.poll() is None and self._pool is self._database.pool

    def greet(self) -> None:
        retention = self._database.get_execution_options().get("retention")
        # The package may have been upgraded under the running server.
        version = self.ask(pickle.dumps((self._database.url, retention)))
        self.is_ready = version == __version__.encode()
        self.settled.set()

    def ask(self, question: bytes) -> bytes | None:
        line = self._lines.get()
        try:
            with suppress(OSError, EOFError):
                line.send_bytes(question)
                if line.poll(ANSWER_WAIT):
                    return line.recv_bytes()
            self.close()  # or a late answer would be taken for the next question's
            return None
        finally:
            self._lines.put(line)

    def close(self) -> None:
        self.is_ready = False
        self.settled.set()
        self.process.kill()


class Readers:
    def __init__(self, database: Engine) -> None:
        self._database = database
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="reader")
        self._budget, self._busy, self._busy_at = TokenBucket(SHARE, BURST), asyncio.Event(), 0.0
        self._child: _Child | None = None

    async def do(self, task: Callable[[Engine], T]) -> T:
        """Runs `task` with the caller's `SIGHT`. It and its result must pickle."""
        question, loop = pickle.dumps((SIGHT.get(), task)), asyncio.get_running_loop()
        value: T
        value, error, cost = pickle.loads(
            await loop.run_in_executor(self._threads, self._ask, question)
        )
        if self._budget.reserve(0, cost) is None:
            self._busy_at = time.monotonic()
            self._busy.set()
        if error:
            raise error
        return value

    def _ask(self, question: bytes) -> bytes:
        if child := self._child:
            child.settled.wait(START_WAIT)
        answered = child and child.is_ready and child.is_usable and child.ask(question)
        return answered or answer(self._database, question)

    async def run(self) -> None:
        while await self._busy.wait():
            try:
                await self._keep_child()
            except OSError as error:
                log.warning("no process for the pages, so they may slow recoveries: %s", error)
                await asyncio.sleep(RETRY_WAIT)
            self._busy.clear()

    async def _keep_child(self) -> None:
        self._child = child = _Child(self._database)
        try:
            await asyncio.to_thread(child.greet)
            if not child.is_ready:
                raise OSError("it did not start, or is of another release")
            log.info("process %d renders the pages while they are in demand", child.process.pid)
            while child.is_usable and time.monotonic() < self._busy_at + LINGER:  # noqa: ASYNC110
                await asyncio.sleep(1)
            if child.process.returncode:
                log.warning("the pages' process ended with status %d", child.process.returncode)
        finally:
            child.close()
            await asyncio.to_thread(child.process.wait)
