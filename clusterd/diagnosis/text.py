"""Unpacks and cleans a log, and splits it into overlapping blocks of UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

BLOCK = 256 * 1024
BEHIND = 8 * 1024  # of context, enough for the traceback above a match
AHEAD = 2 * 1024

_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_UNFINISHED = re.compile(rb"(?:\x1b[\[0-9;?]*|\r)\Z")


class UnreadableError(Exception):
    """The rest of a log cannot be read. The message says why."""


@dataclass(frozen=True)
class Block:
    """A match belongs to this block if it begins in text[start:end]. The rest is context."""

    text: bytes
    start: int
    end: int
    offset: int  # of text[0] in the log
    line: int  # the number of the line that holds text[0]


def blocks(stream: io.BufferedIOBase) -> Iterator[Block]:
    """Yields the log's blocks. Before an UnreadableError, it yields all that it has read."""
    text, start, offset, line = b"", 0, 0, 1
    try:
        for piece in _cleaned(_decoded(_unpacked(stream))):
            if len(text) - start > BLOCK // 2:
                end = len(text) - AHEAD
                yield Block(text, start, end, offset, line)
                cut = max(end - BEHIND, 0)
                line += text.count(b"\n", 0, cut)
                text, start, offset = text[cut:], end - cut, offset + cut
            text += piece
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        yield Block(text, start, len(text), offset, line)
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None
    yield Block(text, start, len(text), offset, line)


def _unpacked(stream: io.BufferedIOBase) -> Iterator[bytes]:
    buffered = io.BufferedReader(stream, BLOCK)
    try:
        head = buffered.peek(8)
        unpack = next((how for magic, how in _UNPACKERS.items() if head.startswith(magic)), None)
        # `read` would lose what it had unpacked if the archive turned out to be cut short.
        source = unpack(buffered) if unpack else buffered
        while piece := source.read1(BLOCK):
            yield piece
    finally:
        buffered.detach()


def _decoded(pieces: Iterator[bytes]) -> Iterator[bytes]:
    first = next(pieces, b"")
    sample = first[:4096].replace(b"\0", b"")
    if len(sample.translate(None, _CONTROLS)) < 0.96 * len(sample):
        raise UnreadableError("it is not text")
    # Bad bytes are dropped: a replacement would keep a rule from matching at the start of a line.
    for text in codecs.iterdecode(chain([first], pieces), "utf-8-sig", "ignore"):
        yield text.replace("\xa0", " ").encode()


def _cleaned(pieces: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for piece in pieces:
        # A log that is truncated in place fills up with NULs.
        text = held + piece.replace(b"\0", b"")
        unfinished = _UNFINISHED.search(text, max(len(text) - 32, 0))
        cut = unfinished.start() if unfinished else len(text)
        held = text[cut:]
        yield _clean(text[:cut])


def _without_colour(text: bytes) -> bytes:
    """Most logs use a few codes over and over, and `replace` is far quicker than a pattern."""
    for _ in range(6):
        if not (code := _COLOUR.search(text)):
            return text
        text = text.replace(code[0], b"")
    return _COLOUR.sub(b"", text)


def _clean(text: bytes) -> bytes:
    """A break that is not one in the file becomes a carriage return, so line numbers hold."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n")
    if b"\\" in text and (b'\\n"' in text or b"\\n " in text):  # lines inside JSON strings
        text = text.replace(b"\\n", b"\r").replace(b'\\"', b'"').replace(b"\\u001b[", b"\x1b[")
    if b"#" in text:  # as syslog spells control characters
        text = text.replace(b"#012", b"\r").replace(b"#033[", b"\x1b[")
    return _without_colour(text) if b"\x1b" in text else text
