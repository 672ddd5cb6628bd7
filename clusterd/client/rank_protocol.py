"""The messages between a launcher and one of its ranks. This module needs no torch."""

import contextlib
import ctypes
import mmap
import signal
import socket
import threading
import time
from collections.abc import Iterator
from typing import Self, TypeVar

import msgspec

VARIABLE = "CLUSTERD_RANK_LINE"
# Has the rank write its Python stack, even if it holds the interpreter lock for good.
STACK_SIGNAL = signal.SIGRTMIN + 7
# A scheduler may send these to every process of a job, which must then live to save.
PREEMPTIONS = (signal.SIGTERM, signal.SIGUSR1)

_Message = TypeVar("_Message")


class RankConfig(msgspec.Struct, frozen=True):
    """The value of `VARIABLE`."""

    descriptors: tuple[int, int, int, int]  # the connection, the progress, the stack, the copies
    hang_timeout: float
    start_timeout: float


class Run(msgspec.Struct, frozen=True, tag=True):
    address: str
    port: int


class Halt(msgspec.Struct, frozen=True, tag=True):
    pass


class Save(msgspec.Struct, frozen=True, tag=True):
    pass


class SaveTogether(msgspec.Struct, frozen=True, tag=True):
    """All the job's ranks save within two steps. Those that were told so then park."""


Order = Run | Halt | Save | SaveTogether


class Report(msgspec.Struct, frozen=True):
    """A rank's whole status. It replaces the previous report."""

    why_restarts: str = ""  # why the process cannot join a new group, if it cannot
    sharded: bool = True  # some of its state is its own, and would not fit another size
    copy_every: int = 0  # steps between its copies in the launcher's memory, or 0 for none
    can_save: bool = False  # alone, once it is parked
    can_save_together: bool = False
    saved_step: int | None = None  # of the checkpoint that was ordered
    signalled: int = 0  # SIGTERM or SIGUSR1, which the rank leaves to its launcher
    source: str = ""  # of the state at `first_step`: "memory", "checkpoint", or nothing
    in_loop: bool = True  # so it parks when told to
    holds_state: bool = False
    first_step: int = 0
    stepped: bool = False
    parked: bool = False
    error: str = ""
    stack: tuple[str, ...] = ()
    save_error: str | None = None


class Connection:
    def __init__(self, end: socket.socket) -> None:
        self._end, self._lock = end, threading.Lock()
        end.settimeout(None)

    def send(self, message: msgspec.Struct) -> None:
        with self._lock, contextlib.suppress(OSError):  # a death is noticed in other ways
            self._end.sendall(msgspec.json.encode(message) + b"\n")

    def messages(self, decoder: msgspec.json.Decoder[_Message]) -> Iterator[_Message]:
        with contextlib.suppress(OSError, msgspec.DecodeError), self._end.makefile("rb") as lines:
            yield from map(decoder.decode, lines)

    def close(self) -> None:
        with self._lock, self._end, contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)


class Progress(ctypes.Structure):
    """Lives in shared memory, so a write costs no system call and outlasts the rank."""

    _NAMES = ("finished", "begun", "marked_at", "deadline", "step_seconds")
    _fields_ = [(name, ctypes.c_double) for name in _NAMES]

    @classmethod
    def in_file(cls, descriptor: int) -> Self:
        return cls.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(cls)))

    def allow(self, seconds: float) -> None:
        self.marked_at = time.monotonic()
        self.deadline: float = self.marked_at + seconds

    def count(self, finished: int, begun: int) -> None:
        self.finished, self.begun = finished, begun

    def time_step(self, seconds: float) -> None:
        mean = self.step_seconds or seconds
        self.step_seconds: float = mean + (seconds - mean) / 10

    @property
    def idle_seconds(self) -> float:
        return max(time.monotonic() - self.marked_at, 0)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.deadline
