"""The kernel log: the host's own messages, and those of the vendors' drivers."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from clusterd import vendors
from clusterd.core.model.faults import Part
from clusterd.noded import tail
from clusterd.noded.probes import _host_messages, _log_lines, _mounts
from clusterd.probing.kernel import Found, Messages, MultiLine, Rule
from clusterd.probing.machine import Machine, read_text
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import Ended, ProbeError, ProbeEvent, RawFault, Reading, WasReset

MAX_LINE = 2048
ERROR_HOLD = 60
HISTORY_AGE = 600
MAX_LAG = 5

_Rules = list[tuple[re.Pattern[str], Rule]]

_SOURCES: list[Messages] = [
    _host_messages.MESSAGES,
    *(module.MESSAGES for module in vendors.modules("kernel_log")),
]
_LISTED = [row for source in _SOURCES for row in source.rules]
_RULES = {
    word: [(re.compile(text, re.I), rule) for own, text, rule in _LISTED if own == word]
    for word in dict.fromkeys(word for word, _, _ in _LISTED)
}
_WORDS = re.compile("|".join(map(re.escape, _RULES)))
_MULTI_LINE = [(re.compile(m.opening, re.I), m) for source in _SOURCES for m in source.multi_line]
_FLOODS = re.compile("|".join(text for source in _SOURCES for text in source.floods))
_LOOKS_LIKE_A_LOG = re.compile(
    r"\b\d+,\d+,\d+,[-+c][^;]*;|\bkernel(?:\[\d+\])?:|^\s*(?:<\d+>|kern\s*:)|\bkern: "
    r"|\[\s*(?:\d+\.\d{6}|<?\s*\+?\d+\.\d+>?|\w{3}\d\d \d\d:\d\d|\w+ \w+ +\d+ [\d:]{8}[ \d]*)\]"
    r"|^[\d-]{10}T[\d:]{8},\d{6}"
    rf"|\b(?:{'|'.join(source.prefix for source in _SOURCES)})"
)
_MAY_BECOME_A_FAULT = re.compile(
    rf"(?:{'|'.join(source.fault_prefix for source in _SOURCES)}).*(?<!\.)$|[\]:;] ?\w{{0,4}}$"
)


class Parser:
    """Turns messages into events. Lines of a file are `prefixed`, and those of /dev/kmsg not."""

    def __init__(self, prefixed: bool) -> None:
        self._prefixed = prefixed
        self._prefix_width = 0  # of the last line that began a record
        self._open: MultiLine | None = None
        self._open_lines: list[str] = []
        self._last_was_joined = False
        self._repeated: dict[str, list[ProbeEvent]] = {}  # by how the message begins

    @property
    def awaits_more(self) -> bool:
        """Whether the last line belongs to a message that has not ended yet."""
        return self._open is not None and self._last_was_joined

    def parse(self, lines: Iterable[tuple[str, float]]) -> Reading:
        events: list[ProbeEvent] = []
        errors: list[str] = []
        self._repeated.clear()
        for line, age in lines:
            try:
                for event in self._parse_line(line[:MAX_LINE]):
                    is_old = age and isinstance(event, RawFault)
                    events.append(replace(event, age=age) if is_old else event)
            except ProbeError as error:
                errors.append(str(error))
        return Reading(events=_without_repeats(events), errors=errors[:3])

    def _parse_line(self, line: str) -> Iterable[ProbeEvent]:
        prefix, message = _log_lines.split(line) if self._prefixed else ("", line)
        # dmesg and journalctl indent a record's further lines, and a file name may hold newlines.
        continued = 0 < self._prefix_width <= len(line) - len(line.lstrip(" "))
        if not continued:
            self._prefix_width = len(prefix)
        self._last_was_joined = False
        if not continued and (flood := _FLOODS.match(message)):
            if not self._repeated.get(flood[0]):
                self._repeated[flood[0]] = list(self._interpret(prefix, message))
            return self._repeated[flood[0]]
        if continued:
            return self._continue(line, prefix, message)
        return self._interpret(prefix, message)

    def _interpret(self, prefix: str, message: str) -> Iterable[ProbeEvent]:
        for opening, multi_line in _MULTI_LINE:
            if opening.match(message):
                self._open, self._open_lines = multi_line, []
        joined = self._join(message)
        rules = _rules_for(joined or message)
        if not rules:
            return ()
        if matched := _match(message, rules) or _match(joined, rules):
            found, rule = matched
            return () if _log_lines.NAMES_A_PROCESS.match(message) else rule(found, found.string)
        if self._prefixed:
            _refuse_unknown_prefix(prefix, message, rules)
        return ()

    def _continue(self, line: str, prefix: str, message: str) -> Iterable[ProbeEvent]:
        """A record's further line begins no message."""
        joined = self._join(message)
        if matched := _match(joined, _rules_for(joined)):
            found, rule = matched
            return rule(found, found.string)
        if prefix:  # or it is a record, and only pasted unevenly
            _refuse_unknown_prefix("", line, _rules_for(line))
        return ()

    def _join(self, message: str) -> str:
        """Returns the message with its earlier lines, if it has any."""
        if not (self._open and re.match(self._open.prefix, message, re.I)):
            return ""
        self._last_was_joined = True
        self._open_lines.append(message)
        joined = " ".join(self._open_lines)
        too_long = len(self._open_lines) >= self._open.most_lines
        if too_long or re.search(self._open.ending, joined, re.I):
            self._open = None
        return joined


def _rules_for(message: str) -> _Rules:
    lower = message.lower()
    return [rule for word in _RULES if word in lower for rule in _RULES[word]]


def _match(message: str, rules: _Rules) -> tuple[Found, Rule] | None:
    message = " ".join(message.replace("\\x0a", " ").replace("#012", " ").split())
    return next(
        ((found, rule) for pattern, rule in rules if (found := pattern.match(message))), None
    )


def _refuse_unknown_prefix(prefix: str, message: str, rules: _Rules) -> None:
    """A fault behind unknown text may be real, so it must not read as an all-clear."""
    for pattern, _ in rules:
        found = pattern.search(message)
        if found and not _log_lines.is_quotation(prefix, message, found.start()):
            raise ProbeError(f"cannot tell whether the kernel wrote this: {prefix}{message}")


def _without_repeats(events: list[ProbeEvent]) -> list[ProbeEvent]:
    """Merges an event into its like, so that a flood costs the tracker next to nothing."""
    kept: list[ProbeEvent] = []
    latest: dict[tuple[str, str, str], int] = {}  # by code, unit and place: the index in `kept`
    for event in events:
        if isinstance(event, WasReset):
            latest.clear()
            kept.append(event)
            continue
        fault = event.fault if isinstance(event, Ended) else event
        key = fault.code, fault.unit, fault.place
        before = kept[latest[key]] if key in latest else None
        if isinstance(before, RawFault) and fault is event and _alike(before, fault):
            if fault.count:
                kept[latest[key]] = replace(before, count=before.count + fault.count)
        elif not (isinstance(before, Ended) and fault is not event and _alike(before.fault, fault)):
            latest[key] = len(kept)
            kept.append(event)
    return kept


def _alike(one: RawFault, other: RawFault) -> bool:
    return replace(one, message=other.message, count=other.count) == other


def read_saved(text: str) -> Reading | None:
    lines = [line for line in text.split("\n") if line.strip()]
    records = _log_lines.restore_breaks(lines[0]) if len(lines) == 1 else lines
    parser = Parser(prefixed=True)
    reading = parser.parse((record, 0) for record in records)
    if any(_WORDS.search(record[MAX_LINE:].lower()) for record in records):
        reading.errors.append(f"a line is over {MAX_LINE} characters, and its end was not read")
    logged = sum(bool(_LOOKS_LIKE_A_LOG.search(line[:200])) for line in lines)
    if not (reading.events or reading.errors or 2 * logged >= max(len(lines), 1)):
        return None
    last = records[-1].rstrip()
    unfinished = not text.endswith("\n") and (len(lines) == 1 or _MAY_BECOME_A_FAULT.search(last))
    if parser.awaits_more or (unfinished and not _says_something(records[-4:])):
        reading.errors.append(f"the log ends in the middle of a message: {last[-80:]}")
    return reading


def _says_something(records: list[str]) -> bool:
    """Returns whether the last record gives an event."""
    parser = Parser(prefixed=True)
    return [bool(parser.parse([(record, 0)]).events) for record in records][-1]


def _as_history_if_old(event: ProbeEvent) -> ProbeEvent:
    """Makes an old event display-only. It may have been repaired, so it must evict no job."""
    if not isinstance(event, RawFault) or event.age < HISTORY_AGE:
        return event
    message = f"logged {event.age / 3600:.1f} h before the agent first looked: {event.message}"
    return replace(event, message=message, counts=False, shown_only=True)


class KernelLog(Probe):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._path = machine.kernel_log or machine.path("/dev/kmsg")
        self._parser: Parser | None = None
        self._source: tail.Kmsg | tail.PlainFile | None = None
        self._errors: list[str] = []
        self._errors_end = 0.0
        self._readable = False
        self._behind_since: float | None = None

    def read(self, state: ProbeState) -> Reading:
        first_reading = "sequence" not in state
        self._readable = False
        try:
            self._source = self._source or tail.follow(self._path)
            lines = self._source.read(state)
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                state.update(offset=0, mark=0)  # all of it will be new
            return Reading(errors=[f"cannot read {self._path}: {error.strerror}"])
        self._readable = True
        self._parser = self._parser or Parser(prefixed=isinstance(self._source, tail.PlainFile))
        reading = self._parser.parse(lines)
        reading.events = [self._checked(e) for e in reading.events if not self._is_ignored(e)]
        if first_reading:
            reading.events = [_as_history_if_old(event) for event in reading.events]
        if self._source.overrun:
            reading.errors.append("the kernel overwrote records before they were read")
        if reading.errors:
            self._errors, self._errors_end = reading.errors, time.monotonic() + ERROR_HOLD
        errors = self._errors if time.monotonic() < self._errors_end else []
        behind = self._source.more
        return replace(reading, errors=[*self._note_lag(behind), *errors], partial=behind)

    def wait(self) -> None:
        if self._source and self._readable:
            self._source.wait(self.period)
        else:
            time.sleep(min(self.period, 0.5))

    def _note_lag(self, behind: bool) -> list[str]:
        now = time.monotonic()
        self._behind_since = (self._behind_since or now) if behind else None
        if self._behind_since is None or now - self._behind_since < MAX_LAG:
            return []
        return ["the log grows faster than it is read, so a fault may be reported late"]

    def _is_ignored(self, event: ProbeEvent) -> bool:
        if not (isinstance(event, RawFault) and event.part is Part.DEVICE):
            return False
        return any(source.ignores(self.machine, event.unit) for source in _SOURCES)

    def _checked(self, event: ProbeEvent) -> ProbeEvent:
        """Lowers a fault that the machine shows to be harmless."""
        if isinstance(event, RawFault):
            if event.code == "mount-read-only" and not self._watched(event.unit):
                return replace(event, code="disk-read-only")
            if event.code == "hung-runtime" and self._is_users_task(event.place):
                return replace(event, code="hung-task", place="")
        return event

    def _is_users_task(self, pid: str) -> bool:
        """Anyone can name a process `kubelet`. The real one is root's, and in no container."""
        try:
            status = read_text(self.machine.path(f"/proc/{pid}/status"))
        except OSError:
            return False
        return bool(re.search(r"^(?:Uid:\s+[1-9]|NSpid:\s+\d+[ \t]+\d)", status, re.M))

    def _watched(self, disk: str) -> bool:
        for path in self.machine.config.mounts:
            with suppress(OSError, ProbeError):  # the mount's own probe shows why
                if disk in _mounts.disk_names(self.machine, path):
                    return True
        return False


def find(machine: Machine) -> list[Probe]:
    return [KernelLog(machine)]
