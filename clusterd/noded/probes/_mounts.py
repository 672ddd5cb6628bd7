"""The host's mount table."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from clusterd.probing.machine import Machine, read_text
from clusterd.probing.readings import ProbeError

_LINE = re.compile(r"\d+ \d+ (\d+:\d+) \S+ (\S+) (\S+) (?:\S+ )*?- \S+ (\S*) (\S+)")


class Mount(NamedTuple):
    point: str
    number: str  # major:minor
    source: str
    writable: bool
    forced_read_only: bool  # mounted for writing, but the file system itself refuses


def parse(table: str) -> list[Mount]:
    mounts = []
    for line in filter(None, map(_LINE.match, table.splitlines())):
        point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), line[2])
        asked = "rw" in line[3].split(",")
        refuses = not {"ro", "emergency_ro", "shutdown"}.isdisjoint(line[5].split(","))
        mounts.append(Mount(point, line[1], line[4], asked and not refuses, asked and refuses))
    return mounts


def containing(machine: Machine, path: str) -> Mount:
    """Finds the path's mount in process 1's table, since the agent's own may be read-only."""
    table = parse(read_text(machine.path("/proc/1/mountinfo")))
    above = [mount for mount in table if PurePosixPath(path).is_relative_to(mount.point)]
    if not above:
        raise ProbeError(f"the mount table has no entry for {path}")
    return max(reversed(above), key=lambda mount: len(mount.point))


def disk_names(machine: Machine, path: str) -> set[str]:
    """Returns the kernel log's names for the path's device: /dev/mapper/root is `dm-0`."""
    mount = containing(machine, path)
    by_number = machine.path(f"/sys/dev/block/{mount.number}").resolve().name
    return {by_number, PurePosixPath(mount.source).name}
