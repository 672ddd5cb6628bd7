"""Shows refused callers as problems: one for each remedy, however many callers there are."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger(__name__)

PREFIX = "Refused "
MAX_NAMED = 5
MAX_NAME = 120
SPACING = 5  # between two changes of what is shown
SHOWN_FOR = 600  # after a caller's last refusal


class Remedy(NamedTuple):
    refused: str  # what was, in the plural
    advice: str  # it names the setting that would admit them


class _Refusal(NamedTuple):
    name: str
    about: str
    until: float


class Refusals:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.listeners: list[Callable[[str, str], None]] = []  # each gets a subject and its cause
        self._clock = clock
        self._latest: dict[Remedy, dict[str, _Refusal]] = {}  # by caller, the oldest first
        self._others_until: dict[Remedy, float] = {}
        self._shown: dict[Remedy, str] = {}
        self._next_look: asyncio.TimerHandle | None = None

    def note(self, remedy: Remedy, caller: str, detail: str = "", about: str = "") -> None:
        """`about` is what the caller asked for, as `withdraw` will be told it."""
        latest = self._latest.setdefault(remedy, {})
        name = (f"{caller} ({detail})" if detail else caller)[:MAX_NAME]
        # Its first words stand, so that a caller who varies its calls causes no writes.
        name = latest.pop(caller).name if caller in latest else name
        latest[caller] = _Refusal(name, about, self._clock() + SHOWN_FOR)
        if len(latest) > MAX_NAMED:
            self._others_until[remedy] = latest.pop(next(iter(latest))).until
        if not self._next_look:
            self._look()

    def withdraw(self, caller: str, *about: str) -> None:
        """The caller has been admitted."""
        for latest in self._latest.values():
            if caller in latest and latest[caller].about in about:
                del latest[caller]

    def _look(self) -> None:
        loop, now = asyncio.get_running_loop(), self._clock()
        self._next_look = loop.call_later(SPACING, self._look) if self._latest else None
        for remedy, latest in list(self._latest.items()):
            for caller in [caller for caller, one in latest.items() if one.until <= now]:
                del latest[caller]
            others = " and others" * (self._others_until.get(remedy, 0) > now)
            names = ", ".join(sorted(one.name for one in latest.values()))
            self._show(remedy, f"{names}{others}. {remedy.advice}" if latest else "")
            if not latest:
                del self._latest[remedy]
                self._others_until.pop(remedy, None)

    def _show(self, remedy: Remedy, cause: str) -> None:
        if cause != self._shown.get(remedy, ""):
            self._shown[remedy] = cause
            if cause:
                log.warning("refused %s: %r", remedy.refused, cause)
            for listener in self.listeners:
                listener(PREFIX + remedy.refused, cause)
