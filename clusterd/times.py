"""Parses durations and times, which are written alike in flags, settings, files and the API."""

import re
import time
from datetime import UTC, datetime
from typing import overload

MINUTE, HOUR, DAY = 60, 3600, 86400
WITH_UNIT = r"^([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d)$"

_UNITS = {"s": 1, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY}
_DATE_OR_TIME = r"\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?"
_LAST_MOMENT = 253_402_214_400  # late in the year 9999


def _with_unit(text: str) -> float | None:
    parts = re.fullmatch(WITH_UNIT, " ".join(text.lower().split()))
    return float(parts[1]) * _UNITS[parts[2]] if parts else None


def seconds_in(value: object) -> float:
    """Parses a duration such as `90`, `90m` or `1.5 h`. Raises `ValueError`."""
    seconds = _with_unit(str(value))
    if seconds is not None:
        return seconds
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", str(value).strip(), re.I | re.A):
        raise ValueError("it must be a number of seconds, or like 45s, 90m, 12h or 7d")
    return float(str(value))


def timestamp_in(value: object) -> float:
    """Parses a time, a date or an age such as `24h`. UTC is the default. Raises `ValueError`."""
    ago = _with_unit(str(value))
    if ago is not None:
        return time.time() - ago
    text = str(value).strip().upper()
    # In a URL, a plus sign that was not escaped arrives as a space.
    text = text[:11].replace(" ", "T") + text[11:].replace(" ", "+")
    if not re.fullmatch(_DATE_OR_TIME, text, re.ASCII):
        raise ValueError("it must be like 2026-03-01T12:00:00Z, 2026-03-01, or 90m, 24h, 7d ago")
    found = datetime.fromisoformat(text)
    return found.replace(tzinfo=found.tzinfo or UTC).timestamp()


@overload
def moment(timestamp: float) -> datetime: ...
@overload
def moment(timestamp: None) -> None: ...
def moment(timestamp: float | None) -> datetime | None:
    """Converts a timestamp for the API and `--json`: UTC, rounded to the millisecond."""
    if timestamp is None:
        return None
    return datetime.fromtimestamp(round(min(max(timestamp, 0), _LAST_MOMENT), 3), UTC)
