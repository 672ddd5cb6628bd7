"""The public traces of real jobs' timings, and jobs that have their noise."""

import gzip
import json
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

FOLDER = Path(__file__).parents[3] / "shared/data/stragglers"


class Trace(NamedTuple):
    stages: list[int]  # by rank
    steps: list[tuple[float, list[float]]]  # each one's length, and each rank's own time


@cache
def trace(name):
    events = json.loads(gzip.decompress((FOLDER / f"timeline-{name}.json.gz").read_bytes()))
    events = events["traceEvents"] if isinstance(events, dict) else events
    stage_of = {
        (each["pid"], each["tid"]): int(re.match(r"PP rank (\d+)", each["args"]["name"])[1])
        for each in events
        if each["name"] == "thread_name"
    }
    own, spans = defaultdict(lambda: defaultdict(float)), defaultdict(list)
    for each in events:
        if each["name"] in ("forward-compute", "backward-compute"):
            step, worker = each["args"]["step"], (stage_of[each["pid"], each["tid"]], each["pid"])
            own[step][worker] += each["dur"] / 1e6
            spans[step] += each["ts"] / 1e6, (each["ts"] + each["dur"]) / 1e6
    workers = sorted(own[min(own)])
    steps = [(max(spans[s]) - min(spans[s]), [own[s][w] for w in workers]) for s in sorted(own)]
    return Trace([stage for stage, _ in workers], steps)


def noisy_steps(name, random):
    """Endless steps of a healthy job: each rank draws any time of its stage's sound ranks."""
    stages, steps = trace(name)
    pools = defaultdict(list)
    for _, own in steps:
        for rank, seconds in enumerate(own):
            if (name, rank) != ("AR", 0):
                pools[stages[rank]].append(seconds)
    idle = median(length - max(own) for length, own in steps)
    while True:
        yield idle, [random.choice(pools[stage]) for stage in stages]
