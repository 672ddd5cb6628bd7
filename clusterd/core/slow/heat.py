"""Sums up a job's ranks over time, in a picture of bounded size."""

import math
from collections.abc import Sequence

from clusterd.core.model.slowdowns import HeatColumn, HeatMap

STEPS = 10  # are added at a time
ROWS, COLUMNS = 32, 48
LONGEST_COLUMN = 1800  # seconds; then the oldest go


def _merged(one: HeatColumn, other: HeatColumn, weight: float) -> HeatColumn:
    """`weight` is the other's."""
    pairs = zip(one.cells, other.cells, strict=True)
    cells = bytes(round(old + (new - old) * weight) for old, new in pairs)
    return HeatColumn(one.at, one.step_seconds * (1 - weight) + other.step_seconds * weight, cells)


class Heat:
    def __init__(self, ranks: int) -> None:
        self._ranks, self._per_row = ranks, math.ceil(ranks / ROWS)
        self._columns: list[HeatColumn] = []
        self._parts, self._filled = 1, 1  # of a column, and of the last one

    def add(self, at: float, step_seconds: float, ratios: Sequence[Sequence[float]]) -> HeatMap:
        sums, columns = list(map(sum, zip(*ratios, strict=True))), self._columns
        rows = (sums[at : at + self._per_row] for at in range(0, self._ranks, self._per_row))
        cells = bytes(min(round(100 * max(row) / len(ratios)), 255) for row in rows)
        column = HeatColumn(at, step_seconds, cells)
        if self._filled < self._parts:
            self._filled += 1
            columns[-1] = _merged(columns[-1], column, 1 / self._filled)
        else:
            if len(columns) == COLUMNS and at - columns[-1].at >= LONGEST_COLUMN:
                del columns[0]
            elif len(columns) == COLUMNS:
                pairs = zip(columns[::2], columns[1::2], strict=True)
                columns[:], self._parts = [_merged(*pair, 0.5) for pair in pairs], 2 * self._parts
            columns.append(column)
            self._filled = 1
        return HeatMap(self._ranks, self._per_row, tuple(columns))
