"""Ascend chips, through the driver's management library."""

import threading

from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.queries import Queries
from clusterd.probing.readings import ProbedDevice, ProbeError, Reading
from clusterd.vendors.ascend.probes import _common
from clusterd.vendors.ascend.probes._libdcmi import NOT_READY, CallError, Chip, Library

QUERY_LIMIT = 3  # a call about a card that has dropped can block for long


class Dcmi(Probe):
    def __init__(self, machine: Machine, library: Library) -> None:
        super().__init__(machine)
        self.answering: list[Chip] = []
        self.has_listed = threading.Event()
        self._library = library
        self._handles = Queries(library.handles, QUERY_LIMIT)
        self._chips = Queries(library.chip, QUERY_LIMIT)
        self._health = Queries(library.health, QUERY_LIMIT)
        self._codes = Queries(library.codes, QUERY_LIMIT)
        self._model = Queries(library.model, QUERY_LIMIT)
        self._models: dict[Chip, str] = {}
        self._explained: dict[Chip, _common.Health] = {}  # as it was when the codes were last read

    def read(self, state: ProbeState) -> Reading:
        reading = Reading(if_missing=_common.LOST)
        try:
            chips = self._list_chips(reading.errors)
            if not chips and not state:
                raise ProbeError("; ".join(reading.errors) or "the driver lists no chip")
            if reading.errors:  # the chips of a card that cannot be listed are unknown, not lost
                reading.unread = set(state) - {chip.id for chip in chips}
            state.update({chip.id: True for chip in chips})
            healths = self._read_health(chips, reading)
            self.answering = list(healths)
        finally:
            self.has_listed.set()
        self._explain(healths, reading)
        reading.devices = self._describe(chips)
        return reading

    def _list_chips(self, errors: list[str]) -> list[Chip]:
        handles, chips = [], []
        for card, listed in self._handles.ask(self._library.cards()).items():
            if isinstance(listed, ProbeError):
                errors.append(f"card {card}: {listed}")
            else:
                handles += listed
        for handle, chip in self._chips.ask(handles).items():
            if isinstance(chip, ProbeError):
                errors.append(f"card {handle[0]}: {chip}")
            else:
                chips.append(chip)
        return chips

    def _read_health(self, chips: list[Chip], reading: Reading) -> dict[Chip, _common.Health]:
        healths = {}
        for chip, health in self._health.ask(chips).items():
            if isinstance(health, CallError) and health.status == NOT_READY:
                reading.conditions.append(_common.lost(chip.id))
                self._explained.pop(chip, None)
            elif isinstance(health, ProbeError):
                reading.mark_unread(chip.id, f"chip {chip.id}: {health}")
            else:
                healths[chip] = health
        return healths

    def _explain(self, healths: dict[Chip, _common.Health], reading: Reading) -> None:
        for chip, codes in self._codes.ask(healths).items():
            if isinstance(codes, ProbeError):
                reading.mark_unread(chip.id, f"chip {chip.id}: {codes}")
                # Health alone may give a worse level than the codes that are known to cause it.
                if self._explained.get(chip) is not healths[chip]:
                    reading.conditions += _common.faults(chip.id, healths[chip], [])
            else:
                reading.conditions += _common.faults(chip.id, healths[chip], codes)
                self._explained[chip] = healths[chip]

    def _describe(self, chips: list[Chip]) -> list[ProbedDevice]:
        asked = self._model.ask(chip for chip in chips if chip not in self._models)
        self._models |= {chip: model for chip, model in asked.items() if isinstance(model, str)}
        default = self._library.default_model
        return [_common.seen(chip.id, self._models.get(chip) or default) for chip in chips]


class Network(Probe):
    """A probe of its own, so that no chip's health waits for its network check."""

    detail = "network"

    def __init__(self, machine: Machine, library: Library, chips: Dcmi) -> None:
        super().__init__(machine)
        self._chips = chips
        self._problems = Queries(library.network_problem, QUERY_LIMIT)

    def read(self, state: ProbeState) -> Reading:
        self._chips.has_listed.wait()
        answers = self._problems.ask(self._chips.answering)
        reading = Reading(unread=set(state) - {chip.id for chip in answers})  # `Dcmi` says why
        for chip, problem in answers.items():
            state[chip.id] = True
            if isinstance(problem, ProbeError):
                reading.mark_unread(chip.id, f"chip {chip.id}: {problem}")
            elif problem:
                reading.conditions.append(_common.network_check(chip.id, problem))
        return reading


def find(machine: Machine) -> list[Probe]:
    library = Library(machine)
    chips = Dcmi(machine, library)
    return [chips, Network(machine, library, chips)]
