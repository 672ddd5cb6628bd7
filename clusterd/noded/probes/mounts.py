"""Watched file systems: whether they take writes, and have room."""

import os

from clusterd.noded.probes import _mounts
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Memory, Probe
from clusterd.probing.readings import Reading, Sign, host

NEARLY_FULL = 0.05


def judge(path: str, mount: _mounts.Mount, usage: os.statvfs_result, notes: Memory) -> list[Sign]:
    if not mount.writable:
        # One that has always been read-only is so by design, and may well be full.
        turned = mount.forced_read_only or notes.get("writable")
        message = f"{mount.source} on {mount.point} has turned read-only"
        return [host("Disk", "mount-read-only", message, path)] if turned else []
    notes["writable"] = True
    stocks = (("space", usage.f_bavail, usage.f_blocks), ("inodes", usage.f_favail, usage.f_files))
    # A total of 0 means that the file system sets no limit.
    left, what = min(
        ((free / total, what) for what, free, total in stocks if total), default=(1, "")
    )
    if left >= NEARLY_FULL:
        return []
    code = "mount-nearly-full" if left else "mount-full"
    return [host("Disk", code, f"{left:.1%} of its {what} left", path)]


class Watched(Probe):
    """One for each mount, since `statvfs` hangs while a file server is away."""

    def __init__(self, machine: Machine, path: str) -> None:
        super().__init__(machine)
        self.name = f"mounts:{path}"
        self._path = path

    def read(self, memory: Memory) -> Reading:
        mount = _mounts.holding(self.machine, self._path)
        usage = os.statvfs(self.machine.path(self._path))
        return Reading(tuple(judge(self._path, mount, usage, memory.setdefault(self._path, {}))))


def find(machine: Machine) -> list[Probe]:
    return [Watched(machine, path) for path in dict.fromkeys(machine.config.mounts)]
