"""A super pod's folder on the storage that the server shares with NodeD. Every call blocks."""

import os
import time
from contextlib import suppress
from pathlib import Path

from clusterd.mindcluster import gojson
from clusterd.mindcluster.slow import path_detector, ping_files
from clusterd.mindcluster.slow.ping_files import Ping, Route

_VERDICTS = "clusterd_slow_paths.json"
_MOST_BYTES = 1 << 20  # of a file's end. NodeD writes under a hundredth of it between rotations

_Stored = list[tuple[Route, path_detector.Limits]]


class PingFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pings: dict[int, list[Ping]] = {}  # by server index
        self._paths: dict[Ping, path_detector.Path] = {}
        self._heard: dict[int, float] = {}
        self._stored: _Stored | None = None

    @property
    def is_loaded(self) -> bool:
        return self._stored is not None

    def set_pings(self, pings: dict[int, list[Ping]]) -> None:
        """Writes the lists. Raises OSError."""
        if self._stored is None:
            self._folder.parents[1].stat()  # storage that is away must not look empty
            text, self._stored = self._read(_VERDICTS), []
            with suppress(ValueError):
                self._stored = gojson.decode(text, _Stored)
        stored, paths = dict(self._stored), {}
        for index, own in pings.items():
            results = {} if self._paths.keys() >= set(own) else self._results(index)
            for ping in own:
                if ping not in self._paths:
                    self._paths[ping] = path_detector.Path(stored.get(ping.route))
                    self._paths[ping].skip(results.get(ping.route, ()))
                paths[ping] = self._paths[ping]
        self._pings, self._paths = pings, paths
        self._heard = {index: self._heard.get(index, time.monotonic()) for index in pings}
        lists = {f"ping_list_{index}.json": own for index, own in pings.items()}
        for name, own in lists.items():
            self._write(name, ping_files.write_list(own))
        for found in self._folder.glob("ping_list_*.json"):
            if found.name not in lists:
                found.unlink()
        self._store()

    def read(self) -> None:
        """Judges the new results. Raises OSError, after it has read what it can."""
        failure = None
        for index, own in self._pings.items():
            try:
                results = self._results(index)
            except OSError as error:
                failure = error
                continue
            for ping in own:
                if self._paths[ping].take(results.get(ping.route, ())):
                    self._heard[index] = time.monotonic()
        self._store()
        if failure:
            raise failure

    def heard_within(self, seconds: float) -> set[str]:
        """Returns the nodes that have written a result, or were given their list, that recently."""
        recent = (index for index, at in self._heard.items() if time.monotonic() - at < seconds)
        return {self._pings[index][0].source.chip.node for index in recent}

    def faults(self) -> path_detector.Blame:
        pairs = {ping: frozenset(end.chip for end in ping) for ping in self._paths}
        slow = {pairs[ping] for ping, path in self._paths.items() if path.exceeded}
        return path_detector.blame(pairs.values(), slow)

    def _store(self) -> None:
        """Without this, the next server would learn a slow path's delay as normal."""
        slow = [(ping.route, path.exceeded) for ping, path in self._paths.items() if path.exceeded]
        if slow != self._stored:
            self._write(_VERDICTS, gojson.encode(slow).encode())
            self._stored = slow

    def _results(self, index: int) -> dict[Route, list[path_detector.Sample]]:
        # In this order, a rotation between the two repeats rows rather than hiding them.
        newer, older = (self._read(f"ping_result_{index}.{end}") for end in ("csv", "csv-bak"))
        return ping_files.read_results(older, newer)

    def _read(self, name: str) -> bytes:
        with suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _MOST_BYTES, 0))
            return file.read(_MOST_BYTES)
        return b""

    def _write(self, name: str, content: bytes) -> None:
        if self._read(name) != content:
            self._folder.mkdir(parents=True, exist_ok=True)
            draft = self._folder / f".{name}"
            draft.write_bytes(content)
            draft.replace(self._folder / name)
