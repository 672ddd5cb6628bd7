"""The logs that a command line names."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from clusterd.diagnosis.lines import printable
from clusterd.diagnosis.rules import Rules
from clusterd.diagnosis.scan import Scan, scan

# A run's folder often holds its code and checkpoints too, and code is full of error messages.
_NOT_LOGS = frozenset(
    {".py", ".pyc", ".ipynb", ".sh", ".md", ".toml", ".yaml", ".yml", ".c", ".cc", ".cpp", ".cu"}
    | {".h", ".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".distcp", ".npy", ".so"}
)


class NoLogsError(Exception):
    """The message is for the user."""


def scan_paths(paths: Sequence[Path], rules: Rules) -> list[Scan]:
    """A file that was named must be readable. One found in a folder only gets a note if not."""
    scans = []
    for path in dict.fromkeys(paths):
        if str(path) == "-":
            found = [scan(cast(io.BufferedIOBase, sys.stdin.buffer), "-", rules)]
        elif os.path.isdir(path):  # noqa: PTH112 (unlike pathlib's, it never raises)
            found = list(_scan_folder(path, rules))
        else:
            found = [_scan_file(path, rules)]
        if not found:
            raise NoLogsError(f"there are no logs in {path}")
        if all(one.error and one.is_empty for one in found):
            raise NoLogsError(f"cannot read {found[0].file}: {found[0].error}")
        scans += found
    return scans


def _scan_folder(top: Path, rules: Rules) -> Iterator[Scan]:
    errors: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names)):
            wanted = not path.name.startswith(".") and path.suffix.lower() not in _NOT_LOGS
            if wanted and os.path.isfile(path):  # noqa: PTH113
                yield _scan_file(path, rules)
    yield from (_unread(error.filename, error) for error in errors)


def _scan_file(path: Path, rules: Rules) -> Scan:
    try:
        with path.open("rb") as file:
            return scan(file, printable(os.fsencode(path)), rules)
    except OSError as error:
        return _unread(path, error)


def _unread(path: Path | str, error: OSError) -> Scan:
    return Scan(printable(os.fsencode(path)), error=error.strerror or str(error))
