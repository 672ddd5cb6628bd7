import time
from abc import ABC, abstractmethod
from typing import Any

from clusterd.probing.machine import Machine
from clusterd.probing.readings import Reading

Memory = dict[str, Any]  # JSON values, keyed by unit if the probe has units


class Probe(ABC):
    """Runs on a thread of its own, so it may block."""

    name: str  # the module's, with `:detail` if the module has several probes
    period: float = 5
    timeout: float = 20
    needs_devices = False  # it reads `Machine.devices`

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @abstractmethod
    def read(self, memory: Memory) -> Reading:
        """Changes to `memory` are kept until reboot, unless this raises."""

    def wait(self) -> None:
        """Returns when the next reading is due, after `period` at the latest.

        When the server asks for a reading, `read` runs on another thread meanwhile.
        """
        time.sleep(self.period)


def increase(notes: Memory, counter: str, value: int) -> int:
    """How much a counter rose. Its first value is history, and a fall means it was reset."""
    before: int = notes.get(counter, value)
    notes[counter] = value
    return max(value - before, 0)
