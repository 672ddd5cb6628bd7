"""Gives a raw fault its level, and the rules that raise it when it lasts or repeats."""

from clusterd import codes
from clusterd.core.model.faults import Level, Part
from clusterd.noded import config
from clusterd.probing.config import Config, Duration, Frequency
from clusterd.probing.readings import RawFault

_ON_HOSTS = {Level.PRE_SEPARATE: Level.PRE_SEPARATE_NODE, Level.SEPARATE: Level.SEPARATE_NODE}
_ON_DEVICES = {on_host: on_device for on_device, on_host in _ON_HOSTS.items()}


class Rules:
    """A site's levels and escalation rules override the built-in ones, code by code."""

    def __init__(self, site: Config) -> None:
        layers = (*config.built_in(), site)
        self.event_hold = site.event_hold
        self._levels = {code.lower(): level for code, level in site.levels.items()}
        durations = (rule for layer in layers for rule in layer.durations)
        self._durations = {code.lower(): rule for rule in durations for code in rule.codes}
        frequencies = (rule for layer in layers for rule in layer.frequencies)
        self._frequencies = {code.lower(): rule for rule in frequencies for code in rule.codes}

    def level(self, raw: RawFault) -> Level | None:
        if chosen := raw.level or self._levels.get((raw.listed_as or raw.code).lower()):
            return for_part(chosen, raw.part)
        family = codes.Family.AGENT if raw.listed_as else raw.family
        listed = codes.lookup(family, raw.listed_as or raw.code)
        return listed.level if listed else raw.if_unlisted

    def duration(self, raw: RawFault) -> Duration | None:
        return self._durations.get(raw.code.lower())

    def frequency(self, raw: RawFault) -> Frequency | None:
        return self._frequencies.get(raw.code.lower())


def for_part(level: Level, part: Part) -> Level:
    """Converts between host and device levels, since a site may write either for any fault."""
    return (_ON_HOSTS if part is Part.HOST else _ON_DEVICES).get(level, level)
