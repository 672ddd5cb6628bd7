"""UTC, advanced by the monotonic clock, so that setting the system clock changes no wait."""

import time

from clusterd.core.clock import LEAST_STEP


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def __call__(self) -> float:
        return time.monotonic() + self._offset

    def follow_system(self) -> float:
        """Catches up with a system clock that has been set, and returns by how much."""
        before = self()
        system = time.time()
        # The process may be frozen between two readings, which is no step.
        step = system - min(max(system, before), self())
        if abs(step) < LEAST_STEP:
            return 0
        self._offset += step
        return step
