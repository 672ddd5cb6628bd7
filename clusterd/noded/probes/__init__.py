"""One module per source, found by being here. CONTRIBUTING.md shows how to add one.

A module has `find(machine)`, which returns its probes or raises `AbsentError`. If its source can
be saved to a file it also has `read_saved(text)`, which returns None for text of another kind.
"""

import importlib
import pkgutil
import time
from abc import ABC, abstractmethod
from functools import cache
from types import ModuleType

from clusterd.noded.machine import Machine
from clusterd.noded.readings import Reading, Sign
from clusterd.noded.tracker import Memory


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


@cache
def modules() -> dict[str, ModuleType]:
    return {
        found.name.replace("_", "-"): importlib.import_module(f"{__name__}.{found.name}")
        for found in pkgutil.iter_modules(__path__)
        if not found.name.startswith("_")
    }


def own_codes() -> set[str]:
    """A `Sign` at a module's top level that has `if_unlisted` needs no line in the code tables."""
    values = (value for module in modules().values() for value in vars(module).values())
    return {sign.code.lower() for sign in values if isinstance(sign, Sign) and sign.if_unlisted}


def find(kind: str, machine: Machine) -> list[Probe]:
    config = machine.config
    found: list[Probe] = modules()[kind].find(machine)
    for probe in found:
        probe.period = config.periods.get(kind, probe.period)
        probe.timeout = config.timeouts.get(kind, probe.timeout)
    return found


def increase(notes: Memory, counter: str, value: int) -> int:
    """How much a counter rose. Its first value is history, and a fall means it was reset."""
    before: int = notes.get(counter, value)
    notes[counter] = value
    return max(value - before, 0)
