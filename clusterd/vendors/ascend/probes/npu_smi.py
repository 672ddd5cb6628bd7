"""Ascend chips, through `npu-smi`, where the management library cannot be loaded."""

import re
from contextlib import suppress
from typing import NamedTuple

from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.queries import Queries
from clusterd.probing.readings import QUERIED, AbsentError, ProbeError, RawFault, Reading
from clusterd.vendors.ascend.probes import _common, _libdcmi

QUERY_LIMIT = 5

_BORDER = re.compile(r"\+[-=+]{8,}\+\s*$")
_BUS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\w", re.I)
_TITLE = re.compile(r"\|\s*npu-smi\s+\d", re.I)
_HEADER = re.compile(r"(?=\|[ \t]*NPU[ \t].{0,200}\|\s*Health\b)", re.I)
_MAP_HEADER = re.compile(r"NPU ID\s+Chip ID\s+Chip Logic ID\s+(Chip Phy-ID\s+)?Chip Name", re.I)
_FIELD = re.compile(r"\b(Health(?: Status)?|Error Code|Error Information)\s*:(.*)", re.I)
_INVALID = re.compile(r"Invalid (?:card|chip) id", re.I)
_NUMBER = re.compile(r"\d{1,9}", re.ASCII)


class Chip(NamedTuple):
    id: str
    card: str
    number: str  # on its card
    model: str
    health: str = "OK"
    bus: str = ""


def parse_info(text: str) -> list[Chip]:
    """Parses `npu-smi info`: two rows for the header, then two for each chip."""
    rows: list[list[list[str]]] = []  # row, cell, word
    closed = False
    for line in text.splitlines():
        if "process id" in line.lower() or (rows and _TITLE.search(line)):
            break
        if _BORDER.search(line):
            closed = True
        elif "|" in line:
            cells = [cell.split() for cell in line.split("|")[1:]]
            if rows or (cells[0][:1] and cells[0][0].upper() == "NPU"):
                rows.append(cells[:-1] if line.rstrip().endswith("|") else cells)
                closed = False
    if len(rows) < 4 or len(rows) % 2 or not closed:
        raise ProbeError("the chip table is cut off" if rows else f"unknown output: {text[:200]}")
    header = [[word.lower() for word in cell] for cell in rows[0]]
    if ["health"] not in header:
        raise ProbeError("the chip table has no Health column")
    column = header.index(["health"])
    id_below = {"phy-id", "device"} & {word.lower() for word in rows[1][0]} if rows[1] else None
    pairs = zip(rows[2::2], rows[3::2], strict=True)
    chips = [_chip(top, bottom, column, bool(id_below)) for top, bottom in pairs]
    if len({chip.id for chip in chips}) < len(chips):
        raise ProbeError("two chips in the table have the same id")
    return chips


def _chip(top: list[list[str]], bottom: list[list[str]], column: int, id_below: bool) -> Chip:
    with suppress(IndexError, ValueError):
        card, *model = (word for cell in top[:column] for word in cell)
        numbers = bottom[0] or ["0"]
        chip = numbers[1] if id_below else card
        (health,) = top[column]
        if all(map(_NUMBER.fullmatch, (card, *numbers))):
            bus = next((word for cell in bottom for word in cell if _BUS.fullmatch(word)), "")
            return Chip(str(int(chip)), card, numbers[0], " ".join(model), health, bus)
    raise ProbeError(f"unknown row: {' | '.join(map(' '.join, top))}")


def parse_map(text: str) -> list[Chip]:
    """Parses `npu-smi info -m`."""
    header = _MAP_HEADER.search(text)
    assert header
    physical = r"\s+(\d{1,9}|-)" if header[1] else "()"
    row = re.compile(rf"(?:^|\s)(-?\d+)\s+(\d+)\s+(\d{{1,9}}|-){physical}\s+([A-Za-z\d].*)")
    chips = []
    for line in filter(str.strip, text[header.end() :].splitlines()):
        found = row.search(line)
        runs_on = found and row.search(found[5])
        if runs_on or (not found and re.search(r"(?:^|\s)\d+(?:\s+\d+\b|\s*$)", line)):
            raise ProbeError(f"unknown row: {line}")
        if found and found[3] != "-":
            chips.append(Chip(found[4] or found[3], found[1], found[2], found[5].strip()))
    if not chips:
        raise ProbeError("the list of chips is cut off")
    return chips


def parse_health(text: str, chip: str) -> list[RawFault]:
    """Parses `npu-smi info -t health`, for one chip."""
    fields: dict[str, str] = {}
    key = ""
    for line in text.splitlines():
        if found := _FIELD.search(line):
            key = found[1].lower().removesuffix(" status")
            if key in fields:
                raise ProbeError("the output is of several chips; query one, with -i and -c")
            fields[key] = found[2].strip()
        elif key and line.strip():
            fields[key] += " " + re.split(r"(?:^|\s):\s", line, maxsplit=1)[-1].strip()
    if fields.keys() != {"health", "error code", "error information"} or not fields["error code"]:
        raise ProbeError(f"unknown or cut-off health output: {text[:200]}")
    words = fields["error code"].upper().replace(",", " ").replace("0X", "").split()
    codes = [word for word in words if word not in ("NA", "N/A", "0")]
    if not all(re.fullmatch(r"[0-9A-F]{8,9}", code) for code in codes):
        raise ProbeError(f"unknown error codes: {fields['error code']}")
    return _evaluate(chip, fields["health"], codes, fields["error information"] if codes else "")


def _evaluate(chip: str, word: str, codes: list[str], detail: str = "") -> list[RawFault]:
    if word.upper() == "UNKNOWN":
        return [_common.lost(chip)]
    if word.upper() not in _common.Health.__members__:
        raise ProbeError(f"chip {chip}: unknown health {word!r}")
    return _common.faults(chip, _common.Health[word.upper()], codes, detail)


def read_saved(text: str) -> Reading | None:
    """Reads every table in the text, since a fault may be in any of them."""
    chips: list[Chip] = []
    tables = _HEADER.split(text)[1:]
    if tables or _TITLE.search(text):
        chips = [chip for table in tables or [text] for chip in parse_info(table)]
        if len(_TITLE.findall(text)) > len(tables):
            raise ProbeError("a chip table is cut off")
    elif _MAP_HEADER.search(text):
        chips = parse_map(text)
    faults = [fault for chip in chips for fault in _evaluate(chip.id, chip.health, [])]
    if re.search(r"\bHealth Status\s*:", text) or re.search(r"Error Information\s*:", text, re.I):
        faults += parse_health(text, QUERIED)
    elif not (chips or _INVALID.search(text)):
        return None
    if _INVALID.search(text):
        faults.append(_common.lost(QUERIED))
    return Reading(faults, devices=[_common.seen(c.id, c.model, c.bus) for c in chips])


class NpuSmi(Probe):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._details = Queries(self._query, QUERY_LIMIT)
        self._explained: dict[str, str] = {}  # each chip's health when its codes were last read

    def read(self, state: ProbeState) -> Reading:
        status, output = self.machine.run(["npu-smi", "info"], self.timeout)
        if status:
            raise ProbeError(f"npu-smi exited with {status}: {output[-200:]}")
        chips = parse_info(output)
        devices = [_common.seen(chip.id, chip.model, chip.bus) for chip in chips]
        reading = Reading(devices=devices, if_missing=_common.LOST)
        unwell = [chip for chip in chips if chip.health.upper() != "OK"]
        self._explained = {c.id: self._explained.get(c.id, "") for c in unwell}
        state.update({chip.id: [chip.card, chip.number] for chip in chips})
        missing = state.keys() - {chip.id for chip in chips}
        answers = self._details.ask(tuple(state[id_]) for id_ in (*self._explained, *missing))
        for chip in unwell:
            self._explain(chip, answers[chip.card, chip.number], reading)
        # A listing cut off between two chips looks whole, so ask before calling a chip lost.
        for id_ in missing:
            answer = answers[tuple(state[id_])]
            if isinstance(answer, ProbeError):
                reading.mark_unread(id_, f"chip {id_} is not in the listing: {answer}")
                continue
            with suppress(ProbeError):
                if _common.lost(id_) not in parse_health(answer, id_):
                    reading.mark_unread(id_, f"chip {id_} answers, but is not in the listing")
        return reading

    def _explain(self, chip: Chip, answer: str | ProbeError, reading: Reading) -> None:
        try:
            by_word = _evaluate(chip.id, chip.health, [])
        except ProbeError as error:
            reading.mark_unread(chip.id, str(error))
            return
        try:
            if isinstance(answer, ProbeError):
                raise answer
            gone = _INVALID.search(answer)
            reading.conditions += [_common.lost(chip.id)] if gone else parse_health(answer, chip.id)
            self._explained[chip.id] = chip.health
        except ProbeError as error:
            reading.mark_unread(chip.id, f"chip {chip.id}: {error}")
            # Health alone may give a worse level than the codes that are known to cause it.
            if self._explained[chip.id] != chip.health:
                reading.conditions += by_word

    def _query(self, place: tuple[str, ...]) -> str:
        card, number = place
        command = ["npu-smi", "info", "-t", "health", "-i", card, "-c", number]
        return self.machine.run(command, self.timeout)[1]


def find(machine: Machine) -> list[Probe]:
    if "dcmi" not in machine.config.disable:
        with suppress(AbsentError):
            _libdcmi.load(machine)
            return []
    if not (machine.tool("npu-smi") or machine.path("/dev/davinci_manager").exists()):
        raise AbsentError("no Ascend driver, and no npu-smi")
    return [NpuSmi(machine)]
