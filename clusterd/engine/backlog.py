"""Cuts the core's unstored changes into commits."""

from itertools import islice
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.records import Changes

_OBSERVED = ("nodes", "pods", "problems")
_NONE = Changes()


def is_empty(changes: Changes) -> bool:
    return changes == _NONE


def next_commit(changes: Changes, observed_rows: int) -> Changes:
    """Returns every decided row, and a limited number of those that can be observed again."""
    slices: dict[str, dict[Any, Any]] = {}
    for name in _OBSERVED:
        slices[name] = dict(islice(getattr(changes, name).items(), observed_rows))
        observed_rows -= len(slices[name])
    slices["nodes"] |= {
        name: changes.nodes[name] for name in changes.evidence & changes.nodes.keys()
    }
    return replace(changes, **slices)


def remove(changes: Changes, committed: Changes) -> None:
    for name in _OBSERVED:
        rows = getattr(changes, name)
        for key in getattr(committed, name):
            del rows[key]
    emptied = Changes()
    for name in set(changes.__struct_fields__) - set(_OBSERVED):
        setattr(changes, name, getattr(emptied, name))
