"""Shows refused callers as problems: one for each remedy, however many callers there are."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from clusterd.bounds import clean_text

log = logging.getLogger(__name__)

PREFIX = "Refused "
MAX_NAMED = 5
MAX_NAME = 150
UPDATE_PERIOD = 5  # seconds between updates of what is shown
SHOWN_FOR = 600  # after a caller's last refusal


class Remedy(NamedTuple):
    refused: str  # what was refused, in the plural
    advice: str  # names the setting that would admit the callers


class _Refusal(NamedTuple):
    caller: str
    about: str
    until: float


class Refusals:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.listeners: list[Callable[[str, str], None]] = []  # each gets a subject and its cause
        self._clock = clock
        self._latest: dict[Remedy, dict[str, _Refusal]] = {}  # by name, the oldest first
        self._others_until: dict[Remedy, float] = {}
        self._shown: dict[Remedy, str] = {}
        self._next_update: asyncio.TimerHandle | None = None

    def note(self, remedy: Remedy, caller: str, detail: str = "", about: str = "") -> None:
        """Records a refusal. `about` is what the caller asked for, and is matched by `withdraw`."""
        latest = self._latest.setdefault(remedy, {})
        name = clean_text(f"{caller} ({detail})" if detail else caller, MAX_NAME)
        latest.pop(name, None)
        latest[name] = _Refusal(caller, about, self._clock() + SHOWN_FOR)
        if len(latest) > MAX_NAMED:
            # The caller with the most entries loses one first, so that it hides no other.
            counts = Counter(one.caller for one in latest.values())
            oldest = max(latest, key=lambda name: counts[latest[name].caller])
            self._others_until[remedy] = latest.pop(oldest).until
        if not self._next_update:
            self._update()

    def withdraw(self, caller: str, *about: str) -> None:
        """Drops the refusals of a caller that has now been admitted."""
        for latest in self._latest.values():
            for name, one in list(latest.items()):
                if one.caller == caller and one.about in about:
                    del latest[name]

    def _update(self) -> None:
        loop, now = asyncio.get_running_loop(), self._clock()
        self._next_update = loop.call_later(UPDATE_PERIOD, self._update) if self._latest else None
        for remedy, latest in list(self._latest.items()):
            for name in [name for name, one in latest.items() if one.until <= now]:
                del latest[name]
            others = " and others" * (self._others_until.get(remedy, 0) > now)
            names = ", ".join(sorted(latest))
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
