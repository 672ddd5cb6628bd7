"""What people call a fault, and the codes that their words may mean."""

import re
import tomllib
from functools import cache

from clusterd import vendors
from clusterd.codes import Family, explain, lookup, table
from clusterd.core.model.faults import Fault, Part, Wording

_LABEL = re.compile(r"\A(s?xid|fault|code)\s*:?\s*(?=[0-9])", re.IGNORECASE)


@cache
def _nouns() -> dict[str, str]:
    """Returns what the vendor of each of the agent's codes calls its devices."""
    noun_of = {vendor.name: vendor.device_noun for vendor in vendors.ALL}
    return {
        code: noun_of[path.parent.name]
        for path in vendors.files("agent.toml")
        for code in tomllib.loads(path.read_text(encoding="utf-8"))
    }


def wording(fault: Fault) -> Wording:
    """It follows from the fault alone, so it stays the same when the device has vanished."""
    plain, meaning = Wording.plain(fault), explain(fault).meaning
    if fault.part is Part.DEVICE and lookup(Family.XID, fault.code):
        return Wording(f"GPU {fault.unit}".strip(), f"Xid {fault.code}", meaning)
    noun = _nouns().get(fault.code) if fault.part is Part.DEVICE else None
    return Wording(f"{noun} {fault.unit}".strip() if noun else plain.subject, plain.code, meaning)


def bare_code(text: str) -> str:
    """`Xid 79` is the code `79`."""
    return _LABEL.sub("", text.strip())


def codes_meaning(text: str) -> set[str]:
    """Returns the codes whose meaning has these words, whatever their case and spaces."""
    wanted = "".join(text.lower().split())
    known = (code for family in Family for code in table(family).values())
    return {one.code for one in known if wanted in one.meaning.lower().replace(" ", "")}
