"""Findings, and the helpers with which rules make them."""

import difflib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum

from clusterd.lint.subject import Job
from clusterd.workloads.documents import Field, either

UNREADABLE = 0  # stands in for a rule's number when the rules could not be applied


class Level(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True, order=True)
class Finding:
    line: int
    rule: int
    level: Level
    cause: str
    fix: str = ""

    @property
    def message(self) -> str:
        return f"{self.cause}. {self.fix}." if self.fix else self.cause


Complaints = Iterator[Finding]  # a rule leaves out its own number, which `check` fills in
Rules = dict[int, Callable[[Job], Complaints]]


def error(at: Field, cause: str, fix: str) -> Finding:
    return Finding(at.line, UNREADABLE, Level.ERROR, cause, fix)


def warning(at: Field, cause: str, fix: str) -> Finding:
    return Finding(at.line, UNREADABLE, Level.WARNING, cause, fix)


def shown(text: str) -> str:
    return repr(text[:60])


def use_one_of(written: str, choices: Collection[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(written[:60].lower(), by_lower, n=1, cutoff=0.8)
    return f"Use {either(choices)}" + (f" (nearest: {by_lower[close[0]]})" if close else "")
