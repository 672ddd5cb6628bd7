"""Puts an incident's category into people's words."""

import re
from functools import cache

from clusterd.codes import explain
from clusterd.core.model.faults import Fault, Level, Part
from clusterd.diagnosis.rules import Cause, load_rules

_OF_FAULT = re.compile(rf"({'|'.join(Part)}) fault (.+)", re.DOTALL)


@cache
def _diagnosed() -> dict[str, Cause]:
    return load_rules().causes


def meaning(category: str) -> str:
    """Returns nothing if the category says it all, or is not known."""
    if parts := _OF_FAULT.fullmatch(category):
        return explain(Fault(parts[2], Level.SEPARATE, Part(parts[1]))).meaning
    cause = None if " " in category else _diagnosed().get(category)
    return cause.summary.partition(". ")[0].removesuffix(".") if cause else ""
