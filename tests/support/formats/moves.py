"""Where migrations have put what was stored, written apart from the migrations themselves."""

import re

_CLIENT = "client|leader|flow|faults|seen_hardware|mailbox|signal_ids|released_nodes|released_at"
_MOVED = {
    rf"\.record\.({_CLIENT}|hot_switch_off|maintenance)\b": r".record.drivers.mindcluster.\1",
    r"\.record\.gang\b": ".record.drivers.launcher",
    r"\.quarantine\.probation_ends\b": ".lifecycle.deadline",
    r"\.quarantine\b": ".lifecycle",
}
# These are said in another way now. test_formats.py has a test for each.
_REPLACED = (
    r"\.record\.initialised\b",
    r"\.quarantine\.flapping\b",
    r"\.(gang|quarantine) (defaults to|may be of type) null",
)


def moved(path):
    """Returns the present form of a path or of a fact about one, or None if it has none."""
    if any(re.search(pattern, path) for pattern in _REPLACED):
        return None
    for old, new in _MOVED.items():
        path = re.sub(old, new, path)
    return path
