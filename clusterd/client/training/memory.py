"""The file in which a pod's ranks keep copies of their state. The launcher keeps it alive."""

import ctypes
import mmap
import os
import re
import threading
from collections.abc import Container, Iterator
from pathlib import Path

import torch

from clusterd.client.training.placement import Key

_RANKS = 256
_SLOTS = 48
# The file is sparse, so a slot takes only what is written to it.
_SLOT_BYTES = 1 << 38
_CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon|shmem"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss|total_shmem"),
)


class _Slot(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 48), ("step", ctypes.c_int64), ("size", ctypes.c_int64))


class Table(ctypes.Structure):
    """One rank's copies. A slot with no size is free, or is still being written."""

    _fields_ = (
        ("joined", ctypes.c_int64),  # the last of the job's groups that it has joined
        ("trained", ctypes.c_int64),  # the last in which it has finished a step
        ("differs", ctypes.c_bool),  # some small part is not the same on all ranks
        ("slots", _Slot * _SLOTS),
    )


def _free_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    free = [1024 * int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0])]
    for limit_file, stat_file, names in _CGROUP_FILES:
        path = cgroup / limit_file
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            used = re.findall(rf"(?m)^(?:{names}) (\d+)", (cgroup / stat_file).read_text())
            free.append(int(limit) - sum(map(int, used)))
    return min(free)


class Memory:
    """A rank writes only its own slots, and reads the others' only while nobody trains."""

    def __init__(self, descriptor: int, local_rank: int, local_ranks: int) -> None:
        os.ftruncate(descriptor, (1 + _RANKS * _SLOTS) * _SLOT_BYTES)
        tables = Table * local_ranks
        self._tables = tables.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(tables)))
        self._descriptor, self._local_rank, self.local_ranks = descriptor, local_rank, local_ranks
        self.table: Table = self._tables[local_rank]
        self._slots = list(self.table.slots)
        self._by_name: dict[str, list[int]] = {}
        self._lock = threading.Lock()
        self._mapped: dict[int, torch.Tensor] = {}

    @property
    def room(self) -> int:
        """The bytes that the pod's copies may take: half of what would be free without them."""
        return (_free_bytes() + os.fstat(self._descriptor).st_blocks * 512) // 2

    def _map(self, local_rank: int, index: int, size: int) -> torch.Tensor:
        offset = (1 + local_rank * _SLOTS + index) * _SLOT_BYTES
        return torch.frombuffer(mmap.mmap(self._descriptor, size, offset=offset), dtype=torch.uint8)

    def _filled(self) -> Iterator[tuple[Key, int, int, int]]:
        for local_rank, table in enumerate(self._tables):
            for index, slot in enumerate(table.slots):
                if slot.size:
                    yield (slot.name.decode(), slot.step), local_rank, index, slot.size

    def own_keys(self) -> set[Key]:
        return {key for key, local_rank, *_ in self._filled() if local_rank == self._local_rank}

    def read(self, key: Key) -> torch.Tensor | None:
        """Finds a copy that any rank of the pod holds."""
        return next((self._map(*place) for found, *place in self._filled() if found == key), None)

    def reserve(self, name: str, size: int, kept: Container[int]) -> tuple[int, torch.Tensor]:
        """Frees that part's copies of steps that are not `kept`, and returns a free slot."""
        slots, own = self._slots, self._by_name.setdefault(name, [])
        for index in own:
            if slots[index].step not in kept:
                slots[index].size = 0
        if all(slots[index].size for index in own):
            with self._lock:
                own.append(next(index for index, slot in enumerate(slots) if not slot.name))
                slots[own[-1]].name = name.encode()
        index = next(index for index in own if not slots[index].size)
        if index not in self._mapped or len(self._mapped[index]) < size:
            self._mapped[index] = self._map(self._local_rank, index, size + mmap.PAGESIZE)
        return index, self._mapped[index]

    def commit(self, index: int, step: int, size: int) -> None:
        new = self._slots[index]
        own = (self._slots[each] for each in self._by_name[new.name.decode()])
        older = [slot for slot in own if slot.size and slot.step == step]
        new.step, new.size = step, size
        for slot in older:
            slot.size = 0

    def keep_only(self, step: int | None, names: Container[str] = ()) -> None:
        """Frees all other steps' copies. Slots stay with their part if it is among `names`."""
        self._by_name = {}
        for index, slot in enumerate(self._slots):
            if slot.step != step:
                slot.size = 0
            if not slot.size and slot.name.decode() not in names:
                slot.name = b""
            else:
                self._by_name.setdefault(slot.name.decode(), []).append(index)
