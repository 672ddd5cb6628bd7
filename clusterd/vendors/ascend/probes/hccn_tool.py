"""The RoCE port of each Ascend chip, through `hccn_tool`."""

import re
import time
from datetime import datetime
from typing import NamedTuple

from clusterd.core.model.faults import Part
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.queries import NoAnswerYetError, Queries
from clusterd.probing.readings import QUERIED, AbsentError, Family, ProbeError, RawFault, Reading
from clusterd.vendors.ascend import VENDOR
from clusterd.vendors.ascend.probes import _common

HISTORY_EVERY = 4  # readings
QUERY_LIMIT = 5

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
        self._links = Queries[str, bool](
            lambda chip: parse_link(self._query(chip, "-link")), QUERY_LIMIT
        )
        self._histories = Queries[str, History](
            lambda c: parse_history(self._query(c, "-link_stat")), QUERY_LIMIT
        )
        self._checks = Queries[str, str](
            lambda c: parse_health(self._query(c, "-net_health")), QUERY_LIMIT
        )
        self._history_due: dict[str, float] = {}
        self._history_errors: dict[str, list[str]] = {}

    def read(self, state: ProbeState) -> Reading:
        chips = [s.device for s in self.machine.devices if VENDOR.owns(s.device.resource)]
        if not chips:
            raise ProbeError("no chip is known, so no port can be queried")
        reading, links = Reading(), {}
        for chip, up in self._links.ask(c.id for c in chips if "310" not in c.resource).items():
            baseline = state.setdefault(chip, {})
            if isinstance(up, ProbeError):
                reading.mark_unread(chip, f"chip {chip}: {up}")
            else:
                links[chip] = up
                baseline["cabled"] = up or baseline.get("cabled", False)
        down_for = self._read_histories(links, state, reading)
        for chip in (chip for chip in links if state[chip]["cabled"]):
            if problem := state[chip].get("trouble"):
                reading.conditions.append(_common.network_check(chip, problem))
            if not links[chip]:
                reading.conditions.append(_down(chip, age=down_for.get(chip, 0)))
        reading.errors += [error for errors in self._history_errors.values() for error in errors]
        reading.ports = [(Part.NETWORK, chip) for chip in state if state[chip].get("cabled")]
        return reading

    def _read_histories(
        self, links: dict[str, bool], state: ProbeState, reading: Reading
    ) -> dict[str, float]:
        """Reads history and network health where due. Returns how long each link has been down."""
        now, down_for = time.monotonic(), {}
        due = [chip for chip in links if now >= self._history_due.get(chip, 0)]
        histories, checks = self._histories.ask(due), self._checks.ask(due)
        for chip in due:
            baseline, history, check = state[chip], histories[chip], checks[chip]
            errors = [answer for answer in (history, check) if isinstance(answer, ProbeError)]
            self._history_errors[chip] = [f"chip {chip}: {error}" for error in errors]
            if not any(isinstance(error, NoAnswerYetError) for error in errors):
                self._history_due[chip] = now + HISTORY_EVERY * self.period
            if isinstance(check, str):
                baseline["trouble"] = check
            if isinstance(history, History):
                last = baseline.get("clock", history.now)
                if links[chip] and any(when > last and not rose for when, rose in history.changes):
                    reading.events.append(_down(chip, "the link dropped, and is up again"))
                baseline["clock"] = history.now
                baseline["cabled"] |= any(rose for _, rose in history.changes)
                down_for[chip] = history.down_for or 0
        return down_for

    def _query(self, chip: str, what: str) -> str:
        return self.machine.run(["hccn_tool", "-i", chip, what, "-g"], self.timeout)[1]


def find(machine: Machine) -> list[Probe]:
    if not (machine.tool("hccn_tool") or machine.path("/etc/hccn.conf").exists()):
        raise AbsentError("no hccn_tool, and no /etc/hccn.conf")
    return [HccnTool(machine)]
