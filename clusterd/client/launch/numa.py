"""Chooses each rank's processors for `--numa-binding`, from what sysfs says of its device."""

import os
from collections.abc import Sequence
from pathlib import Path

MODES = ("node", "socket", "exclusive", "core-complex")
Cpus = frozenset[int]


def _read(file: Path) -> Cpus:
    spans = (span.split("-") for span in file.read_text().strip().split(",") if span)
    return frozenset(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))


def cpus_of(mode: str, devices: Sequence[str], root: Path = Path("/sys")) -> tuple[Cpus, ...]:
    """`devices` are PCI addresses. Raises OSError if sysfs does not know one."""
    allowed = os.sched_getaffinity(0)
    near = [_read(root / f"bus/pci/devices/{bus}.0/local_cpulist") & allowed for bus in devices]

    def groups(cpus: Cpus, name: str) -> list[Cpus]:
        files = (max((root / f"devices/system/cpu/cpu{cpu}").glob(name)) for cpu in cpus)
        return sorted({_read(file) & allowed for file in files}, key=min)

    def choose(rank: int, cpus: Cpus) -> Cpus:
        turn, sharing = near[:rank].count(cpus), near.count(cpus)
        if mode == "socket":
            return cpus.union(*groups(cpus, "topology/core_siblings_list"))
        if mode == "exclusive":
            cores = groups(cpus, "topology/thread_siblings_list")
            share = cores[turn * len(cores) // sharing : (turn + 1) * len(cores) // sharing]
            return cpus & Cpus().union(*share)
        if mode == "core-complex" and cpus:
            caches = groups(cpus, "cache/index*/shared_cpu_list")
            return cpus & caches[turn % len(caches)]
        return cpus

    return tuple(choose(rank, cpus) for rank, cpus in enumerate(near))
