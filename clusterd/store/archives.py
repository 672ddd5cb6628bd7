"""The folder of archives: numbered files of gzipped JSON lines that are never changed again."""

import fcntl
import gzip
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from clusterd.engine.port import StoreError
from clusterd.store.files import sync
from clusterd.store.history import Record

MAX_BUFFER = 16 * 2**20
MAX_LINE = 64 * 2**20
_FILE = re.compile(r"journal\.([0-9]+)\.jsonl\.gz")
_SHARD = re.compile(r"([0-9]+)-of-([1-9][0-9]*)")
_DECODER = msgspec.json.Decoder(Record)


class DamagedError(StoreError):
    pass


def _shard(job_name: str, shards: int) -> int:
    return zlib.crc32(job_name.rpartition("/")[2].encode(errors="replace")) % shards


def may_hold(file: Path, job_name: str) -> bool:
    """Returns whether the file can hold the job. Its folder's name gives its count of shards."""
    shard = _SHARD.fullmatch(file.parent.name)
    return shard is None or int(shard[1]) == _shard(job_name, int(shard[2]))


def read(file: Path) -> Iterator[Record]:
    try:
        with gzip.open(file) as lines:
            while line := lines.readline(MAX_LINE):
                yield _DECODER.decode(line)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DamagedError(f"cannot read the archive {file}: {cause}") from None


class Archives:
    """Lists and writes the archives in a folder. Its methods may raise OSError."""

    def __init__(self, folder: Path, shards: int = 0, buffer: int = MAX_BUFFER) -> None:
        self.folder, self._shards, self._buffer = folder, shards, min(buffer, MAX_BUFFER)
        # It exists from the start of an archive until its rows have left the database.
        self._marker = folder / "rotating"

    def _paths(self) -> Iterator[Path]:
        for path in self.folder.iterdir() if self.folder.exists() else ():
            yield from path.iterdir() if _SHARD.fullmatch(path.name) else [path]

    def by_number(self) -> dict[int, list[Path]]:
        """Returns each archive's files, newest archive first."""
        files = defaultdict(list)
        for path in self._paths():
            if match := _FILE.fullmatch(path.name):
                files[int(match[1])].append(path)
        return dict(sorted(files.items(), reverse=True))

    def newest(self) -> list[Path]:
        return next(iter(self.by_number().values()), [])

    @property
    def interrupted(self) -> bool:
        return self._marker.exists()

    @contextmanager
    def rotating(self) -> Iterator[None]:
        """Locks the folder for a rotation, which counts as interrupted if the block raises."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._marker.touch()
            sync(self.folder.absolute().parent)
            sync(self.folder)
            try:
                yield
            finally:
                for path in list(self._paths()):
                    if path.suffix == ".part" and _FILE.fullmatch(path.stem):
                        path.unlink()
            self._marker.unlink()

    def write(self, records: Iterable[Record], now: float) -> list[Path]:
        """Writes the next archive. Each file is atomic, and dated no earlier than its records."""
        name = f"journal.{max(self.by_number(), default=0) + 1}.jsonl.gz"
        pending: dict[int, bytearray] = defaultdict(bytearray)
        parts: dict[int, Path] = {}
        size = 0
        for record in records:
            line = msgspec.json.encode(record) + b"\n"
            pending[_shard(record.job_name, self._shards or 1)] += line
            size, now = size + len(line), max(now, record.at)
            if size > self._buffer:
                self._spill(pending, parts, name)
                size = 0
        self._spill(pending, parts, name)
        for part in parts.values():
            os.utime(part, (now, now))
            sync(part)
        files = [part.rename(part.with_name(name)) for part in parts.values()]
        for folder in {self.folder, *(file.parent for file in files)}:
            sync(folder)
        return files

    def _spill(self, pending: dict[int, bytearray], parts: dict[int, Path], name: str) -> None:
        while pending:
            shard, lines = pending.popitem()
            mode = "ab" if shard in parts else "wb"
            folder = self.folder / f"{shard}-of-{self._shards}" if self._shards else self.folder
            folder.mkdir(exist_ok=True)
            with parts.setdefault(shard, folder / f"{name}.part").open(mode) as part:
                part.write(gzip.compress(lines, 6))
