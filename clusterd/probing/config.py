"""The contents of a site's file: levels, escalation, and what to watch."""

import shlex
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from clusterd.core.model.faults import Level
from clusterd.times import DAY

YEAR = 365 * DAY
BUILT_IN = "built-in"

Seconds = Annotated[float, Meta(ge=0, le=YEAR)]
Period = Annotated[float, Meta(ge=0.05, le=DAY)]


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Duration(_Section, frozen=True):
    codes: tuple[str, ...]
    after: Seconds
    recover_after: Seconds = 0
    level: Level | None = None  # None: the code's own level, and unreported until then


class Frequency(_Section, frozen=True):
    codes: tuple[str, ...]
    times: Annotated[int, Meta(ge=1, le=1000)]
    window: Seconds
    level: Level
    release_after: Seconds | None = None


class Check(_Section, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=64)]
    command: str | tuple[str, ...]
    period: Period = 60
    timeout: Period = 30
    warning: Level | None = None
    critical: Level | None = None

    def __post_init__(self) -> None:
        if not self.arguments:
            raise ValueError("the command is empty")

    @property
    def arguments(self) -> list[str]:
        return shlex.split(self.command) if isinstance(self.command, str) else list(self.command)


class Repair(_Section, frozen=True):
    """What each step runs. A reset or reboot that has no command is not permitted."""

    reset: Literal["built-in"] | tuple[str, ...] = ()
    reboot: Literal["built-in"] | tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    reset_timeout: Period = 180
    reboot_timeout: Period = 120
    check_timeout: Period = 1500


class Config(_Section, frozen=True):
    levels: dict[str, Level] = {}
    durations: tuple[Duration, ...] = ()
    frequencies: tuple[Frequency, ...] = ()
    event_hold: Period = 60
    mounts: tuple[Annotated[str, Meta(max_length=200)], ...] = ("/",)
    required_ports: tuple[str, ...] = ()
    checks: Annotated[tuple[Check, ...], Meta(max_length=64)] = ()
    disable: tuple[str, ...] = ()
    periods: dict[str, Period] = {}
    timeouts: dict[str, Period] = {}
    repair: Repair = Repair()

    def __post_init__(self) -> None:
        if len({check.name for check in self.checks}) < len(self.checks):
            raise ValueError("two checks have the same name")
        if not all(path.startswith("/") for path in self.mounts):
            raise ValueError("mounts must be absolute paths")

    @property
    def codes(self) -> list[str]:
        """Every fault code that it names."""
        rules: tuple[Duration | Frequency, ...] = (*self.durations, *self.frequencies)
        return [*self.levels, *(code for rule in rules for code in rule.codes)]
