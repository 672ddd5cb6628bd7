"""Draws the table of transitions as the diagram in docs/reference/recovery.md."""

import re
from pathlib import Path

from clusterd.drivers.mindcluster.state import NEXT, Phase

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "recovery.md"


def diagram() -> str:
    lines = [
        "flowchart TD",
        "    %% Written by `make docs`, from clusterd/drivers/mindcluster/state.py.",
    ]
    for start in Phase:
        if ends := [end for end in Phase if end in NEXT[start]]:
            lines.append(f"    {start} --> {' & '.join(ends)}")
    return "\n".join(lines)


def redrawn(page: str) -> str:
    page, found = re.subn(r"(?s)```mermaid\n.*?```", f"```mermaid\n{diagram()}\n```", page)
    if found != 1:
        raise ValueError(f"{PAGE} must have one mermaid block, not {found}")
    return page


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text("utf-8")), "utf-8")
