"""Expands Slurm's lists of names, such as `n[08-10],m1`."""

import re
from itertools import product

MAX_NAMES = 100_000
_ITEM = re.compile(r"(?:[^,\[\]]|\[[0-9,-]+\])+")
_NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,252}", re.ASCII)


def is_name(text: str) -> bool:
    """Returns whether a command would take the text for one node, and for nothing else."""
    return bool(_NAME.fullmatch(text)) and text.upper() != "ALL"


def _numbers(ranges: str) -> list[str]:
    found: list[str] = []
    for each in ranges.split(","):
        first, _, last = each.partition("-")
        numbers = range(int(first), int(last or first) + 1)
        if not 0 < len(numbers) <= MAX_NAMES:
            raise ValueError(f"{each[:80]!r} is no range")
        found += (str(number).zfill(len(first)) for number in numbers)
    return found


def expand(text: str) -> list[str]:
    """Raises ValueError."""
    items = _ITEM.findall(text)
    if ",".join(items) != text:
        raise ValueError(f"{text[:80]!r} is no list of nodes")
    names: list[str] = []
    for item in items:
        parts = re.split(r"[\[\]]", item)
        choices = [_numbers(part) if at % 2 else [part] for at, part in enumerate(parts)]
        names += map("".join, product(*choices))
    return names
