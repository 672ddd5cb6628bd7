"""Fault codes: their default levels, what they mean, and what to do about them.

The tables here are joined with those of the same name in the vendors' folders.
"""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from clusterd import vendors
from clusterd.core.model.faults import Fault, Level, Part
from clusterd.core.model.repairs import Step
from clusterd.core.model.values import Value
from clusterd.probing.readings import Family

__all__ = ["Code", "Explanation", "Family", "explain", "first_steps", "lookup", "table"]

SLOW_NODE = "110001010"  # the public fault, for a job whose steps we do not time ourselves


class Code(Value, frozen=True):
    code: str
    level: Level  # a switch's `Separate` is `SEPARATE_NODE`
    meaning: str = ""  # empty if unknown
    remedy: str = ""  # only where the level does not say it


class Explanation(Value, frozen=True):
    meaning: str  # empty if unknown
    remedy: str


_REMEDIES = {
    Level.NOT_HANDLE: "Nothing, unless it keeps coming back.",
    Level.SUB_HEALTH: "Inspect it when convenient; jobs may run slower meanwhile.",
    Level.RESTART_REQUEST: "Repeat the failed request or step.",
    Level.RESTART_BUSINESS: "Restart the process that uses the device.",
    Level.FREE_RESTART: "Reset the device once no job uses it.",
    Level.RESTART: "Reset the device, or reboot the node.",
    Level.PRE_SEPARATE: "Repair the device once its job has ended.",
    Level.PRE_SEPARATE_NODE: "Repair the node once its jobs have ended.",
    Level.SEPARATE: "Take the device out of service and repair it.",
    Level.SEPARATE_NODE: "Take the node out of service and repair it.",
    Level.MANUALLY_SEPARATE: "It failed repeatedly: repair the device, then release it.",
}
_FAMILIES = {
    Part.DEVICE: (Family.AGENT, Family.XID, Family.DEVICE, Family.PUBLIC),
    Part.NETWORK: (Family.AGENT, Family.DEVICE, Family.PUBLIC),
    Part.SWITCH: (Family.SWITCH, Family.PUBLIC),
    Part.HOST: (Family.AGENT, Family.NODE, Family.PUBLIC),
    Part.NODE: (Family.AGENT, Family.NODE, Family.PUBLIC),
}


@cache
def table(family: str) -> Mapping[str, Code]:
    """Returns every listed code of a family, by its usual spelling."""
    if Family(family) is Family.AGENT:
        return {
            code: Code(code, Level(level), *texts)
            for rows in _load("agent.toml")
            for code, (level, *texts) in rows.items()
        }
    return {
        code: Code(code, Level(level), _meaning(family, code))
        for level, codes in _section("levels.toml", family)
        for code in codes.split()
    }


def lookup(family: str, code: str) -> Code | None:
    """Finds a code, ignoring letter case and spaces."""
    return _folded(family).get(code.replace(" ", "").lower())


def explain(fault: Fault) -> Explanation:
    """The remedy follows the fault's own level, which a site or an escalation may have changed."""
    if template := _meanings("components").get(fault.component):
        return Explanation(template.format(code=fault.code), _REMEDIES[fault.level])
    for family in _FAMILIES[fault.part]:
        if known := lookup(family, fault.code):
            remedy = known.remedy if fault.level is not Level.MANUALLY_SEPARATE else ""
            return Explanation(known.meaning, remedy or _REMEDIES[fault.level])
    return Explanation("", _REMEDIES[fault.level])


def first_steps() -> dict[str, Step]:
    """Returns the step that a repair starts with, for each code whose level does not say."""
    rows = (row for sections in _load("repairs.toml") for row in sections.items())
    return {code: Step(step) for step, codes in rows for code in codes.split()}


def slowing(what: str) -> dict[str, str]:
    """Returns the meanings of the agent's codes that explain slow `work`, or slow `links`."""
    codes = (code for rows in _load("slowing.toml") for code in rows.get(what, "").split())
    return {code: table(Family.AGENT)[code].meaning for code in codes}


@cache
def _load(name: str) -> list[dict[str, Any]]:
    paths = (Path(__file__).with_name(name), *vendors.files(name))
    return [tomllib.loads(path.read_text(encoding="utf-8")) for path in paths]


def _section(file: str, name: str) -> Iterator[tuple[str, str]]:
    return (row for sections in _load(file) for row in sections.get(name, {}).items())


@cache
def _folded(family: str) -> dict[str, Code]:
    return {code.lower(): entry for code, entry in table(family).items()}


@cache
def _meanings(section: str) -> dict[str, str]:
    listed = _section("meanings.toml", section)
    return {code: meaning for codes, meaning in listed for code in codes.split()}


def _meaning(family: str, code: str) -> str:
    composed = (module.compose(family, code, _meanings) for module in vendors.modules("meanings"))
    return _meanings(family).get(code) or next(filter(None, composed), "")
