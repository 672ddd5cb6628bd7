"""Prepares the settings for printing, as plain values with the secrets hidden."""

import re
from pathlib import Path
from typing import Any, TypedDict

from pydantic import SecretStr

from clusterd.settings.model import NAMES
from clusterd.settings.sources import Chosen, Given, Source

HIDDEN = "***"
_URL_PASSWORD = re.compile(r"(://[^:/]*:).*@", re.DOTALL)
_NAMED_PASSWORD = re.compile(r"((?:^|[?&\s])\w*password\s*=).*", re.DOTALL | re.IGNORECASE)

Shown = TypedDict("Shown", {"value": Any, "source": Source, "from": str})


def printable(value: object) -> object:
    match value:
        case SecretStr():
            return HIDDEN
        case str() | Path():
            text = _NAMED_PASSWORD.sub(rf"\1{HIDDEN}", str(value))
            return _URL_PASSWORD.sub(rf"\1{HIDDEN}@", text)
        case float() if value.is_integer():
            return int(value)
    return value


def explain(chosen: Chosen) -> dict[str, Shown]:
    values = dict(chosen.settings) | {"job_dir": chosen.settings.archive_folder}
    explained: dict[str, Shown] = {}
    for name in NAMES:
        _, source, place = chosen.given.get(name, Given(None, Source.DEFAULT))
        explained[name] = {"value": printable(values[name]), "source": source, "from": place}
    return explained
