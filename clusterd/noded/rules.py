"""What level a sign has, and how it rises when it lasts or repeats."""

from clusterd import codes
from clusterd.core.model.faults import Level, Part
from clusterd.noded import config
from clusterd.probing.config import Config, Duration, Frequency
from clusterd.probing.readings import Sign

_ON_HOSTS = {Level.PRE_SEPARATE: Level.PRE_SEPARATE_NODE, Level.SEPARATE: Level.SEPARATE_NODE}
_ON_DEVICES = {on_host: on_device for on_device, on_host in _ON_HOSTS.items()}


class Rules:
    """A site's levels and escalation, laid over the built-in ones code by code."""

    def __init__(self, site: Config) -> None:
        layers = (*config.built_in(), site)
        self.event_hold = site.event_hold
        self._levels = {code.lower(): level for code, level in site.levels.items()}
        durations = (rule for layer in layers for rule in layer.durations)
        self._durations = {code.lower(): rule for rule in durations for code in rule.codes}
        frequencies = (rule for layer in layers for rule in layer.frequencies)
        self._frequencies = {code.lower(): rule for rule in frequencies for code in rule.codes}

    def level(self, sign: Sign) -> Level | None:
        if chosen := sign.level or self._levels.get((sign.listed_as or sign.code).lower()):
            return fitted(chosen, sign.part)
        family = codes.Family.AGENT if sign.listed_as else sign.family
        listed = codes.lookup(family, sign.listed_as or sign.code)
        return listed.level if listed else sign.if_unlisted

    def duration(self, sign: Sign) -> Duration | None:
        return self._durations.get(sign.code.lower())

    def frequency(self, sign: Sign) -> Frequency | None:
        return self._frequencies.get(sign.code.lower())


def fitted(level: Level, part: Part) -> Level:
    """A site may write `SeparateNPU` for a host's fault, or `SeparateFault` for a device's."""
    return (_ON_HOSTS if part is Part.HOST else _ON_DEVICES).get(level, level)
