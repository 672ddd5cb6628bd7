"""The server's log: one line a record, as text or JSON, to stderr and perhaps a rotated file."""

import contextlib
import json
import logging
import time
from collections.abc import Callable
from logging.handlers import RotatingFileHandler
from pathlib import Path

from clusterd.cli.wiring import StartError
from clusterd.core.model.effects import Effect, Journaled
from clusterd.core.model.incidents import EntryKind
from clusterd.settings import Settings

ROTATE_AT = 20 * 1024 * 1024
_IDS = ("job", "incident", "node")
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}
_STEPS = (EntryKind.PHASE, EntryKind.SIGNAL, EntryKind.REPORT)

_journal = logging.getLogger("clusterd.journal")


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        at, level = f"{second}.{int(record.msecs):03}Z", record.levelname.lower()
        ids = {name: value for name in _IDS if (value := getattr(record, name, None))}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields = {"time": at, "level": level, "message": record.getMessage(), **ids}
            return json.dumps(fields | ({"traceback": trace} if trace else {}))
        tags = "".join(f" {name}={value}" for name, value in ids.items())
        # Users' text must not be able to forge a line, or to command a terminal.
        line = f"{at} {level} {record.getMessage()}{tags}".translate(_CONTROLS)
        return f"{line}\n{trace}".rstrip()


class _AgingFile(RotatingFileHandler):
    def __init__(self, path: Path, files: int, retention: float) -> None:
        super().__init__(path, maxBytes=ROTATE_AT, backupCount=files, encoding="utf-8")
        self._max_age = retention
        self._remove_old()

    def doRollover(self) -> None:
        super().doRollover()
        self._remove_old()

    def _remove_old(self) -> None:
        for number in range(1, self.backupCount + 1):
            backup = Path(f"{self.baseFilename}.{number}")
            with contextlib.suppress(OSError):
                if time.time() - backup.stat().st_mtime > self._max_age:
                    backup.unlink()


def configure(settings: Settings) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if path := settings.log_file:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            handlers.append(_AgingFile(path, settings.log_max_files, settings.log_retention))
        except OSError as error:
            raise StartError(f"cannot write the log {path}: {error.strerror}") from None
    for handler in handlers:
        handler.setFormatter(_Lines(settings.log_format == "json"))
    # No line names its source, thread or process. The logging HOWTO gives these switches.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    logging.getLogger("clusterd").setLevel(settings.log_level.upper())


def log_journal(effect: Effect, reword: Callable[[str], str] | None = None) -> None:
    if isinstance(effect, Journaled):
        entry = effect.entry
        level = logging.DEBUG if entry.kind in _STEPS else logging.INFO
        ids = {name: getattr(entry, name) for name in _IDS}
        _journal.log(level, "%s: %s", entry.kind, (reword or str)(entry.text), extra=ids)
