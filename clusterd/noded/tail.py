"""Follows /dev/kmsg or a plain file, from where the last reading stopped."""

import ctypes
import os
import re
import stat
import time
import zlib
from pathlib import Path

from clusterd.probing.machine import decode, wait_readable
from clusterd.probing.probe import ProbeState
from clusterd.probing.readings import ProbeError

BATCH_RECORDS = 2000
BATCH_BYTES = 256 << 10
BACKLOG_RECORDS = 500_000

_RECORD = re.compile(rb"(\d+),(\d+),(\d+),([^;]*);(.*)")  # priority, sequence, time, flags, text
_KERNEL_PRIORITIES = range(8)  # facility 0, which the kernel denies to whoever writes to it
_MODIFIED_MOVED_IN_OR_CREATED = 0x2 | 0x80 | 0x100
_CHECKED_BYTES = 256

Lines = list[tuple[str, float]]  # each with its age in seconds


class Kmsg:
    """Follows /dev/kmsg, one record per read. The saved position is the last sequence number."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._caught_up = False
        self.overrun = self.more = False

    def read(self, state: ProbeState) -> Lines:
        now = time.monotonic()
        self.overrun, self.more = False, True
        lines: Lines = []
        # The first reading takes the whole buffer: a part of it could be a false all-clear.
        for _ in range(BATCH_RECORDS if self._caught_up else BACKLOG_RECORDS):
            try:
                data = os.read(self._descriptor, 8192)
            except BlockingIOError:
                self._caught_up, self.more = True, False
                break
            except BrokenPipeError:  # records were overwritten; the next read goes on after them
                continue
            if not data:
                raise ProbeError("the device ended, so it is not a kernel log")
            record = _RECORD.match(data)
            if record and (sequence := int(record[2])) > state.get("sequence", -1):
                self.overrun |= sequence > state.get("sequence", sequence) + 1
                state["sequence"] = sequence
                if int(record[1]) not in _KERNEL_PRIORITIES or record[4].startswith(b"+"):
                    continue  # a program's record, or the rest of an earlier line
                # The log's clock drifts from ours, so a record that we waited for is new.
                age = 0 if self._caught_up else max(now - int(record[3]) / 1e6, 0)
                lines.append((decode(record[5]), age))
        return lines

    def wait(self, limit: float) -> None:
        wait_readable(self._descriptor, limit)


class PlainFile:
    """Follows a file from its end, through truncation and rotation, as `tail -F` does."""

    overrun = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.more = False
        self._name = os.fsencode(path.resolve().name) + b"\0"
        self._inotify = _notify_of_changes(path.resolve().parent)

    def read(self, state: ProbeState) -> Lines:
        self.more = False
        if self._descriptor is None:
            self._descriptor = self._open(state)
        descriptor, offset = self._descriptor, state["offset"]
        if _checksum(descriptor, offset) != state["mark"]:  # truncated, or another file
            offset = 0
        data = os.pread(descriptor, BATCH_BYTES, offset)
        self.more = len(data) == BATCH_BYTES
        if not self.more and self._rotated(descriptor):
            os.close(descriptor)
            self._descriptor, self.more = None, True
            state.update(offset=0, mark=0)
        else:
            # A line that is still being written waits, unless it alone fills the batch.
            data = data[: data.rfind(b"\n") + 1] or (data if self.more else b"")
            state.update(offset=offset + len(data), mark=_checksum(descriptor, offset + len(data)))
        # Only a newline ends a line: a name that a user chose may hold any other separator.
        return [(line, 0) for line in decode(data.replace(b"\r", b" ")).split("\n") if line]

    def wait(self, limit: float) -> None:
        if self.more:
            return
        if self._inotify is None:
            time.sleep(min(limit, 0.05))
            return
        deadline = time.monotonic() + min(limit, 1)  # network file systems send no inotify events
        while (left := deadline - time.monotonic()) > 0 and wait_readable(self._inotify, left):
            if self._name in os.read(self._inotify, 1 << 16):
                return

    def _open(self, state: ProbeState) -> int:
        descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        if "offset" not in state:
            end = os.fstat(descriptor).st_size
            state.update(offset=end, mark=_checksum(descriptor, end))
        return descriptor

    def _rotated(self, descriptor: int) -> bool:
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(descriptor))
        except FileNotFoundError:
            return not os.fstat(descriptor).st_nlink  # if renamed, it may still be written to


def follow(path: Path) -> Kmsg | PlainFile:
    mode = path.stat().st_mode
    if stat.S_ISCHR(mode):
        return Kmsg(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    if stat.S_ISREG(mode):
        return PlainFile(path)
    raise ProbeError(f"{path} is neither /dev/kmsg nor a plain file")


def _checksum(descriptor: int, offset: int) -> int:
    """Returns a checksum of the bytes before `offset`, to detect a replaced file."""
    start = max(offset - _CHECKED_BYTES, 0)
    return zlib.crc32(os.pread(descriptor, offset - start, start))


def _notify_of_changes(folder: Path) -> int | None:
    libc = ctypes.CDLL(None)
    inotify: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if inotify < 0:
        return None
    if libc.inotify_add_watch(inotify, bytes(folder), _MODIFIED_MOVED_IN_OR_CREATED) < 0:
        os.close(inotify)
        return None
    return inotify
