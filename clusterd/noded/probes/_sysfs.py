"""Values from sysfs, or from a saved listing of `path:value` lines such as `grep -r .` prints."""

import re

from clusterd.probing.readings import ProbeError


def listed(text: str, path: str) -> list[tuple[str, ...]]:
    """Returns the groups of the pattern `path` and the value, for each line that matches."""
    found = re.findall(rf"{path}[ \t]*:[ \t]*(.*?)[ \t]*$", text, re.M)
    last = text.rpartition("\n")[2]
    if found and last.strip() and not re.search(r"/\w+[ \t]*:[ \t]*\S", last):
        raise ProbeError(f"the listing is cut off: {last[-80:]}")
    return found


def number(value: str, name: str) -> int:
    if not re.fullmatch(r"\d{1,20}", value, re.ASCII):
        raise ProbeError(f"{name} is not a number: {value!r}")
    return int(value)
