"""Reads a site's file, and the built-in escalation rules."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml

from clusterd import vendors
from clusterd.core.model.faults import Level
from clusterd.core.model.repairs import Step
from clusterd.probing.config import Config
from clusterd.times import seconds_in
from clusterd.workloads.documents import ManifestError, parse_documents

MAX_BYTES = 1 << 20


class ConfigError(Exception):
    pass


@cache
def built_in() -> list[Config]:
    paths = (Path(__file__).with_name("escalation.yaml"), *vendors.files("escalation.yaml"))
    return [_parse(path.read_bytes()) for path in paths]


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
        repair = _as(dict, document.get("repair"))
        _read_durations(repair, [f"{step}_timeout" for step in Step])
        # Helm writes `off` as `false`.
        repair |= {step: [] for step in repair if repair[step] in ("off", "false")}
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
