"""A site's file: levels, escalation, and what to watch."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta

from clusterd.core.model.faults import Level
from clusterd.times import DAY, seconds_in
from clusterd.workloads.documents import ManifestError, parse_documents

MAX_BYTES = 1 << 20
YEAR = 365 * DAY

Seconds = Annotated[float, Meta(ge=0, le=YEAR)]
Period = Annotated[float, Meta(ge=0.05, le=DAY)]


class ConfigError(Exception):
    pass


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


@cache
def built_in() -> Config:
    return _parse(files("clusterd.noded").joinpath("escalation.yaml").read_bytes())


def load(path: Path | None) -> Config:
    if path is None:
        return Config()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES} bytes")
        return _parse(content)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError, ManifestError, yaml.YAMLError) as error:
        raise ConfigError(f"{path}: {' '.join(str(error).split())}") from None


_LEVELS = {level.lower(): level for level in Level}


def _parse(content: bytes) -> Config:
    parse_documents(content)  # it bounds the depth, and what aliases come to
    # All scalars stay text, or YAML would read the code 00000021 as the number 17.
    document = yaml.load(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or {}
    if isinstance(document, dict):
        document = {key: value for key, value in document.items() if value != ""}
        for code, level in _as(dict, document.get("levels")).items():
            document["levels"][code] = _level(level)
        for section in ("durations", "frequencies", "checks"):
            for item in _as(list, document.get(section)):
                for key in {"level", "warning", "critical"} & _as(dict, item).keys():
                    item[key] = _level(item[key])
                _read_durations(item, ("after", "recover_after", "window", "release_after"))
                _read_durations(item, ("period", "timeout"))
        _read_durations(document, ("event_hold",))
        for section in ("periods", "timeouts"):
            _read_durations(document.get(section), _as(dict, document.get(section)))
    return msgspec.convert(document, Config, strict=False)


def _read_durations(section: Any, keys: Iterable[str]) -> None:
    for key in _as(dict, section).keys() & keys:
        with suppress(ValueError):  # the conversion names the place of what is no duration
            section[key] = seconds_in(section[key])


def _as(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()


def _level(name: object) -> Level:
    if not isinstance(name, str) or name.lower() not in _LEVELS:
        raise ValueError(f"{name!r:.80} is not a level; use one of {', '.join(Level)}")
    return _LEVELS[name.lower()]
