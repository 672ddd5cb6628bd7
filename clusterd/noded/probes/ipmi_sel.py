"""The BMC's system event log."""

import re
import zlib
from typing import NamedTuple

from clusterd.probing import ipmi
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import Ended, ProbeError, ProbeEvent, Reading, host_fault

MAX_REMEMBERED = 16384

_CRITICAL = r"(?:upper|lower) (?:critical|non-recoverable)"
_UNCORRECTED = r"uncorrectable (?:machine check|ecc)"
# Sensor type, event, component, code.
_RULES = (
    ("processor", r"\bierr\b|thermal trip", "CPU", "cpu-failed"),
    ("processor", _UNCORRECTED, "CPU", "cpu-uncorrected"),
    ("memory", _UNCORRECTED, "Memory", "memory-uncorrected"),
    ("memory", r"\bcorrectable ecc", "Memory", "memory-corrected"),
    ("critical interrupt", r"bus (?:fatal|uncorrectable) error", "PCIe Card", "bus-error"),
    ("drive slot", r"drive fault", "Disk", "drive-failed"),
    ("temperature", _CRITICAL, "Temperature", "sensor-critical"),
    ("voltage", _CRITICAL, "Voltage", "sensor-critical"),
    ("fan", _CRITICAL, "Fan", "sensor-critical"),
    ("power supply", r"failure detected|ac lost", "PSU", "power-supply"),
)
_START = re.compile(
    r"(?:^|\s)([0-9a-f]{1,4})\s*\|\s*"
    r"(?:[\d/.-]{8,10}\s*\||Pre-Init|Unspecified|S\+|OEM record|Linux kernel panic)",
    re.I,
)
_EMPTY = "SEL has no entries"
_CUT_OFF = "the listing is cut off"


class Record(NamedTuple):
    identity: int  # leaves out the sensor's name, which depends on a second query succeeding
    event: ProbeEvent | None


def parse(text: str) -> tuple[list[Record], list[str]]:
    """Returns the records and the first errors. One bad line must not hide the rest."""
    records: list[Record] = []
    errors: list[str] = []
    lines = text.strip().splitlines()
    for number, line in enumerate(lines, 1):
        start = _START.search(line)
        if record := start and _record(line[start.start(1) :]):
            records.append(record)
        elif "|" in line or (records and re.fullmatch(r"\s*[0-9a-f]{1,4}\s*", line)):
            if number == len(lines):
                errors.insert(0, f"{_CUT_OFF}: {line}")
            else:
                errors.append(f"unknown record: {line}")
    if not records and _EMPTY not in text:
        raise ProbeError(errors[0] if errors else f"unknown output: {text[:200]}")
    return records, errors[:3]


def _record(line: str) -> Record | None:
    cells = [" ".join(cell.split()) for cell in line.split("|")]
    identity = zlib.crc32("|".join(cells[:3]).encode())
    if re.search(r"\|\s*(?:OEM record|Linux kernel panic)", line, re.I):
        return Record(identity, None)
    # Some versions print `Pre-Init Time-stamp` in one cell, for both date and time.
    first = 2 if "time-stamp" in cells[1].lower() else 3
    sensor, event, direction = (*cells[first:], "", "", "")[:3]
    if direction.lower() not in ("asserted", "deasserted"):
        return None
    for kind, pattern, component, code in _RULES:
        if sensor.lower().startswith(kind) and re.search(pattern, event, re.I):
            # A threshold is left in the other direction, and is still the same event.
            place = f"{sensor} {re.sub(' going .*', '', event)}".lower()[:200]
            fault = host_fault(component, code, f"{sensor}: {event}", place=place)
            return Record(identity, fault if direction.lower() == "asserted" else Ended(fault))
    return Record(identity, None)


def read_saved(text: str) -> Reading | None:
    if not (_EMPTY in text or any(map(_START.search, text.splitlines()))):
        return None
    records, errors = parse(text)
    return Reading(events=[r.event for r in records if r.event], errors=errors)


class EventLog(Probe):
    period = 60
    timeout = 120  # a full log takes a slow BMC over a minute

    def read(self, state: ProbeState) -> Reading:
        records, errors = self._list()
        if "known" not in state and errors and errors[0].startswith(_CUT_OFF):
            raise ProbeError(errors[0])  # or the rest of the history would later seem new
        listed = [record.identity for record in records]
        known = dict.fromkeys(state.get("known", listed))  # the first listing is history
        # Records that left the listing stay known, in case it was merely incomplete.
        kept = [*(known.keys() - set(listed)), *listed]
        state["known"] = kept[-max(MAX_REMEMBERED, len(listed)) :]
        new = (record.event for record in records if record.identity not in known)
        return Reading(events=list(filter(None, new)), errors=errors)

    def _list(self) -> tuple[list[Record], list[str]]:
        try:
            return parse(ipmi.ask(self.machine, self.timeout, "sel", "elist"))
        except ipmi.FailedError as error:
            if not _START.search(error.output):
                raise
            return parse(error.output)[0], [f"{_CUT_OFF}: {error}"]


def find(machine: Machine) -> list[Probe]:
    ipmi.require(machine)
    return [EventLog(machine)]
