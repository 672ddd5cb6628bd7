import time
from abc import ABC, abstractmethod
from typing import Any

from clusterd.probing.machine import Machine
from clusterd.probing.readings import Reading

ProbeState = dict[str, Any]  # JSON values, keyed by unit if the probe has units


class Probe(ABC):
    """Runs on a thread of its own, so it may block."""

    name: str  # the agent sets it to the module's name, with `:detail` if there is one
    detail = ""  # tells apart the probes of one module
    period: float = 5
    timeout: float = 20
    needs_devices = False  # it reads `Machine.devices`

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @abstractmethod
    def read(self, state: ProbeState) -> Reading:
        """Changes to `state` are kept until reboot, unless this raises."""

    def wait(self) -> None:
        """Returns when the next reading is due, after `period` at the latest.

        When the server asks for a reading, `read` runs on another thread meanwhile.
        """
        time.sleep(self.period)

    def close(self) -> None:
        """Lets go of what it keeps open between readings. The next one opens it again."""


def increase(baseline: ProbeState, counter: str, value: int) -> int:
    """Returns how much a counter rose. Its first value is the baseline, and a fall is a reset."""
    before: int = baseline.get(counter, value)
    baseline[counter] = value
    return max(value - before, 0)
