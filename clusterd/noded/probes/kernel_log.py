"""The kernel log: memory, machine checks, NICs, file systems, stuck tasks and vendors' drivers."""
# ruff: noqa: E501

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from clusterd import vendors
from clusterd.noded import tail
from clusterd.noded.probes import _mounts
from clusterd.probing.kernel import PCI_ADDRESS, Found, Messages, MultiLine, Rule
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import Ended, ProbeError, ProbeEvent, RawFault, Reading, host_fault

MAX_LINE = 2048
ERROR_HOLD = 60
HISTORY_AGE = 600
UNCORRECTED_BIT = 1 << 61


def _plain(component: str, code: str) -> Rule:
    """Makes a rule for a host fault. The pattern's first group, if any, names the unit."""
    return lambda found, line: [host_fault(component, code, line, *found.groups()[:1])]


def _corrected(found: Found, line: str) -> list[RawFault]:
    dimm = re.search(r" on (.+?)(?: \(|$)", line)
    place = f"{found[1]} {dimm[1] if dimm else ''}"
    fault = host_fault("Memory", "memory-corrected", line, place=place, counts=dimm is not None)
    return [replace(fault, count=int(found[2]))] if int(found[2]) else []


def _corrected_somewhere(_: Found, line: str) -> list[RawFault]:
    return [host_fault("Memory", "memory-corrected", line, counts=False)]


def _bank(found: Found, line: str) -> list[RawFault]:
    if int(found[1], 16) & UNCORRECTED_BIT:
        return [host_fault("Memory", "memory-uncorrected", line)]
    return _corrected_somewhere(found, line)


def _link(found: Found, line: str) -> list[ProbeEvent]:
    drop = host_fault("NIC", "link-dropped", line, found[1], count=1)
    return [drop if found[2].lower() == "down" else Ended(drop)]


def _read_only(found: Found, line: str) -> list[ProbeEvent]:
    cause = host_fault("Disk", "disk-error", line, found[1])
    return [Ended(cause), replace(cause, code="mount-read-only")]


def _hung(found: Found, line: str) -> list[RawFault]:
    runtime = found[1].startswith(("docker", "containerd", "kubelet"))
    return [host_fault("System", "hung-runtime" if runtime else "hung-task", line)]


_DISK = r"([\w.!-]{1,64})"
_HOST_RULES: tuple[tuple[str, str, Rule], ...] = (
    ("edac", r"EDAC (MC\d+): (\d{1,9}) CE\b", _corrected),
    ("edac", r"EDAC MC\d+: CE\b", _corrected_somewhere),
    ("edac", r"EDAC MC\d+: (?:[1-9]\d* )?UE\b", _plain("Memory", "memory-uncorrected")),
    ("severity", r"\[Hardware Error\]: event severity: corrected", _corrected_somewhere),
    ("severity", r"\[Hardware Error\]: event severity: recoverable", _plain("Memory", "memory-uncorrected")),
    ("severity", r"\[Hardware Error\]: event severity: fatal", _plain("System", "hardware-fatal")),
    ("machine check", r"Machine check events logged", _corrected_somewhere),
    ("machine check", r"Machine Check.{0,40} Bank \d+: ([0-9a-f]{16})\b", _bank),
    ("_status", r"\bMC\d+_STATUS\[[^\]]*\]: 0x([0-9a-f]{16})\b", _bank),
    ("memory failure", r"Memory failure: 0x[0-9a-f]", _plain("Memory", "memory-uncorrected")),
    ("hardware memory", r"Uncorrected hardware memory error|due to hardware memory corruption", _plain("Memory", "memory-uncorrected")),
    ("mlx5", rf"mlx5_core {PCI_ADDRESS}.*(?:health compromised|health recovery failed|unrecoverable hardware error|leak of a command resource)", _plain("NIC", "nic-failed")),
    ("mlx5", r"mlx5_\w+.*(?:Cable unplugged|High Temperature|insufficient power on the PCIe slot|ACCESS_REG.*failed)", _plain("NIC", "nic-warning")),
    ("mlx5", r"mlx5_core \S+ ([\w.-]{1,32}): Link (down|up)\b", _link),
    ("read-only", rf"EXT[234]-fs \({_DISK}\): .*Remounting filesystem read-only", _read_only),
    ("shutting down", rf"XFS \({_DISK}\): .*Shutting down filesystem", _read_only),
    ("shut down", rf"XFS \({_DISK}\): Filesystem has been shut down", _read_only),
    ("readonly", rf"BTRFS \w+ \(device {_DISK}[^)]*\): forced readonly", _read_only),
    ("error, dev", rf"(?:I/O|critical \w+) error, dev {_DISK},", _plain("Disk", "disk-error")),
    ("i/o error", rf"Buffer I/O error on dev(?:ice)? {_DISK},", _plain("Disk", "disk-error")),
    ("-fs error", rf"EXT[234]-fs error \(device {_DISK}\)", _plain("Disk", "disk-error")),
    ("blocked", r"INFO: task (.{1,64}):\d+ blocked (?:in I/O wait )?for more than \d+ seconds", _hung),
    ("soft lockup", r"BUG: soft lockup - CPU#\d+ stuck", _plain("System", "soft-lockup")),
    ("out of memory", r"(?:Memory cgroup )?out of memory[^:]{0,40}: Kill(?:ed)? process \d+", _plain("System", "oom-kill")),
)  # fmt: skip
_HOST = Messages(
    _HOST_RULES,
    prefix="mlx5_core|EXT4-fs|oom_reaper:",
    fault_prefix="EDAC|Hardware Error|Memory failure|mlx5_|EXT4|XFS|INFO: task|BUG:|ut of memory",
)
_SOURCES: list[Messages] = [*(module.MESSAGES for module in vendors.modules("kernel_log")), _HOST]
_RULES = [(word, re.compile(text, re.I), rule) for s in _SOURCES for word, text, rule in s.rules]
_WORDS = re.compile("|".join(re.escape(word) for word, _, _ in _RULES))
_MULTI_LINE = [message for source in _SOURCES for message in source.multi_line]
_LOOKS_LIKE_A_LOG = re.compile(
    r"\b\d+,\d+,\d+,[-+c][^;]*;|\bkernel(?:\[\d+\])?:|^\s*(?:<\d+>|kern\s*:)|\bkern: "
    r"|\[\s*(?:\d+\.\d{6}|<?\s*\+?\d+\.\d+>?|\w{3}\d\d \d\d:\d\d|\w+ \w+ +\d+ [\d:]{8}[ \d]*)\]"
    r"|^[\d-]{10}T[\d:]{8},\d{6}"
    rf"|\b(?:{'|'.join(source.prefix for source in _SOURCES)})"
)
# Where a record begins, in a saved log that has lost its line breaks.
_RECORD_START = re.compile(
    r" (?=\[ *\d+\.\d{6}\]|\[\w+ \w+ +\d+ [\d:]{8}(?: \d{4})?\]|kernel: "
    r"|\d+,\d+,\d+,[-+c][^; ]*;|[\d-]{10}T[\d:]{8},\d{6})"
)
_MAY_BECOME_A_FAULT = re.compile(
    rf"(?:{'|'.join(source.fault_prefix for source in _SOURCES)}).*(?<!\.)$|[\]:;] ?\w{{0,4}}$"
)


class Parser:
    def __init__(self, watched: Callable[[str], bool]) -> None:
        self._watched = watched
        self._open: MultiLine | None = None
        self._open_lines: list[str] = []

    def continues(self, line: str) -> bool:
        """Returns whether the line belongs to a message that has not ended yet."""
        return self._open is not None and self._open.prefix in line.lower()

    def parse(self, lines: Iterable[tuple[str, float]]) -> Reading:
        events: list[ProbeEvent] = []
        errors: list[str] = []
        for line, age in lines:
            try:
                for event in self._parse_line(line[:MAX_LINE]):
                    events.append(self._stamp(event, age) if isinstance(event, RawFault) else event)
            except ProbeError as error:
                errors.append(str(error))
        return Reading(events=events, errors=errors[:3])

    def _parse_line(self, line: str) -> Iterable[ProbeEvent]:
        lower = line.lower()
        for message in _MULTI_LINE:
            if message.opening in lower:
                self._open, self._open_lines = message, []
        if self._open and (start := lower.find(self._open.prefix)) >= 0:
            self._open_lines.append(line[start:] if self._open_lines else line)
            line = " ".join(self._open_lines)
            lower = line.lower()
            if len(self._open_lines) >= self._open.most_lines or self._open.ending in lower:
                self._open = None
        if not _WORDS.search(lower):
            return ()
        line = " ".join(line.replace("\\x0a", " ").replace("#012", " ").split())
        matches = [
            (found, rule)
            for word, pattern, rule in _RULES
            if word in lower and (found := pattern.search(line))
        ]
        if not matches:
            return ()
        # The leftmost wins, since later parts of a line may quote a name that a user chose.
        found, rule = min(matches, key=lambda match: match[0].start())
        return rule(found, line[found.start() :])

    def _stamp(self, fault: RawFault, age: float) -> RawFault:
        if fault.code == "mount-read-only" and not self._watched(fault.unit):
            fault = replace(fault, code="disk-read-only")
        return replace(fault, age=age) if age else fault


def read_saved(text: str) -> Reading | None:
    lines = [line for line in text.splitlines() if line.strip()]
    parser = Parser(watched=lambda _: True)
    records = [record for line in lines for record in _RECORD_START.split(line)]
    reading = parser.parse((record, 0) for record in records)
    if any(_WORDS.search(record[MAX_LINE:].lower()) for record in records):
        reading.errors.append(f"a line is over {MAX_LINE} characters, and its end was not read")
    logged = sum(bool(_LOOKS_LIKE_A_LOG.search(line[:200])) for line in lines)
    if not (reading.events or reading.errors or 2 * logged >= max(len(lines), 1)):
        return None
    last = records[-1].rstrip()
    unfinished = not text.endswith("\n") and (len(lines) == 1 or _MAY_BECOME_A_FAULT.search(last))
    if parser.continues(last) or (unfinished and not parser.parse([(last, 0)]).events):
        reading.errors.append(f"the log ends in the middle of a message: {last[-80:]}")
    return reading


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
        self._parser = Parser(self._watched)
        self._source: tail.Kmsg | tail.PlainFile | None = None
        self._errors: list[str] = []
        self._errors_end = 0.0
        self._readable = False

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
        reading = self._parser.parse(lines)
        if first_reading:
            reading.events = [_as_history_if_old(event) for event in reading.events]
        if self._source.overrun:
            reading.errors.append("the kernel overwrote records before they were read")
        if reading.errors:
            self._errors, self._errors_end = reading.errors, time.monotonic() + ERROR_HOLD
        errors = self._errors if time.monotonic() < self._errors_end else []
        return replace(reading, errors=errors, partial=self._source.more)

    def wait(self) -> None:
        if self._source and self._readable:
            self._source.wait(self.period)
        else:
            time.sleep(min(self.period, 0.5))

    def _watched(self, disk: str) -> bool:
        for path in self.machine.config.mounts:
            with suppress(OSError, ProbeError):  # the mount's own probe shows why
                if disk in _mounts.disk_names(self.machine, path):
                    return True
        return False


def find(machine: Machine) -> list[Probe]:
    return [KernelLog(machine)]
