"""Totals of a trace that do not depend on any setting."""

from collections import Counter
from dataclasses import dataclass

from clusterd.replay.trace import Trace
from clusterd.times import DAY

_SOON = {"1h": 3600, "1d": DAY, "7d": 7 * DAY}


@dataclass(frozen=True)
class Totals:
    days: float
    faults: int
    nodes_with_faults: int
    peak_nodes_faulty: int
    node_hours_faulty: float
    faults_after_repair: int
    relapses_within: dict[str, int]  # of those, how many came that soon after it


def totals(trace: Trace) -> Totals:
    steps = trace.steps()
    faulty = Counter[str]()
    repaired: dict[str, float] = {}
    gaps, peak, seconds, before = [], 0, 0.0, steps[0][0]
    for at, starts, index in steps:
        span = trace.spans[index]
        seconds, before = seconds + (at - before) * len(faulty), at
        if not span.fault.level.withholds:
            continue
        if starts:
            if span.node in repaired and span.node not in faulty:
                gaps.append(at - repaired[span.node])
            faulty[span.node] += 1
            peak = max(peak, len(faulty))
        elif faulty[span.node] > 1:
            faulty[span.node] -= 1
        else:
            del faulty[span.node]
            repaired[span.node] = at
    return Totals(
        round((steps[-1][0] - steps[0][0]) / DAY, 2),
        len(trace.spans),
        len(trace.nodes),
        peak,
        round(seconds / 3600, 1),
        len(gaps),
        {name: sum(gap <= limit for gap in gaps) for name, limit in _SOON.items()},
    )
