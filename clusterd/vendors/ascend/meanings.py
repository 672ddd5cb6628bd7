from collections.abc import Callable, Mapping

from clusterd.probing.readings import Family


def compose(family: str, code: str, section: Callable[[str], Mapping[str, str]]) -> str:
    """Builds a code's meaning from those of its parts, which meanings.toml lists."""
    if family == Family.SWITCH:
        alarm, _, peer, _ = code.strip("[]").split(",")
        return f"{section(family).get(alarm, '')} {section('peers').get(peer, '')}".strip()
    unit, event = section("chip-units").get(code[:4]), section("chip-events").get(code[4:])
    return f"{event} in {unit}" if family == Family.DEVICE and unit and event else ""
