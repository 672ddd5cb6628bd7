"""Reads a file that the command line names."""

import sys
from pathlib import Path

from clusterd.cli.exits import WRONG_USE, fail


def label(path: Path) -> str:
    return "<stdin>" if str(path) == "-" else str(path)


def read_input(path: Path, limit: int) -> bytes:
    """Reads up to `limit + 1` bytes, so that the caller can detect an excess. `-` is stdin."""
    try:
        if str(path) == "-":
            return sys.stdin.buffer.read(limit + 1)
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        fail(f"cannot read {path}: {error.strerror}", WRONG_USE)
