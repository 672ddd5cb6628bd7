"""How often the state can be copied without slowing the training."""

import math
from collections import deque
from statistics import median_low

_SHARE = 0.03
_ALWAYS_ALLOWED = 0.002  # seconds; a tiny model's every step is copied
_SAMPLES = 7
# The first copies fault their pages in, and say little.
_ENOUGH = 5


class Pace:
    def __init__(self) -> None:
        self.steps: deque[float] = deque(maxlen=_SAMPLES)
        self.stalls: deque[float] = deque(maxlen=_SAMPLES)  # of the loop, for one copy
        self.transfers: deque[float] = deque(maxlen=_SAMPLES)  # beside the loop

    @property
    def every(self) -> int:
        if len(self.stalls) < _ENOUGH or not self.steps:
            return 1
        step = median_low(self.steps)
        stall = median_low(self.stalls) / max(_SHARE * step, _ALWAYS_ALLOWED)
        return max(1, math.ceil(stall), math.ceil(median_low(self.transfers or [0]) / step))
