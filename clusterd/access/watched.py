"""Files that are read again when they change."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_BYTES = 1 << 20
# Files are polled: Kubernetes swaps a link to a folder, and network file systems send no events.
POLL_PERIOD = 1

log = logging.getLogger(__name__)


def read_file(path: Path) -> bytes:
    """Raises ValueError."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES} bytes")
    return data


def read_text(path: Path) -> str:
    """Raises ValueError. Bad bytes are refused, since replacing them would weaken a secret."""
    try:
        return read_file(path).decode("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path} is not text in UTF-8") from None


def stamp_of(path: Path) -> object:
    """Returns a value that changes with the file. It is None only if the file is missing."""
    try:
        stat = path.stat()
    except OSError as error:
        return None if isinstance(error, FileNotFoundError) else error.errno
    return stat.st_ino, stat.st_ctime_ns, stat.st_size


class Watched(Generic[T]):
    """Holds what `load` returns. If a reload raises ValueError, the old value stays."""

    def __init__(self, paths: Sequence[Path], load: Callable[[], T]) -> None:
        self.paths, self._load = paths, load
        self._stamps = list(map(stamp_of, paths))
        self.value = load()
        self.listeners: list[Callable[[str], None]] = []  # each gets what is wrong, or ""

    def refresh(self) -> None:
        if (stamps := list(map(stamp_of, self.paths))) == self._stamps:
            return
        self._stamps, cause = stamps, ""
        try:
            self.value = self._load()
            log.info("read %s again", ", ".join(map(str, self.paths)))
        except ValueError as error:
            cause = f"{error}; what was read before stays in use"
            log.warning("%s", cause)
        for listener in self.listeners:
            listener(cause)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_PERIOD)
            self.refresh()


class OptionalFile(Watched[T | None]):
    """A file that a site may add. `value` is None until `refresh` finds it there and valid."""

    def __init__(
        self, path: Path, parse: Callable[[str], T], report: Callable[[str, str], None]
    ) -> None:
        """`report` gets the subject and the cause of a problem."""
        super().__init__([path], lambda: None)
        self._stamps = [None]
        self._load = lambda: parse(read_text(path)) if stamp_of(path) else None
        self.listeners.append(partial(report, f"File {path}"))
