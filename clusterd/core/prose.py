"""Pieces of the sentences that explain decisions."""

from collections.abc import Iterable

from clusterd.core.model.faults import Fault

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


def describe(node: str, fault: Fault) -> str:
    if not fault.code and fault.message:
        return f"{node}: {fault.message}"
    code = f"fault {fault.code}" if fault.code else "a fault"
    text = f"{fault.subject} of {node} has {code} ({fault.level.meaning})"
    return f"{text}: {fault.message}" if fault.message and fault.component in _VAGUE else text


def from_origin(origin: str) -> str:
    return f" (from {origin})" if origin else ""
