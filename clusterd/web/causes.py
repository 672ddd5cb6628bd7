"""Puts an incident's category into people's words."""

from functools import cache
from typing import NamedTuple

from clusterd.codes.wording import wording
from clusterd.core.model.faults import Wording
from clusterd.core.model.incidents import first_sentence
from clusterd.diagnosis.rules import Cause, load_rules
from clusterd.store import derived


class Words(NamedTuple):
    label: str
    meaning: str | None  # None if the label says it all, or it is not known


@cache
def _diagnosed() -> dict[str, Cause]:
    return load_rules().causes


def words(category: str) -> Words:
    if fault := derived.fault_of(category):
        called = wording(fault)
        label = category if called.code == Wording.plain(fault).code else called.code
        return Words(label, called.meaning or None)
    cause = None if " " in category else _diagnosed().get(category)
    return Words(category, first_sentence(cause.summary) if cause else None)
