"""Gathers the settings from the command line, the environment, a file and a profile."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from clusterd.access.watched import read_file
from clusterd.settings.model import NAMES, AllSettings, Settings
from clusterd.settings.profiles import PROFILES, TUNED
from clusterd.workloads.documents import ManifestError, parse_documents

PREFIX = "CLUSTERD_"
# Other programs have variables with our prefix too, so only a near miss counts as a typo.
_NEAR_MISS = 0.88
_RENAMED = {old.lower(): name for name, old in TUNED.items() if old}


class SettingsError(Exception):
    """The message names the setting and what is wrong with it."""


class Source(StrEnum):
    FLAG = "flag"
    ENVIRONMENT = "environment"
    FILE = "file"
    PROFILE = "profile"
    DEFAULT = "default"


class Given(NamedTuple):
    value: object
    source: Source
    place: str = ""  # the variable, the file and line, or the profile's name


@dataclass(frozen=True)
class Chosen:
    settings: Settings
    given: dict[str, Given]
    warnings: list[str]


def _name(text: str, place: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if name not in NAMES:
        close = _RENAMED.get(name) or _closest(name, 0.6)
        hint = f"; did you mean {close}?" if close else "; `clusterd config` lists them"
        raise SettingsError(f"{place}: there is no setting {name[:60]!r}{hint}")
    return name


def _closest(name: str, likeness: float) -> str:
    return next(iter(difflib.get_close_matches(name, NAMES, 1, likeness)), "")


def _from_file(path: Path) -> dict[str, Given]:
    try:
        data = read_file(path)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    given = {}
    try:
        for document in parse_documents(data):
            for key, field in document.entries.items():
                place = f"{path}:{field.line}"
                name = _name(key, place)
                if field.text().strip():
                    # A secret may hold anything, even what looks like a placeholder.
                    secret = name.endswith(("_token", "_url", "database"))
                    text = field.text().strip() if secret else field.rendered()
                    given[name] = Given(text, Source.FILE, place)
    except ManifestError as error:
        shape = "; write one `name: value` a line" if " must be a " in error.cause else ""
        raise SettingsError(f"{path}:{error.line or 1}: {error.cause}{shape}") from None
    return given


def _from_environment(environ: Mapping[str, str]) -> Iterator[tuple[str, Given]]:
    if environ.get("POD_IP"):
        yield "address", Given(environ["POD_IP"], Source.ENVIRONMENT, "POD_IP")
    for variable, value in environ.items():
        # Kubernetes describes each Service in variables such as CLUSTERD_GRPC_PORT=tcp://….
        of_service = value.startswith("tcp://") or re.search("_SERVICE_(HOST|PORT)|_TCP", variable)
        if not variable.startswith(PREFIX) or not value or of_service:
            continue
        name = variable.removeprefix(PREFIX).lower()
        if name in NAMES:
            # A Secret that was made from a file ends in a line break.
            yield name, Given(value.strip(), Source.ENVIRONMENT, variable)
        elif close := _RENAMED.get(name) or _closest(name, _NEAR_MISS):
            raise SettingsError(f"{variable} is no setting; did you mean {PREFIX}{close.upper()}?")


def _validate(given: Mapping[str, Given]) -> Settings:
    try:
        return AllSettings.model_validate({name: each.value for name, each in given.items()})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise SettingsError(cause) from None
        name = str(first["loc"][0])
        raise SettingsError(f"{name} (from {given[name].place}): {cause}") from None


def choose(
    flags: Mapping[str, object], file: Path | None = None, environ: Mapping[str, str] = os.environ
) -> Chosen:
    """Merges and validates all sources. A flag that is None was not given."""
    given = _from_file(file) if file else {}
    given.update(_from_environment(environ))
    for key, value in flags.items():
        if value is not None:
            name = key if key in AllSettings.model_fields else _name(key, "the command line")
            given[name] = Given(value, Source.FLAG, "the command line")
    own = _validate(given)
    if own.profile != "none":
        values = own.model_dump() | PROFILES[own.profile]
        tuned = (name for name in TUNED if name not in given and values[name] is not None)
        given |= {name: Given(values[name], Source.PROFILE, own.profile) for name in tuned}
    settings, warnings = _validate(given), []
    if settings.succeeded_job_retention > (longest := settings.finished_job_retention):
        if "succeeded_job_retention" in own.model_fields_set:
            warnings.append("succeeded_job_retention is above finished_job_retention, and ignored")
        settings = settings.model_copy(update={"succeeded_job_retention": longest})
        given.pop("succeeded_job_retention", None)
        if general := given.get("finished_job_retention"):
            given["succeeded_job_retention"] = general
    if settings.heartbeat_period >= (loss := settings.waits.heartbeat_loss):
        warnings.append(
            f"heartbeat_period is not below heartbeat_loss ({loss:g} s), "
            "so healthy nodes will look lost"
        )
    return Chosen(settings, given, warnings)


def load(
    flags: Mapping[str, object], file: Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    return choose(flags, file, environ).settings


def assignments(texts: list[str]) -> dict[str, str]:
    """Parses the arguments of `--set NAME=VALUE`."""
    if malformed := [text for text in texts if "=" not in text]:
        raise SettingsError(f"--set takes NAME=VALUE, not {malformed[0]!r}")
    return {name: value for name, _, value in (text.partition("=") for text in texts)}
