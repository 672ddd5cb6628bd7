"""Bounds on what repair and spares would have saved. They are sums over the trace, not a run."""

import math
from collections import defaultdict
from dataclasses import dataclass

from clusterd.core.model.repairs import Step
from clusterd.core.nodes.repair.ladder import BUDGETS
from clusterd.core.prose import duration
from clusterd.replay.trace import Outage, Trace

_CAUSES = 8
_POOLS = tuple(2**n for n in range(9))
_REST = "all others"


@dataclass
class RepairSaving:
    cause: str
    outages: int = 0
    node_hours_faulty: float = 0
    shortened_at_most: int = 0  # of those outages
    node_hours_saved_at_most: float = 0


@dataclass(frozen=True)
class SpareSaving:
    spares: int
    outages_covered: int  # a spare was free as they began
    node_hours_saved: float  # of jobs that would have waited
    node_hours_idle: float  # of the spares


@dataclass(frozen=True)
class Savings:
    outages: int
    repair: list[RepairSaving]
    spares: list[SpareSaving]


@dataclass(frozen=True)
class Guesses:
    """What a trace does not record."""

    repair_time: float
    node_wait: float
    job_size: int

    def assumptions(self) -> list[str]:
        most, _, window = BUDGETS[Step.REBOOT]
        return [
            "The trace does not say which faults a reboot would have mended, so repair may have "
            f"saved nothing. At most it ends each outage after {duration(self.repair_time)}, "
            f"{most} times in {window} on one node, and no fault comes back for it.",
            f"For spares, each outage stops a job of {self.job_size} nodes, which stand idle "
            f"until the node is back or another comes free, after {duration(self.node_wait)}. "
            "A spare saves that wait, and the pool is refilled when it is over.",
        ]


def _cause(outage: Outage) -> str:
    """An InfiniteHBD code has three parts, and the last is too fine to sum by."""
    fault = outage.fault
    return " / ".join(fault.code.split(" / ")[:2]) or f"{fault.part} {fault.unit}".strip()


def _repair(outages: list[Outage], repair_time: float) -> list[RepairSaving]:
    most, window, _ = BUDGETS[Step.REBOOT]
    reboots: dict[str, list[float]] = defaultdict(list)
    hours: dict[str, float] = defaultdict(float)
    for outage in outages:
        hours[_cause(outage)] += outage.seconds
    named = sorted(hours, key=lambda cause: -hours[cause])[:_CAUSES]
    rows = {cause: RepairSaving(cause) for cause in (*named, _REST)}
    for outage in outages:
        row, earlier = rows.get(_cause(outage), rows[_REST]), reboots[outage.node]
        row.outages += 1
        row.node_hours_faulty += outage.seconds / 3600
        allowed = earlier[-most] + window if len(earlier) >= most else -math.inf
        begins = max(outage.began, allowed)
        if (saved := outage.ended - begins - repair_time) > 0:
            earlier.append(begins)
            row.shortened_at_most += 1
            row.node_hours_saved_at_most += saved / 3600
    for row in rows.values():
        row.node_hours_faulty = round(row.node_hours_faulty, 1)
        row.node_hours_saved_at_most = round(row.node_hours_saved_at_most, 1)
    return [row for row in rows.values() if row.outages]


def _pool(outages: list[Outage], size: int, guess: Guesses, seconds: float) -> SpareSaving:
    refills: list[float] = []
    covered, in_use = 0, 0.0
    for outage in outages:
        refills = [at for at in refills if at > outage.began]
        if len(refills) < size:
            wait = min(guess.node_wait, outage.seconds)
            refills.append(outage.began + wait)
            covered, in_use = covered + 1, in_use + wait
    saved, idle = in_use * guess.job_size, max(size * seconds - in_use, 0)
    return SpareSaving(size, covered, round(saved / 3600, 1), round(idle / 3600, 1))


def savings(trace: Trace, guess: Guesses) -> Savings:
    """Tries pools of 1, 2, 4 and so on, up to one that covers every outage."""
    outages, steps = trace.outages(), trace.steps()
    pools: list[SpareSaving] = []
    for size in _POOLS if outages else ():
        pools.append(_pool(outages, size, guess, steps[-1][0] - steps[0][0]))
        if pools[-1].outages_covered == len(outages):
            break
    return Savings(len(outages), _repair(outages, guess.repair_time), pools)
