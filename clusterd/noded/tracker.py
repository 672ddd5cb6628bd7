"""Turns readings into the node's open faults. It has no clock and does no I/O."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.faults import Fault, Level, Part, Report
from clusterd.core.model.values import State
from clusterd.noded.rules import Rules, fitted
from clusterd.probing.config import Frequency
from clusterd.probing.probe import Memory
from clusterd.probing.readings import Ended, Holding, Reading, Seen, Sign, WasReset, tidy

MAX_FAULTS = 512
MAX_TALLIES = 2048
_MISSING = "missing"


class Condition(State):
    sign: Sign
    since: float
    absent_since: float | None = None
    lasted: bool = False  # its duration rule applies


class Held(State):
    """A logged event, or a fault that came too often."""

    sign: Sign
    level: Level
    since: float
    until: float | None = None


class Books(State):
    """All that outlives a restart of the agent."""

    boot: str = ""
    conditions: dict[str, dict[str, Condition]] = {}  # by probe, then by the sign's key
    events: dict[str, Held] = {}
    repeaters: dict[str, Held] = {}
    tallies: dict[str, list[float]] = {}
    lasting_tallies: dict[str, list[float]] = {}  # towards an isolation that outlives a reboot
    devices: dict[str, dict[str, Seen]] = {}  # by probe, then by unit
    memories: dict[str, Memory] = {}

    def on_boot(self, boot: str) -> "Books":
        if boot == self.boot:
            return self
        isolated = {k: v for k, v in self.repeaters.items() if v.level is Level.MANUALLY_SEPARATE}
        return Books(boot, repeaters=isolated, lasting_tallies=self.lasting_tallies)


class FaultTracker:
    def __init__(self, rules: Rules, books: Books, virtual: tuple[Seen, ...] = ()) -> None:
        self.books = books
        self._virtual = virtual
        self._rules = rules
        self._errors: dict[str, str] = {}
        self._holdings: tuple[Holding, ...] = ()

    @property
    def seen(self) -> list[Seen]:
        found = (seen for listed in self.books.devices.values() for seen in listed.values())
        return [*self._virtual, *found]

    @property
    def next_expiry(self) -> float | None:
        held = (*self.books.events.values(), *self.books.repeaters.values())
        return min((entry.until for entry in held if entry.until is not None), default=None)

    def take(self, probe: str, reading: Reading, now: float) -> None:
        self.expire(now)
        self.set_error(probe, "; ".join(dict.fromkeys(reading.errors)))
        present = (*reading.conditions, *self._take_devices(probe, reading))
        self._take_conditions(probe, present, reading.unread, now)
        for event in reading.events:
            match event:
                case Sign():
                    self._take_event(probe, event, now)
                case Ended(sign):
                    self.books.events.pop(sign.key, None)
                case WasReset(unit):
                    _drop(self.books.events, unit)
        if reading.holdings is not None:
            self._holdings = reading.holdings
        _trim(self.books.events)
        _trim(self.books.repeaters)

    def set_error(self, probe: str, cause: str) -> None:
        if cause:
            self._errors[probe] = tidy(cause, 600)
        else:
            self._errors.pop(probe, None)

    def knows_from(self, probe: str) -> bool:
        return bool(self.books.conditions.get(probe) or self.books.devices.get(probe))

    def forget(self, probe: str) -> None:
        for book in (self.books.conditions, self.books.devices, self.books.memories, self._errors):
            book.pop(probe, None)

    def expire(self, now: float) -> None:
        for book in (self.books.events, self.books.repeaters):
            for key in [k for k, v in book.items() if v.until is not None and v.until <= now]:
                del book[key]

    def release(self, what: str) -> list[str]:
        """Forgets the faults of a device or component, of a code, or `all`.

        A fault that is still there comes back with the next reading. One that only compared a
        unit with its past (a port that was up, a device that was there) does not.
        """
        ids = self._ids()

        def meant(sign: Sign) -> bool:
            names = ("all", sign.code, sign.component, sign.unit, ids.get(sign.unit, ""))
            return bool(what) and what.lower() in (name.lower() for name in names)

        released: list[Sign] = []
        books = self.books
        shelves: list[dict[str, Any]] = [books.events, books.repeaters, *books.conditions.values()]
        for probe, conditions in books.conditions.items():
            for unit in {c.sign.unit for c in conditions.values() if meant(c.sign)}:
                books.memories.get(probe, {}).pop(unit, None)
                if any(
                    c.sign.unit == unit and c.sign.place == _MISSING for c in conditions.values()
                ):
                    books.devices.get(probe, {}).pop(unit, None)
        for shelf in shelves:
            released += [shelf.pop(key).sign for key in list(shelf) if meant(shelf[key].sign)]
        keys = {sign.key for sign in released}
        for tallies in (books.tallies, books.lasting_tallies):
            for name in [name for name in tallies if name.partition("|")[2] in keys]:
                del tallies[name]
        return sorted({_describe(sign, ids) for sign in released})

    def report(self) -> Report:
        ids = self._ids()
        worst: dict[str, Fault] = {}
        for sign, level, since in sorted(self._open(), key=lambda o: (-o[1].severity, o[2])):
            fault = _fault(sign, ids, level, since)
            worst.setdefault(fault.key, fault)
        return Report(
            faults=tuple(worst.values())[:MAX_FAULTS],
            devices=tuple({seen.device.id: seen.device for seen in self.seen}.values()),
            probe_errors=tuple(
                (tidy(name, 250), why) for name, why in sorted(self._errors.items())
            ),
            holders=self._holders(),
        )

    def _ids(self) -> dict[str, str]:
        return {seen.unit: seen.device.id for seen in self.seen}

    def _open(self) -> Iterator[tuple[Sign, Level, float]]:
        for held in (*self.books.events.values(), *self.books.repeaters.values()):
            yield held.sign, held.level, held.since
        for conditions in self.books.conditions.values():
            for condition in conditions.values():
                sign = condition.sign
                level, rule = self._rules.level(sign), self._rules.duration(sign)
                if level and (rule is None or rule.level or condition.lasted):
                    yield sign, level, condition.since
                if rule and rule.level and condition.lasted:
                    yield sign, fitted(rule.level, sign.part), condition.since

    def _take_devices(self, probe: str, reading: Reading) -> list[Sign]:
        if reading.devices is None:
            return []
        known = self.books.devices.get(probe, {})
        listed = {seen.unit: seen for seen in reading.devices}
        missing = [unit for unit in known if unit not in listed]
        # When a GPU goes, the others' indexes shift, but pods still hold them by the old ones.
        new = {unit: seen for unit, seen in listed.items() if unit not in known}
        self.books.devices[probe] = known | new if missing else listed
        lost, gone = reading.if_missing, [unit for unit in missing if unit not in reading.unread]
        return [replace(lost, unit=u, place=_MISSING) for u in gone] if lost else []

    def _take_conditions(
        self, probe: str, signs: tuple[Sign, ...], unread: frozenset[str], now: float
    ) -> None:
        conditions = self.books.conditions.setdefault(probe, {})
        present = {sign.key: sign for sign in signs}
        for key, sign in present.items():
            rule = self._rules.duration(sign)
            condition = conditions.get(key)
            if condition is None:
                condition = conditions[key] = Condition(_tidied(sign), max(now - sign.age, 0))
                if rule is None:
                    self._count(probe, sign, now)
            elif self._rules.level(sign) != self._rules.level(condition.sign):
                condition.sign = _tidied(sign)
            condition.absent_since = None
            if rule and not condition.lasted and now - condition.since >= rule.after:
                condition.lasted = True
                self._count(probe, sign, now)
        for key, condition in list(conditions.items()):
            if key in present or condition.sign.unit in unread:
                continue
            rule = self._rules.duration(condition.sign)
            if condition.absent_since is None:
                condition.absent_since = now
            wait = rule.recover_after if rule and condition.lasted else 0
            if now - condition.absent_since >= wait or not wait:
                del conditions[key]

    def _take_event(self, probe: str, sign: Sign, now: float) -> None:
        level = self._rules.level(sign)
        if level is None:
            return
        when = max(now - sign.age, 0)
        brief = level is Level.NOT_HANDLE or level.is_transient
        until = when + self._rules.event_hold if brief else None
        level = Level.NOT_HANDLE if sign.shown_only else level
        held = self.books.events.get(sign.key)
        if (held is None or sign.count) and self._rules.duration(sign) is None:
            self._count(probe, sign, when)
        if until is not None and until <= now:
            return
        if held and held.level is level:
            held.until = until
        elif held is None or sign.replaces or level.severity > held.level.severity:
            self.books.events[sign.key] = Held(_tidied(sign), level, when, until)

    def _count(self, probe: str, sign: Sign, when: float) -> None:
        rule = self._rules.frequency(sign)
        if rule is None or not sign.counts:
            return
        lasting = rule.level is Level.MANUALLY_SEPARATE
        tallies = self.books.lasting_tallies if lasting else self.books.tallies
        name = f"{probe}|{sign.key}"  # by probe, since two may see the same occurrence
        times = [time for time in tallies.pop(name, []) if when - time < rule.window]
        times += [when] * min(sign.count or 1, rule.times)
        tallies[name] = times[-rule.times :]
        if len(tallies) > MAX_TALLIES:
            del tallies[next(iter(tallies))]
        if len(times) >= rule.times or sign.key in self.books.repeaters:
            self._isolate(sign, rule, when)

    def _isolate(self, sign: Sign, rule: Frequency, when: float) -> None:
        message = f"{rule.times} times within {rule.window:g} s: {sign.message}"
        first = Held(_tidied(replace(sign, message=message)), fitted(rule.level, sign.part), when)
        held = self.books.repeaters.setdefault(sign.key, first)
        held.until = None if rule.release_after is None else when + rule.release_after

    def _holders(self) -> tuple[tuple[str, str, tuple[str, ...]], ...]:
        seen = self.seen
        pods: dict[tuple[str, str], dict[str, None]] = {}
        for holding in self._holdings:
            vendor = holding.resource.partition("/")[0]
            for entry in seen:
                named = entry.alias in holding.names or entry.device.id in holding.names
                if named and entry.device.resource.partition("/")[0] == vendor:
                    pods.setdefault((holding.namespace, holding.pod), {})[entry.device.id] = None
        return tuple((*pod, tuple(ids)) for pod, ids in sorted(pods.items()))


def _fault(sign: Sign, ids: dict[str, str], level: Level, since: float) -> Fault:
    unit = sign.unit if sign.part is Part.HOST else ids.get(sign.unit, sign.unit)
    return Fault(sign.code, level, sign.part, tidy(unit, 200), sign.component, since, sign.message)


def _describe(sign: Sign, ids: dict[str, str]) -> str:
    return f"{sign.code} on {_fault(sign, ids, Level.NOT_HANDLE, 0).subject}"


def _tidied(sign: Sign) -> Sign:
    return replace(sign, message=tidy(sign.message))


def _drop(book: dict[str, Held], unit: str) -> None:
    for key in [key for key, held in book.items() if held.sign.unit == unit]:
        del book[key]


def _trim(book: dict[str, Held]) -> None:
    """In a flood, the worst faults stay."""
    if len(book) > MAX_FAULTS:
        for key in sorted(book, key=lambda key: -book[key].level.severity)[MAX_FAULTS:]:
            del book[key]
