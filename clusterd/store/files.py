"""Notices when the files of a SQLite database are deleted or replaced, and rewrites them.

SQLite would go on writing to a deleted file, and all would be lost when the server stops.
"""

import fcntl
import logging
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from sqlalchemy import Engine, event

from clusterd.engine.port import StoreError

log = logging.getLogger(__name__)

_SUFFIXES = ("", "-wal", "-shm")
# Where the header says that the file is in WAL mode. That of a backup does not.
_MODE_AT, _WAL_MODE = 18, b"\2\2"


def claim(database: str) -> IO[str]:
    """Locks other servers out of the database, until the returned file is closed."""
    lock = Path(f"{database}.lock").open("w")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise StoreError(f"another server is using the database {database}") from None
    return lock


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _identity(file: Path | int) -> tuple[int, int] | None:
    try:
        found = os.stat(file)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


class Files:
    """Guards the files. Its methods block, and may raise StoreError, OSError and sqlite3.Error."""

    def __init__(self, database: str) -> None:
        self._name, self._file = database, Path(database).resolve()
        self._paths = [Path(f"{self._file}{suffix}") for suffix in _SUFFIXES]
        self._mutex, self._held = threading.Lock(), ExitStack()
        self._known: dict[Path, tuple[int, int] | None] = {}
        self._overwritten = False
        self.news = ""  # describes the last repair, for the operator
        was_used = Path(f"{database}.lock").exists()
        self._lock = claim(database)
        if was_used and not self._file.exists():
            log.warning("the database %s is gone, so this server starts with nothing", database)

    def watch(self, engine: Engine) -> None:
        self._engine = engine
        engine.update_execution_options(files=self)
        self._hold()
        event.listen(engine, "do_connect", self._before_connecting)

    def close(self) -> None:
        with self._mutex:
            try:
                self._repair()
            except (StoreError, OSError, sqlite3.Error) as error:
                log.error("what the database %s held is lost: %s", self._name, error)
            self._known = {}
            self._held.close()
            self._lock.close()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Repairs the files before and after the block, so the next server finds all commits."""
        with self._mutex:
            self._repair()
            yield
            self._repair()

    def _hold(self) -> None:
        """Opens a connection that keeps the WAL in place, and deleted files readable."""
        # Closing any descriptor of the file drops all of SQLite's locks, so this one closes last.
        self._raw = self._held.enter_context(self._file.open("rb", buffering=0))
        self._holder = sqlite3.connect(self._file, check_same_thread=False, isolation_level=None)
        self._held.callback(self._holder.close)
        self._holder.execute("PRAGMA journal_mode=WAL")
        self._holder.execute("SELECT count(*) FROM sqlite_master").fetchall()
        self._known = {path: _identity(path) for path in self._paths}

    def _changed(self) -> list[Path]:
        try:
            return [path for path, known in self._known.items() if _identity(path) != known]
        except PermissionError:  # that is no sign that they are gone
            return []

    def _before_connecting(self, *_: object) -> None:
        # A new connection would create empty files, and so corrupt those that are still open.
        if changed := self._changed():
            raise StoreError(f"{changed[0]} has been deleted or replaced")

    def _repair(self) -> None:
        if not self._known:  # closed
            return
        if self._overwritten or os.pread(self._raw.fileno(), 2, _MODE_AT) != _WAL_MODE:
            self._abandon()
            raise StoreError(f"{self._name} has been overwritten; restart the server to use it")
        if changed := self._changed():
            what = f"{changed[0]} was {'replaced' if changed[0].exists() else 'deleted'}"
            try:
                aside = self._rewrite()
            except (OSError, sqlite3.Error) as error:
                cause = getattr(error, "strerror", None) or error
                raise StoreError(f"{what}, and cannot be written anew: {cause}") from None
            kept = f"; the file that took its place is now {aside}" if aside else ""
            self.news = f"{what} while in use, so the server wrote it anew and lost nothing{kept}"
            log.error("%s", self.news)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Yields a temporary file, which replaces the database unless the block raises."""
        draft = Path(f"{self._file}.part")
        try:
            draft.unlink(missing_ok=True)
            draft.touch(os.fstat(self._raw.fileno()).st_mode & 0o777)
            yield draft
            sync(draft)
            for path in self._paths[1:]:  # SQLite would apply them to the new file
                path.unlink(missing_ok=True)
            draft.replace(self._file)
            sync(self._file.parent)
        finally:
            with suppress(OSError):
                draft.unlink(missing_ok=True)

    def _rewrite(self) -> Path | None:
        """Rewrites the database. Returns where a foreign file in its place was moved to, if any."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        if _identity(Path(f"{self._name}.lock")) != _identity(self._lock.fileno()):
            earlier, self._lock = self._lock, claim(self._name)
            earlier.close()
        aside = Path(f"{self._file}.found-{time.time_ns()}")
        with self._draft() as draft:
            with closing(sqlite3.connect(draft)) as target:
                self._holder.backup(target)
            for path in self._changed():
                with suppress(FileNotFoundError):
                    path.rename(f"{aside}{path.name.removeprefix(self._file.name)}")
        # SQLite sees that its file has moved, so these leave the new one's WAL alone.
        self._engine.dispose()
        self._held.close()
        self._hold()
        return aside if aside.exists() else None

    def _abandon(self) -> None:
        """Gives up an overwritten database, and keeps our WAL from corrupting the new content."""
        if self._overwritten:
            return
        if _identity(self._file) == self._known[self._file]:
            with self._draft() as draft, draft.open("wb") as target:
                self._raw.seek(0)
                shutil.copyfileobj(self._raw, target)
        self._overwritten = True


def files_of(database: Engine) -> Files | None:
    """Returns the files of a SQLite database that a server has opened."""
    files: Files | None = database.get_execution_options().get("files")
    return files
