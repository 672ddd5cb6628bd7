"""A training script's side of the traps that its test lays.

A trap is a file `trap-RANK-STEP-PLACE` in the working folder. It says `raise`, `always raise`, or
nothing, in which case the rank writes its process id and waits until the file is gone.
"""

import os
import time
from pathlib import Path

RANK = int(os.environ["RANK"])


def note(*words):
    with Path("notes").open("a") as notes:
        notes.write(" ".join(map(str, words)) + "\n")


def spring_trap(step, place):
    trap = Path(f"trap-{RANK}-{step}-{place}")
    if not trap.exists():
        return
    kind, sprung = trap.read_text(), Path(f"sprung-{RANK}-{step}-{place}")
    if kind != "always raise":
        trap.write_text(str(os.getpid()))
        trap.rename(sprung)
    if kind:
        raise ValueError("a bad batch")
    while sprung.exists():
        time.sleep(0.02)
