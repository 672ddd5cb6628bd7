"""Finds that even the last rank to arrive waits longer than it did, while none works longer."""

from collections import deque
from statistics import median

WINDOW, MOSTLY, CLEARS_AT = 20, 16, 4  # steps
GROWTH = 1.5  # of the shortest wait
LEAST_EXCESS = 0.1  # of the step
_LEAST_SECONDS = 0.025  # a busy host alone delays a collective by less
_OTHER_WORK = 1.2  # times more or less: the program has changed, and its waits may have too
_MEMORY = 100  # steps


class SlowCommunication:
    def __init__(self, usual_wait: float | None = None) -> None:
        """With `usual_wait`, it is slow already."""
        self.is_slow, self.usual_wait = usual_wait is not None, usual_wait or 0.0
        self.wait = 0.0  # lately
        # Each has a step's shortest wait, and its usual own time.
        self._recent: deque[tuple[float, float]] = deque(maxlen=WINDOW)
        self._earlier: deque[tuple[float, float]] = deque(maxlen=_MEMORY)

    def restart(self) -> None:
        """Keeps what was usual, since a new node may bring a slow link."""
        self._recent.clear()

    def add(self, wait: float, own: float) -> bool:
        """Judges one more step. Returns whether the verdict has changed."""
        if len(self._recent) == WINDOW and not self.is_slow:
            self._earlier.append(self._recent[0])
        self._recent.append((wait, own))
        if len(self._recent) < WINDOW or not (self.is_slow or len(self._earlier) >= WINDOW / 2):
            return False
        self.wait, own = map(median, zip(*self._recent, strict=True))
        usual_own = own
        if self._earlier:
            self.usual_wait, usual_own = map(median, zip(*self._earlier, strict=True))
        was_slow, usual = self.is_slow, self.usual_wait
        limit = max(
            GROWTH * usual, usual + LEAST_EXCESS * (usual + usual_own), usual + _LEAST_SECONDS
        )
        longer = sum(each > limit for each, _ in self._recent)
        self.is_slow = longer > CLEARS_AT if was_slow else longer >= MOSTLY
        if not (was_slow or usual_own / _OTHER_WORK <= own <= usual_own * _OTHER_WORK):
            self.is_slow = False
            self._earlier.clear()
        return self.is_slow != was_slow
