"""Parses what Slurm prints: `scontrol show`, and lists of names such as `n[08-10],m1`."""

import re
from itertools import product

PING_TIME = 20  # beyond `SlurmdTimeout`, until Slurm has given up a dead node
MAX_NAMES = 100_000
_ITEM = re.compile(r"(?:[^,\[\]]|\[[0-9,-]+\])+")
_NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,252}", re.ASCII)


def field(text: str, name: str) -> str:
    """Returns a one-word value from `scontrol show`. The first line has a job's name."""
    found = re.search(rf" {name}=(\S*)", text.partition("\n")[2])
    return found[1] if found else ""


def seconds(config: str, name: str) -> int | None:
    """Returns a wait from `scontrol show config`."""
    number = line(config, name).partition(" ")[0]
    return int(number) if number.isdecimal() else None


def line(text: str, name: str) -> str:
    """Returns a value that has a line to itself, and may have spaces."""
    found = re.findall(rf"^ *{name} *= ?(.*)", text, re.M)
    return found[-1] if found else ""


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
