"""A match in its surroundings: its line, and the traceback above it."""

import re
from functools import cached_property

from clusterd.diagnosis.text import BEHIND

_TRACEBACK = b"Traceback (most recent call last)"
_REACH = 600  # of a line, on either side of a match
_NEAR = 1500
_HEADING = 250
# Where a line probably began, in text that has lost its line breaks.
_LINE_START = re.compile(
    rb'Traceback \(most|  File "|\[rank\d+\]:|\[[\w.-]{1,60}:\d+ *(?::\d+){0,2}\] '
    rb"|\[?\d{4}-\d\d-\d\d[ T]\d\d:|(?:ERROR|WARNING|INFO):\w|\b[WE]\d{4} \d\d:"
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Match:
    def __init__(self, text: bytes, start: int, end: int) -> None:
        self._text, self.start, self._end = text, start, min(end, start + _REACH)
        low, high = max(start - _REACH, 0), min(self._end + _REACH, len(text))
        self.line_start = max(low - 1, *(text.rfind(mark, low, start) for mark in b"\n\r")) + 1
        ends = (text.find(mark, max(self._end - 1, start), high) for mark in b"\n\r")
        self.line_end = min((at for at in ends if at >= 0), default=high)
        before = text[self.line_start : start]
        run_on = start - self.line_start == _REACH or _TRACEBACK in before
        if run_on:
            starts = [found.start() for found in _LINE_START.finditer(before)]
            self.line_start += starts[-1] if starts else len(before) // 2
        # A line start after the match begins the next line.
        if found := _LINE_START.search(text, self._end + 8, self.line_end):
            self.line_end = found.start()

    @property
    def line(self) -> bytes:
        return self._text[self.line_start : self.line_end]

    @property
    def rest(self) -> bytes:
        """The text from the match to the end of its line."""
        return self._text[max(self.start - 40, self.line_start) : self.line_end]

    @cached_property
    def above(self) -> bytes:
        """The traceback that leads here with its heading, or else the last few lines."""
        top = self._text.rfind(_TRACEBACK, max(self.start - BEHIND, 0), self.start)
        return self._text[max(top - _HEADING if top >= 0 else self.start - _NEAR, 0) : self._end]

    @property
    def near(self) -> bytes:
        return self._text[max(self.start - _NEAR, 0) : self._end]

    @property
    def below(self) -> bytes:
        return self._text[self.start : self.start + _NEAR]

    @property
    def frame(self) -> bytes:
        """The innermost frame of a Python traceback."""
        frames = re.findall(rb'File "[^"\n]{1,300}", line \d+(?:, in [\w<>]+)?', self.above)
        return frames[-1] if frames else b""


def printable(text: bytes) -> str:
    return _UNPRINTABLE.sub(" ", text.decode(errors="replace")).rstrip()
