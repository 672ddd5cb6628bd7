"""Holds the code's public surface against the recorded one.

An area maps each entry's path to its traits. A path is its parent's, `SEPARATOR`, and a name.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SEPARATOR = " > "
Traits = dict[str, Any]
Area = dict[str, Traits]


def under(parent: str, name: object) -> str:
    return f"{parent}{SEPARATOR}{name}"


def _keeps(trait: str, old: Any, new: Any) -> bool:
    """Whether all that worked with `old` works with `new`. None is a trait that is absent."""
    if old == new and isinstance(old, bool) == isinstance(new, bool):
        return True
    if trait in ("required", "pattern"):
        return new is None
    if trait == "position":
        return old is None
    if trait in ("values", "aliases", "variables"):
        return set(old or ()) <= set(new or ())
    if trait == "gives":
        return old is None or (new is not None and set(new) <= set(old))
    if trait.startswith(("min", "max", "above", "accepts", "choices")):  # limits on input
        if old is None or new is None:
            return new is None
        if trait in ("accepts", "choices"):
            return all(each in new or (each == "integer" and "number" in new) for each in old)
        return bool(new >= old if trait.startswith("max") else new <= old)
    return False


def breaks(recorded: Area, found: Area) -> list[str]:
    told = []
    for path, old in recorded.items():
        if path not in found:
            parent = path.rpartition(SEPARATOR)[0]
            told += [f"{path}: it is gone"] * (parent in found or parent not in recorded)
            continue
        for trait in old | found[path]:
            before, after = old.get(trait), found[path].get(trait)
            if not (_keeps(trait, before, after) or (trait == "default" and old.get("required"))):
                told.append(f"{path}: {trait} was {json.dumps(before)}, is {json.dumps(after)}")
    for path, new in found.items():
        is_new_part = path not in recorded and path.rpartition(SEPARATOR)[0] in recorded
        if is_new_part and new.get("required"):
            told.append(f"{path}: it is new, and required")
    return told


@dataclass
class Verdict:
    breaks: list[str]
    additions: list[str]  # they matter only once nothing breaks


def judge(folder: Path, surface: dict[str, Area]) -> Verdict:
    verdict = Verdict([], [])
    for name in sorted(surface.keys() | {file.stem for file in folder.glob("*.json")}):
        file, found = folder / f"{name}.json", surface.get(name, {})
        if not file.exists():
            verdict.breaks.append(f"{file.name} is missing; only a new area starts as {{}}")
            continue
        recorded = json.loads(file.read_text("utf-8"))
        verdict.breaks += [f"{name}: {each}" for each in breaks(recorded, found)]
        verdict.additions += [f"{name}: {p}" for p in found if found[p] != recorded.get(p)]
    return verdict


def record(folder: Path, surface: dict[str, Area], *, breaking: bool = False) -> Verdict:
    """Writes nothing if anything breaks, unless that is meant."""
    verdict = judge(folder, surface)
    if breaking or not verdict.breaks:
        for name, area in surface.items():
            paths = sorted(area, key=lambda path: path.split(SEPARATOR))
            lines = ",\n".join(f"{json.dumps(path)}: {json.dumps(area[path])}" for path in paths)
            (folder / f"{name}.json").write_text(f"{{\n{lines}\n}}\n", "utf-8")
    return verdict
