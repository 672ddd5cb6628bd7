"""Writes each levels.toml from a table with columns source, code and default_level."""

import argparse
import csv
import textwrap
from collections import defaultdict
from pathlib import Path

from clusterd.core.model.faults import Level

HEADER = "# Default level of each code. Written by scripts/generate_levels.py; do not edit.\n"
MINDCLUSTER = "The defaults of Huawei MindCluster 22bb3d98 (Apache-2.0)."
# By folder: where its levels come from, and its families.
FOLDERS = {
    "codes": (MINDCLUSTER, ["public"]),
    "vendors/ascend": (MINDCLUSTER, ["device", "switch", "node"]),
    "vendors/nvidia": ("Model-labelled, from NVIDIA's Xid catalogue and driver.", ["xid"]),
}
# These replace or add to the table's Xids. The driver's nverror.h names more than the catalogue,
# and NVIDIA's device plugin takes 109 for the application's error.
XIDS = {
    **dict.fromkeys((47, 58, 59, 61, 65, 73, 90, 108, 122, 123, 124, 125), Level.NOT_HANDLE),
    **dict.fromkeys((138, 174, 176), Level.NOT_HANDLE),
    109: Level.RESTART_BUSINESS,
    173: Level.RESTART,
    175: Level.RESTART,
}
SWITCH_SPELLINGS = {
    "NotHandle": Level.NOT_HANDLE,
    "PreSeparate": Level.PRE_SEPARATE_NODE,
    "Separate": Level.SEPARATE_NODE,
}


def render(source: Path, origin: str, wanted: list[str]) -> str:
    families: dict[str, dict[Level, list[str]]] = defaultdict(lambda: defaultdict(list))
    with source.open(encoding="utf-8-sig", newline="") as rows:
        for row in csv.DictReader(rows, delimiter="\t"):
            level = SWITCH_SPELLINGS.get(row["default_level"]) or Level(row["default_level"])
            if row["source"] != "xid" or int(row["code"]) not in XIDS:
                families[row["source"]][level].append(row["code"])
    for number, level in XIDS.items():
        families["xid"][level].append(str(number))
    text = f"{HEADER}# {origin}\n"
    for family in wanted:
        levels = families[family]
        text += f"\n[{family}]\n"
        for level in filter(levels.__contains__, Level):
            codes = " ".join(sorted(levels[level], key=lambda code: (len(code), code)))
            text += f'{level} = """\n{textwrap.fill(codes, 99)}\n"""\n'
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    table, package = parser.parse_args().table, Path(__file__).resolve().parents[1] / "clusterd"
    for folder, contents in FOLDERS.items():
        (package / folder / "levels.toml").write_text(render(table, *contents))
