"""Watched file systems: whether they take writes, and have room."""

import os

from clusterd.noded.probes import _mounts
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import RawFault, Reading, host_fault

NEARLY_FULL = 0.05


def evaluate(
    path: str, mount: _mounts.Mount, usage: os.statvfs_result | None, baseline: ProbeState
) -> list[RawFault]:
    """A read-only mount has no `usage`."""
    if usage is None:
        # One that has always been read-only is so by design, and may well be full.
        turned = mount.forced_read_only or baseline.get("writable")
        message = f"{mount.source} on {mount.point} has turned read-only"
        return [host_fault("Disk", "mount-read-only", message, path)] if turned else []
    baseline["writable"] = True
    limits = (("space", usage.f_bavail, usage.f_blocks), ("inodes", usage.f_favail, usage.f_files))
    # A total of 0 means that the file system sets no limit.
    left, what = min(
        ((free / total, what) for what, free, total in limits if total), default=(1, "")
    )
    if left >= NEARLY_FULL:
        return []
    code = "mount-nearly-full" if left else "mount-full"
    return [host_fault("Disk", code, f"{left:.1%} of its {what} left", path)]


class Watched(Probe):
    """Each mount has its own probe, since `statvfs` hangs while a file server is unreachable."""

    def __init__(self, machine: Machine, path: str) -> None:
        super().__init__(machine)
        self.detail = self._path = path

    def read(self, state: ProbeState) -> Reading:
        mount = _mounts.containing(self.machine, self._path)
        # On a file system that has failed, `statvfs` may fail or hang too.
        usage = os.statvfs(self.machine.path(self._path)) if mount.writable else None
        return Reading(evaluate(self._path, mount, usage, state.setdefault(self._path, {})))


def find(machine: Machine) -> list[Probe]:
    return [Watched(machine, path) for path in dict.fromkeys(machine.config.mounts)]
