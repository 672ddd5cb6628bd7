"""Parses the two files that say which faults blame a link when they come together."""

from clusterd.bounds import MAX_COUNT
from clusterd.core.model.config import Relation
from clusterd.mindcluster import gojson
from clusterd.mindcluster.gojson import FormatError, Record

_SEPARATES = {"separate": True, "subhealth": False}


class _Relation(Record, rename="pascal"):
    trigger_fault: str = ""
    relation_faults: list[str] = []
    fault_strategy: str = ""


class _Window(Record, rename="pascal"):
    fault_code: str = ""
    time_out_interval: float | None = None


def read_relations(text: str) -> tuple[Relation, ...]:
    relations = []
    for number, row in enumerate(gojson.decode(text, list[_Relation], strict=False), 1):
        name = row.fault_strategy
        separates = _SEPARATES.get(name.strip().lower())
        if separates is None:
            raise FormatError(f"row {number}: FaultStrategy is {name!r}, not Separate or SubHealth")
        if not row.trigger_fault or not row.relation_faults:
            raise FormatError(f"row {number} needs a TriggerFault and RelationFaults")
        related = tuple(map(_code, row.relation_faults))
        relations.append(Relation(_code(row.trigger_fault), related, separates))
    return tuple(relations)


def read_windows(text: str) -> dict[str, float]:
    windows = {}
    for number, row in enumerate(gojson.decode(text, list[_Window], strict=False), 1):
        if not row.fault_code or row.time_out_interval is None or not row.time_out_interval >= 0:
            raise FormatError(f"row {number} needs a FaultCode and a TimeOutInterval of 0 or more")
        windows[_code(row.fault_code)] = min(row.time_out_interval, MAX_COUNT)
    return windows


def _code(text: str) -> str:
    """Upper-cases a chip's code, as chips report it. A switch's code has mixed case, and stays."""
    code = "".join(text.split())
    return code if code.startswith("[") else code.upper()


# The name and the parser of each file, by the field of `CodeRules` that it replaces.
FILES = {
    "relations": ("relationFaultCustomization.json", read_relations),
    "windows": ("faultDuration.json", read_windows),
}
