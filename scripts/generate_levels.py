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
    "vendors/nvidia": ("Model-labelled, from the actions in NVIDIA's Xid catalogue.", ["xid"]),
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
            families[row["source"]][level].append(row["code"])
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
