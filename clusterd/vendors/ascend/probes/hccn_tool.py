"""The RoCE port of each Ascend chip, through `hccn_tool`."""

import re
import time
from datetime import datetime
from typing import NamedTuple

from clusterd.core.model.faults import Part
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import QUERIED, AbsentError, Family, ProbeError, RawFault, Reading
from clusterd.vendors.ascend import VENDOR
from clusterd.vendors.ascend.probes import _common

HISTORY_EVERY = 4  # readings

_TIME = r"[A-Za-z]{3} +([A-Za-z]{3} +\d+ +\d\d:\d\d:\d\d +\d{4})"
_CLOCK = re.compile(rf"\[devid\s*(\d{{1,9}})\]\s*current time\s*:\s*{_TIME}", re.I)
_RECORD = re.compile(rf"\]\s*{_TIME}\s+LINK\s+(UP|DOWN)\b", re.I)
_LINK = re.compile(r"link status\s*:[ \t]*(\w*)", re.I)
_HEALTH = re.compile(r"net health status\s*:(.*)", re.I)
_HEALTHY = ("success", "init")


class History(NamedTuple):
    chip: str
    now: float  # by the chip's own clock, as are the changes
    changes: list[tuple[float, bool]]  # when, and whether up; newest first

    @property
    def down_for(self) -> float | None:
        if not self.changes or self.changes[0][1]:
            return None
        return max(self.now - self.changes[0][0], 0)


def parse_link(text: str) -> bool:
    found = _LINK.search(text)
    if not found or found[1].upper() not in ("UP", "DOWN"):
        raise ProbeError(f"unknown link status: {text[:200]}")
    return found[1].upper() == "UP"


def parse_history(text: str) -> History:
    clock = _CLOCK.search(text)
    changes = [(_seconds(when), word.upper() == "UP") for when, word in _RECORD.findall(text)]
    never_up = re.search(r"link up count\s*:\s*0\b", text, re.I)
    if not clock or not (changes or never_up):
        raise ProbeError(f"unknown or cut-off link history: {text[:200]}")
    return History(clock[1], _seconds(clock[2]), changes)


def parse_health(text: str) -> str:
    """Returns the problem, or an empty string if the network is healthy."""
    found = _HEALTH.search(text)
    result = found[1].strip() if found else ""
    if result.lower() in _HEALTHY:
        return ""
    if any(word.startswith(result.lower()) for word in _HEALTHY):
        raise ProbeError(f"unknown or cut-off network health: {text[:200]}")
    return result


def _seconds(text: str) -> float:
    try:
        when = datetime.strptime(" ".join(text.split()), "%b %d %H:%M:%S %Y")
    except ValueError:
        raise ProbeError(f"unknown time: {text}") from None
    return (when - datetime.min).total_seconds()


def _down(chip: str, message: str = "the link is down", age: float = 0) -> RawFault:
    return RawFault(
        _common.LINK_DOWN, Part.NETWORK, chip, "", message, family=Family.DEVICE, age=age
    )


def read_saved(text: str) -> Reading | None:
    starts = [found.start() for found in re.finditer(r"\[devid\s*\d+\]\s*current", text, re.I)]
    links, checks = list(_LINK.finditer(text)), list(_HEALTH.finditer(text))
    if not (starts or links or checks):
        return None
    faults = [_down(QUERIED) for link in links if not parse_link(link[0])]
    problems = filter(None, (parse_health(check[0]) for check in checks))
    faults += [_common.network_check(QUERIED, problem) for problem in problems]
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        history = parse_history(text[start:end])
        if history.down_for is not None:
            faults.append(_down(history.chip, age=history.down_for))
    return Reading(faults)


class HccnTool(Probe):
    period = 15  # it takes a process for each chip
    needs_devices = True

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._history_due: dict[str, float] = {}
        self._history_errors: dict[str, str] = {}

    def read(self, state: ProbeState) -> Reading:
        chips = [s.device for s in self.machine.devices if VENDOR.owns(s.device.resource)]
        if not chips:
            raise ProbeError("no chip is known, so no port can be queried")
        reading = Reading()
        for chip in (chip.id for chip in chips if "310" not in chip.resource):
            try:
                self._examine(chip, state.setdefault(chip, {}), reading)
            except ProbeError as error:
                reading.mark_unread(chip, f"chip {chip}: {error}")
        reading.errors += self._history_errors.values()
        reading.ports = [(Part.NETWORK, chip) for chip in state if state[chip].get("cabled")]
        return reading

    def _examine(self, chip: str, baseline: ProbeState, reading: Reading) -> None:
        up = parse_link(self._query(chip, "-link"))
        baseline["cabled"] = up or baseline.get("cabled", False)
        age = 0.0
        if time.monotonic() >= self._history_due.get(chip, 0):
            self._history_due[chip] = time.monotonic() + HISTORY_EVERY * self.period
            self._history_errors.pop(chip, None)
            try:
                history = parse_history(self._query(chip, "-link_stat"))
                last_reading = baseline.get("clock", history.now)
                if up and any(when > last_reading and not rose for when, rose in history.changes):
                    reading.events.append(_down(chip, "the link dropped, and is up again"))
                baseline["clock"] = history.now
                baseline["cabled"] |= any(rose for _, rose in history.changes)
                age = history.down_for or 0
                baseline["trouble"] = parse_health(self._query(chip, "-net_health"))
            except ProbeError as error:  # the link's state is still worth having
                self._history_errors[chip] = f"chip {chip}: {error}"
        if baseline["cabled"] and (problem := baseline.get("trouble")):
            reading.conditions.append(_common.network_check(chip, problem))
        if baseline["cabled"] and not up:
            reading.conditions.append(_down(chip, age=age))

    def _query(self, chip: str, what: str) -> str:
        return self.machine.run(["hccn_tool", "-i", chip, what, "-g"], self.timeout)[1]


def find(machine: Machine) -> list[Probe]:
    if not (machine.tool("hccn_tool") or machine.path("/etc/hccn.conf").exists()):
        raise AbsentError("no hccn_tool, and no /etc/hccn.conf")
    return [HccnTool(machine)]
