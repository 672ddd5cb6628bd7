"""Turns readings into the node's open faults. It has no clock and does no I/O."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.faults import Fault, Level, Part, ReleasedFault, Report
from clusterd.noded import holders
from clusterd.noded.rules import Rules, for_part
from clusterd.noded.state import Condition, HeldFault, SavedState
from clusterd.probing import readings
from clusterd.probing.config import Frequency
from clusterd.probing.readings import ProbedDevice, RawFault, Reading, tidy

MAX_FAULTS = 512
MAX_COUNTED = 2048
_MISSING = "missing"
_ASK_FOR_RESET = (Level.RESTART, Level.FREE_RESTART)


class FaultTracker:
    def __init__(
        self, rules: Rules, state: SavedState, virtual: Sequence[ProbedDevice] = ()
    ) -> None:
        self.state = state
        self._virtual = virtual
        self._rules = rules
        self._errors: dict[str, str] = {}
        self._allocations: list[readings.Allocation] = []

    @property
    def seen(self) -> list[ProbedDevice]:
        found = [seen for listed in self.state.devices.values() for seen in listed.values()]
        # Each vendor counts from 0. Where two meet, a device goes by its unit instead.
        ids = Counter(id_ for id_, _ in {(seen.device.id, seen.unit) for seen in found})
        return [*self._virtual, *(s if ids[s.device.id] == 1 else _by_unit(s) for s in found)]

    @property
    def next_expiry(self) -> float | None:
        held = (*self.state.events.values(), *self.state.repeated.values())
        return min((entry.until for entry in held if entry.until is not None), default=None)

    def take(self, probe: str, reading: Reading, now: float) -> None:
        self.expire(now)
        self.set_error(probe, "; ".join(dict.fromkeys(reading.errors)))
        present = [*reading.conditions, *self._take_devices(probe, reading)]
        self._take_conditions(probe, present, reading.unread, now)
        for event in reading.events:
            match event:
                case RawFault():
                    self._take_event(probe, event, now)
                case readings.Ended(raw):
                    self.state.events.pop(raw.key, None)
                case readings.WasReset(unit):
                    events = self.state.events.items()
                    self.state.events = {key: held for key, held in events if held.raw.unit != unit}
        if reading.allocations is not None:
            self._allocations = reading.allocations
        if reading.ports is not None:
            self.state.ports[probe] = reading.ports
        _trim(self.state.events)
        _trim(self.state.repeated)

    def take_reset(self, units: Container[str], began: float) -> None:
        """Ends the devices' held faults, but for those that have occurred since `began`.

        One that has repeated too often stays, unless a reset is what its level asks for.
        """
        state = self.state
        for table in (state.events, state.repeated):
            for key, held in list(table.items()):
                is_old = held.raw.part is not Part.HOST and held.last < began
                is_mended = table is state.events or held.level in _ASK_FOR_RESET
                if held.raw.unit in units and is_old and is_mended:
                    del table[key]

    def set_error(self, probe: str, cause: str) -> None:
        if cause:
            self._errors[probe] = tidy(cause, 600)
        else:
            self._errors.pop(probe, None)

    def has_data_from(self, probe: str) -> bool:
        return bool(self.state.conditions.get(probe) or self.state.devices.get(probe))

    def forget(self, probe: str) -> None:
        state = self.state
        for table in (state.conditions, state.devices, state.ports, state.probe_states):
            table.pop(probe, None)
        self.set_error(probe, "")

    def expire(self, now: float) -> None:
        for table in (self.state.events, self.state.repeated):
            for key in [k for k, v in table.items() if v.until is not None and v.until <= now]:
                del table[key]

    def release(self, what: str) -> list[str]:
        """Forgets the faults of a device or component, of a code, or `all`.

        A fault that is still there comes back with the next reading. One that only compared a
        unit with its past (a port that was up, a device that was there) does not.
        """
        ids = self._ids()

        def matches(raw: RawFault) -> bool:
            names = ("all", raw.code, raw.component, raw.unit, ids.get(raw.unit, ""))
            return bool(what) and what.lower() in (name.lower() for name in names)

        released: list[RawFault] = []
        state = self.state
        tables: list[dict[str, Any]] = [state.events, state.repeated, *state.conditions.values()]
        for probe, conditions in state.conditions.items():
            for condition in (c for c in conditions.values() if matches(c.raw)):
                self._forget_past(probe, condition.raw)
        for table in tables:
            released += [table.pop(key).raw for key in list(table) if matches(table[key].raw)]
        self._forget_occurrences({raw.key for raw in released})
        faults = (_fault(raw, ids, Level.NOT_HANDLE, 0) for raw in released)
        return sorted({f"{fault.code} on {fault.subject}" for fault in faults})

    def take_releases(self, releases: Sequence[ReleasedFault], now: float) -> None:
        """Carries out the server's releases. A fault that has occurred since begins anew."""
        ids, open_ = self._ids(), {(fault.key, fault.since) for fault in self.report().faults}
        for release in releases:
            if (release.key, release.since) in open_:
                self._take_release(release, ids, now)

    def _take_release(self, release: ReleasedFault, ids: dict[str, str], now: float) -> None:
        state = self.state
        for table in (state.events, state.repeated):
            for key, held in list(table.items()):
                if _fault(held.raw, ids, held.level, 0).key != release.key:
                    continue
                if held.last > now - release.age:
                    held.since = held.last
                elif release.timed:
                    held.released = True
                else:
                    del table[key]
                    self._forget_occurrences({key})
        # A condition stays until a reading no longer shows it, or it would come back as a new one.
        for probe, conditions in state.conditions.items() if not release.timed else ():
            for key, condition in list(conditions.items()):
                reported = _fault(condition.raw, ids, Level.SEPARATE, 0)
                if reported.key == release.key and not condition.released:
                    condition.released = True
                    self._forget_past(probe, condition.raw)
                    if condition.raw.place == _MISSING:  # no reading can show it again
                        del conditions[key]

    def _forget_past(self, probe: str, raw: RawFault) -> None:
        self.state.probe_states.get(probe, {}).pop(raw.unit, None)
        if raw.place == _MISSING:
            self.state.devices.get(probe, {}).pop(raw.unit, None)

    def _forget_occurrences(self, keys: set[str]) -> None:
        for occurrences in (self.state.occurrences, self.state.lasting_occurrences):
            for name in [name for name in occurrences if name.partition("|")[2] in keys]:
                del occurrences[name]

    def report(self) -> Report:
        ids = self._ids()
        worst: dict[str, Fault] = {}
        for raw, level, since in sorted(self._open(), key=lambda o: (-o[1].severity, o[2])):
            fault = _fault(raw, ids, level, since)
            worst.setdefault(fault.key, fault)
        devices, instances = holders.resolve(self._allocations, self.seen)
        return Report(
            faults=tuple(worst.values())[:MAX_FAULTS],
            devices=tuple({seen.device.id: seen.device for seen in self.seen}.values()),
            probe_errors=tuple(
                (tidy(name, 250), why) for name, why in sorted(self._errors.items())
            ),
            holders=devices,
            instances=instances,
            boot=self.state.boot,
            ports=tuple(sorted({port for ports in self.state.ports.values() for port in ports})),
        )

    def _ids(self) -> dict[str, str]:
        return {seen.unit: seen.device.id for seen in self.seen}

    def _open(self) -> Iterator[tuple[RawFault, Level, float]]:
        for held in (*self.state.events.values(), *self.state.repeated.values()):
            yield held.raw, held.level, held.since
        for conditions in self.state.conditions.values():
            for condition in conditions.values():
                raw = condition.raw
                level, rule = self._rules.level(raw), self._rules.duration(raw)
                if level and (rule is None or rule.level or condition.lasted):
                    yield raw, level, condition.since
                if rule and rule.level and condition.lasted:
                    yield raw, for_part(rule.level, raw.part), condition.since

    def _take_devices(self, probe: str, reading: Reading) -> list[RawFault]:
        if reading.devices is None:
            return []
        known = self.state.devices.get(probe, {})
        listed = {seen.unit: seen for seen in reading.devices}
        missing = [unit for unit in known if unit not in listed]
        # When a GPU goes, the others' indexes shift, but pods still hold them by the old ones.
        for unit in listed.keys() & known.keys() if missing else ():
            listed[unit] = replace(listed[unit], device=known[unit].device)
        self.state.devices[probe] = known | listed if missing else listed
        lost, gone = reading.if_missing, [unit for unit in missing if unit not in reading.unread]
        return [replace(lost, unit=u, place=_MISSING) for u in gone] if lost else []

    def _take_conditions(
        self, probe: str, faults: list[RawFault], unread: set[str], now: float
    ) -> None:
        conditions = self.state.conditions.setdefault(probe, {})
        present = {raw.key: raw for raw in faults}
        for key, raw in present.items():
            rule = self._rules.duration(raw)
            condition = conditions.get(key)
            if condition is None:
                condition = conditions[key] = Condition(_tidied(raw), max(now - raw.age, 0))
                if rule is None:
                    self._count(probe, raw, now)
            elif self._rules.level(raw) != self._rules.level(condition.raw):
                condition.raw = _tidied(raw)
            condition.absent_since = None
            if rule and not condition.lasted and now - condition.since >= rule.after:
                condition.lasted = True
                self._count(probe, raw, now)
        for key, condition in list(conditions.items()):
            if key in present or condition.raw.unit in unread:
                continue
            rule = self._rules.duration(condition.raw)
            if condition.absent_since is None:
                condition.absent_since = now
            wait = rule.recover_after if rule and condition.lasted else 0
            if now - condition.absent_since >= wait or not wait:
                del conditions[key]

    def _take_event(self, probe: str, raw: RawFault, now: float) -> None:
        level = self._rules.level(raw)
        if level is None:
            return
        when = max(now - raw.age, 0)
        until = when + self._rules.event_hold if _is_mild(level) else None
        level = Level.NOT_HANDLE if raw.shown_only else level
        held = self.state.events.get(raw.key)
        if (held is None or raw.count) and self._rules.duration(raw) is None:
            self._count(probe, raw, when)
        if until is not None and until <= now:
            return
        if held and held.level is level:
            held.until = until
            held.recur(when)
        elif held is None or raw.replaces or level.severity > held.level.severity:
            self.state.events[raw.key] = HeldFault(_tidied(raw), level, when, until, when)

    def _count(self, probe: str, raw: RawFault, when: float) -> None:
        rule = self._rules.frequency(raw)
        if rule is None or not raw.counts:
            return
        lasting = rule.level is Level.MANUALLY_SEPARATE
        occurrences = self.state.lasting_occurrences if lasting else self.state.occurrences
        name = f"{probe}|{raw.key}"  # by probe, since two may see the same occurrence
        times = [time for time in occurrences.pop(name, []) if when - time < rule.window]
        times += [when] * min(raw.count or 1, rule.times)
        occurrences[name] = times[-rule.times :]
        if len(occurrences) > MAX_COUNTED:
            del occurrences[next(iter(occurrences))]
        if len(times) >= rule.times or raw.key in self.state.repeated:
            self._isolate(raw, rule, when)

    def _isolate(self, raw: RawFault, rule: Frequency, when: float) -> None:
        message = f"{rule.times} times within {rule.window:g} s: {raw.message}"
        first = HeldFault(
            _tidied(replace(raw, message=message)), for_part(rule.level, raw.part), when
        )
        held = self.state.repeated.setdefault(raw.key, first)
        held.recur(when)
        held.until = None if rule.release_after is None else when + rule.release_after


def _fault(raw: RawFault, ids: dict[str, str], level: Level, since: float) -> Fault:
    unit = raw.unit if raw.part is Part.HOST else ids.get(raw.unit, raw.unit)
    fault = Fault(raw.code, level, raw.part, tidy(unit, 200), raw.component, since, raw.message)
    if not _is_mild(level):
        return fault  # it concerns the whole device, and no program is to blame
    return replace(fault, instance=raw.instance, ambiguous=raw.ambiguous)


def _by_unit(seen: ProbedDevice) -> ProbedDevice:
    names = seen.names | {seen.device.id: ""}  # a device plugin may use the index
    return replace(seen, device=replace(seen.device, id=seen.unit), names=names)


def _is_mild(level: Level) -> bool:
    return level is Level.NOT_HANDLE or level.is_transient


def _tidied(raw: RawFault) -> RawFault:
    return replace(raw, message=tidy(raw.message))


def _trim(table: dict[str, HeldFault]) -> None:
    """Keeps the most severe faults when there are too many."""
    if len(table) > MAX_FAULTS:
        for key in sorted(table, key=lambda key: -table[key].level.severity)[MAX_FAULTS:]:
            del table[key]
