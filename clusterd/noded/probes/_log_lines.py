"""Finds where the kernel's message begins in a line of `dmesg`, the journal or syslog."""

import re

from clusterd.probing.kernel import PROCESS_NAME

MAX_RECORD = 1024  # the kernel cuts a longer message

_CLOCK = r"\d\d:\d\d:\d\d[.,\d]*"
# Only facility 0 and the tag `kernel` are listed, so another's prefix stays part of its message.
_FIELDS = (
    r"\[(?:[^\][]{0,40}?\d[.:]\d[^\][]{0,30}| *[TC]\d+)\]:?",  # a time, or the calling thread
    r"[0-7],\d+,\d+,[-c][^; ]*;",
    r"<[0-7]>(?:1 )?",
    r"kern *: *\w+ *:",
    r"(?:[\w.-]++ +)?(?:kern\.\w+ )?kernel(?:(?:\[0\])?:| - - -)",
    rf"(?:\w{{3}} )?\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d| [A-Z]{{2,3}}[TC]\b)?",
    rf"(?:\w{{3}} )?\w{{2,5}}\.? +\d\d? {_CLOCK}(?: \d{{4}}\b)?",
    r"\d{10}\.\d+",
)
_ORIGIN = r"[\w./-]++:(?:\d+:)? ?(?!kernel)"  # what grep or pdsh puts first
_PREFIX = re.compile(rf"[^\w\[<{{]*+((?:{_ORIGIN})??(?:(?:{'|'.join(_FIELDS)})\s*)++)?")

# Messages that begin with a process's name, which may read like a driver's.
_AFTER_A_NAME = r"(?:\[\d+\][: ]| \(\d+\)[: ]|/\d+: | invoked oom-killer)"
NAMES_A_PROCESS = re.compile(PROCESS_NAME + _AFTER_A_NAME)
_HOLDS_USERS_TEXT = re.compile(
    r"audit\b|type=\w+ |traps: |(?:\S+ )?\S+\[\d+\]: "
    r"|\d+,\d+,\d+,|<\d+>|(?:user|daemon|auth\w*|syslog|local\d) *:"
)
_SPEAKER = re.compile(r"(?:\S+ )?\S+: ")
_RECORD_STARTS = (
    r"\[ *\d+\.\d{6}\]",
    r"\[\w+ \w+ +\d+ [\d:]{8}(?: \d{4})?\]",
    r"kernel: ",
    r"\d+,\d+,\d+,[-+c][^; ]*;",
    r"[\d-]{10}T[\d:]{8},\d{6}",
)
_RECORD_START = re.compile("|".join(_RECORD_STARTS))


def split(line: str) -> tuple[str, str]:
    """Returns the prefix, which is empty if none is known, and the message."""
    found = _PREFIX.match(line)
    assert found
    return found[0] if found[1] else "", line[found.end() :]


def is_quotation(prefix: str, message: str, start: int) -> bool:
    """Returns whether the text at `start` is known to be part of somebody else's message."""
    before = message[:start]
    if NAMES_A_PROCESS.match(message) or _HOLDS_USERS_TEXT.match(before):
        return True
    return bool(prefix and _SPEAKER.match(before) and not _RECORD_START.search(before))


def restore_breaks(line: str) -> list[str]:
    """Splits a log that has lost its line breaks, wherever its first prefix comes again."""
    prefix, message = split(line)
    starts = [start for start in _RECORD_STARTS if re.search(start, prefix)]
    chosen = NAMES_A_PROCESS.match(message) or _HOLDS_USERS_TEXT.match(message)
    if not starts or (chosen and len(message) <= MAX_RECORD):
        return [line]
    first, *others = re.split(f" (?={starts[0]})", message)
    return [prefix + first, *others]
