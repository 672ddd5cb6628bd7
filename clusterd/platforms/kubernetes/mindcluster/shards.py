"""Spreads per-node entries over numbered ConfigMaps, and keeps each node where it is."""

import time
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec.structs import replace

from clusterd.mindcluster import gojson
from clusterd.mindcluster.device_info import DeviceEntry
from clusterd.mindcluster.switch_info import SwitchEntry

E = TypeVar("E", DeviceEntry, SwitchEntry)

NODES_PER_SHARD = 100  # a fault rewrites its whole shard
MAX_BYTES = 819_200


class Shards(Generic[E]):
    """Assigns entries to shards. `changed` collects the numbers of those that need writing."""

    def __init__(self, kind: type[E]) -> None:
        self.changed: set[int] = set()
        self._kind: type[E] = kind
        self._entries: dict[str, E] = {}
        self._members: dict[int, set[str]] = {}
        self._shard_of: dict[str, int] = {}
        self._filling = -1  # the shard that got the last new node
        self._undated: dict[str, int] = {}  # entries that need a new time, and its minimum

    def take_over(self, number: int, text: str) -> None:
        """Starts from what the scheduler has read, so that times only rise and nodes stay put."""
        self.changed.add(number)
        members = self._members.setdefault(number, set())
        with suppress(gojson.FormatError):  # it is about to be overwritten
            for key, entry in gojson.decode(text or "{}", dict[str, self._kind]).items():  # type: ignore[name-defined]
                if key not in self._entries or entry.update_time > self._entries[key].update_time:
                    self._entries[key] = entry
                if key not in self._shard_of and len(members) < NODES_PER_SHARD:
                    self._shard_of[key] = number
                    members.add(key)

    def keep_only(self, keys: set[str]) -> None:
        for key in self._entries.keys() - keys:
            self.put(key, None)

    def put(self, key: str, entry: E | None, report_time: int = 0) -> None:
        """Sets or removes an entry. A change gets its time at `render`, `report_time` or later."""
        known = self._entries.get(key)
        if entry is None:
            self._entries.pop(key, None)
            self._undated.pop(key, None)
            self._unassign(key)
            return
        entry = replace(entry, update_time=known.update_time if known else 0)
        if key not in self._shard_of:
            self._assign(key, self._shard_with_room())
        if entry != known:
            self._entries[key] = entry
            self._undated[key] = report_time
            self.changed.add(self._shard_of[key])

    def renew(self, key: str, at_least: int) -> int | None:
        """Gives the entry a new time at its shard's next write. Returns that shard, if any."""
        if key in self._shard_of:
            self._undated[key] = at_least
        return self._shard_of.get(key)

    def render(self, number: int) -> str:
        members = self._members[number]
        # The scheduler ignores an entry unless its time is later than the last that it took.
        for key in [key for key in members if key in self._undated]:
            entry = self._entries[key]
            entry.update_time = max(int(time.time()), self._undated.pop(key), entry.update_time + 1)
        while True:
            text = gojson.encode({key: self._entries[key] for key in members}) if members else ""
            if len(members) <= 1 or len(text.encode()) <= MAX_BYTES:
                return text
            spill = max(self._members) + 1
            for key in sorted(members)[len(members) // 2 :]:
                members.remove(key)
                self._assign(key, spill)

    def _shard_with_room(self) -> int:
        last = self._members.get(self._filling)
        if last is None or len(last) >= NODES_PER_SHARD:
            roomy = (n for n, members in self._members.items() if len(members) < NODES_PER_SHARD)
            self._filling = min(roomy, default=max(self._members, default=-1) + 1)
        return self._filling

    def _assign(self, key: str, number: int) -> None:
        self._shard_of[key] = number
        self._members.setdefault(number, set()).add(key)
        self.changed.add(number)

    def _unassign(self, key: str) -> None:
        if (number := self._shard_of.pop(key, None)) is not None:
            self._members[number].remove(key)
            self.changed.add(number)
