"""Judges whether a rank that marks no steps stands still, from its watcher's sight and /proc."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from clusterd.watcher import Sight

_SHORTEST_GAP = 0.5
_LONGEST_GAP = 3  # after a longer one, the launcher was suspended too
# Less than this is a logger's or a monitor's doing.
_BUSY_SHARE = 0.05
_BUSY_BYTES_PER_SECOND = 16_000


class _Usage(NamedTuple):
    is_frozen: bool = False
    own_seconds: float = 0
    children_seconds: float = 0
    bytes_moved: int = 0


def _usage(pid: int) -> _Usage:
    folder, tick = Path(f"/proc/{pid}"), os.sysconf("SC_CLK_TCK")
    try:
        fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return _Usage()
    user, system, reaped_user, reaped_system = (int(each) / tick for each in fields[11:15])
    children, moved = reaped_user + reaped_system, 0
    with contextlib.suppress(OSError):
        moved = sum(map(int, (folder / "io").read_bytes().split()[1:4:2]))
    for listed in folder.glob("task/*/children"):
        with contextlib.suppress(OSError):
            for child in map(_usage, map(int, listed.read_bytes().split())):
                children += child.own_seconds + child.children_seconds
                moved += child.bytes_moved
    return _Usage(fields[0] == b"T", user + system, children, moved)


class Stillness:
    def __init__(self, sight: Sight, hang_timeout: float, start_timeout: float) -> None:
        self.seconds = 0.0
        self.waits_in = ""
        self._sight, self._hang_timeout, self._start_timeout = sight, hang_timeout, start_timeout
        self._looked_at, self._moves = time.monotonic(), 0
        self._usage: _Usage | None = None
        self._computed_seconds = 0.0

    def look(self) -> None:
        now, sight, before = time.monotonic(), self._sight, self._usage
        if (gap := now - self._looked_at) < _SHORTEST_GAP or not sight.pid:
            return
        usage = _usage(sight.pid) if sight.moves == self._moves else None
        self._looked_at, self._moves, self._usage = now, sight.moves, usage
        self.waits_in = sight.read("waits_in")
        if before and usage and (self.waits_in or not self._works(before, usage, gap)):
            self.seconds += min(gap, _LONGEST_GAP)
            self._computed_seconds += usage.own_seconds - before.own_seconds
        else:
            self.seconds = self._computed_seconds = 0

    @staticmethod
    def _works(before: _Usage, after: _Usage, gap: float) -> bool:
        return (
            after.children_seconds - before.children_seconds > _BUSY_SHARE * gap
            or after.bytes_moved - before.bytes_moved > _BUSY_BYTES_PER_SECOND * gap
        )

    @property
    def may_be_working(self) -> bool:
        is_frozen = self._usage is not None and self._usage.is_frozen
        return not (self.waits_in or is_frozen) and self.seconds < self._start_timeout

    @property
    def is_overdue(self) -> bool:
        """One long call that computes looks like a busy loop, so it is given longer."""
        computes = self._computed_seconds > _BUSY_SHARE * self.seconds
        return self.seconds > self._hang_timeout and not (computes and self.may_be_working)
