"""Pieces of the sentences that explain decisions."""

from collections.abc import Iterable

from clusterd.core.model.faults import Fault, Wording
from clusterd.core.model.slowdowns import SLOW

_LISTED = 8
_VAGUE = ("NodeCondition", "Resource")  # the codes of these say little without their message


def listing(noun: str, items: Iterable[int] | Iterable[str]) -> str:
    """`rank 3`, `ranks 3, 4`, or the first few and a count of the rest."""
    names = [str(item) for item in sorted(items)]
    if not names:
        return f"no {noun}"
    rest = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(names[:_LISTED])}{rest}"


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def describe(node: str, fault: Fault, words: Wording) -> str:
    """`GPU 3 of node-1 fell off the bus (Xid 79, needs repair)`."""
    if not fault.code and fault.message:
        return f"{node}: {fault.message}"
    subject, need = f"{words.subject} of {node}", fault.level.meaning
    if fault.code == SLOW:
        return f"{subject} is slow ({need}): {fault.message}"
    if fault.message and fault.component in _VAGUE:
        return f"{subject} has {words.code} ({need}): {fault.message}"
    if not words.meaning or fault.code.endswith("-missing"):  # what is missing reports nothing
        return f"{subject} has {words.code} ({need})"
    itself = f"the {words.subject.partition(' ')[0]} "
    told = words.meaning.removeprefix(itself)
    return f"{subject} {'reports: ' * (told == words.meaning)}{told} ({words.code}, {need})"


def from_origin(origin: str) -> str:
    return f" (from {origin})" if origin else ""
