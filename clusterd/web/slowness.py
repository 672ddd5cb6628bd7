"""Words and a heat map for what slows a job."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from clusterd.core.model.slowdowns import HeatMap, SlowKind
from clusterd.web import models
from clusterd.web.words import amount, duration, utc

SHADES = (105, 115, 130, 160, 200)  # percent of the peers' own time, from which each begins


def sentences(slowdown: models.Slowdown) -> Iterator[str]:
    lost = duration(slowdown.lost_seconds)
    if hours := slowdown.accelerator_hours_lost:
        lost += f", or {amount(hours)} accelerator-hours"
    if slowdown.ended:
        period = f"From {utc(slowdown.since)} to {utc(slowdown.ended)}"
        yield f"{period} it was slowed, and fell behind by {lost}: {slowdown.summary}"
        yield f"That ended since {slowdown.note}"
        return
    yield f"Since {utc(slowdown.since)}, {slowdown.summary}"
    blame = f"Node {slowdown.node} is blamed: " * (slowdown.kind is SlowKind.NODE)
    yield blame + slowdown.evidence
    yield f"That takes {slowdown.share:.0%} of its throughput, and has set it back by {lost}"
    if slowdown.note:
        yield f"It is not moved, because {slowdown.note}"


class Cell(NamedTuple):
    row: int
    column: int
    shade: int
    title: str


class Picture(NamedTuple):
    rows: list[str]
    times: list[datetime]  # at which each column begins
    cells: list[Cell]  # only those that stand out
    step_seconds: float
    alone: int


def picture(heat: HeatMap) -> Picture:
    starts = range(0, heat.ranks, heat.ranks_per_row)
    spans = ((first, min(first + heat.ranks_per_row, heat.ranks) - 1) for first in starts)
    rows = [f"rank {first}" if first == last else f"ranks {first}-{last}" for first, last in spans]
    times = [datetime.fromtimestamp(column.at, UTC) for column in heat.columns]
    cells = [
        Cell(row, at, shade, f"{rows[row]}, {times[at]:%H:%M:%S}: {_times(percent)}")
        for at, column in enumerate(heat.columns)
        for row, percent in enumerate(column.cells)
        if (shade := bisect_right(SHADES, percent))
    ]
    return Picture(rows, times, cells, heat.columns[-1].step_seconds, heat.alone)


def _times(percent: int) -> str:
    return f"{'over ' * (percent == 255)}{percent / 100:.2f} times its peers' own time"
