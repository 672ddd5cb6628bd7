"""The command line, and what `--json` prints."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import typer

from clusterd.cli import answers, exits, stock_flags
from clusterd.cli.app import app
from clusterd.cli.commands.db import HandedOver
from clusterd.diagnosis.verdict import Verdict
from clusterd.noded.survey import Survey
from clusterd.platforms.local.summary import Summary
from clusterd.settings.shown import Shown
from clusterd.workloads.preview import Preview
from scripts.surface import schemas
from scripts.surface.promises import Area, Traits, under

# For each command that takes --json: the type that it prints, or whose format it passes on.
# A flag after the name picks another answer.
ANSWERS: dict[str, Any] = {
    **{name: f"POST /api/v1/{name}" for name in ("acknowledge", "isolate", "release")},
    **{name: f"POST /api/v1/{name}" for name in ("pause", "resume")},
    **{name: f"GET /api/v1/{name}" for name in ("incidents", "jobs", "nodes", "why")},
    **dict.fromkeys(("db backup", "db copy", "db restore"), answers.Copied),
    **dict.fromkeys(("demo", "run"), Summary),
    **dict.fromkeys(("ranktable build", "ranktable convert"), "hccl.json"),
    "config": dict[str, Shown],
    "dashboard": answers.Link,
    "db hand-over": HandedOver,
    "diagnose": Verdict,
    "env": Preview,
    "env --check": answers.EnvironmentChecked,
    "history": answers.History,
    "launch": answers.Launched,
    "lint": answers.Linted,
    "noded": answers.Released,
    "probe": Survey,
    "ranktable check": answers.TableChecked,
    "replay": answers.Replayed,
    "status": "GET /api/v1/summary",
    "token": answers.Token,
}
_INTERNAL = ("--platform-fd",)


def commands(application: typer.Typer = app) -> Iterator[tuple[str, Any]]:
    """Each with its whole name, the groups too."""

    def walk(name: str, command: Any) -> Iterator[tuple[str, Any]]:
        yield name, command
        for word, inner in sorted(getattr(command, "commands", {}).items()):
            yield from walk(f"{name} {word}", inner)

    return walk("clusterd", typer.main.get_command(application))


def is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _parameter(parameter: Any) -> Traits:
    kind = getattr(parameter.type, "func", parameter.type)  # the former for a duration
    listed = re.fullmatch(r"[a-z0-9.]+(\|[a-z0-9.]+)+", parameter.metavar or "")
    choices = listed[0].split("|") if listed else getattr(kind, "choices", ())
    # Versions of Click differ in these names.
    name = re.sub(" range$", "", parameter.type.name)
    name = {"int": "integer", "float": "number", "str": "text"}.get(name, name)
    default = parameter.default
    return schemas.traits(
        accepts=[name, *["several"] * (parameter.multiple or parameter.nargs == -1)],
        required=parameter.required or None,
        default=default if isinstance(default, int | float | None) else str(default),
        choices=sorted(choices) or None,
        min=getattr(kind, "min", None),
        max=getattr(kind, "max", None),
        aliases=[*parameter.opts[1:], *parameter.secondary_opts] or None,
        variables=[parameter.envvar] if parameter.envvar else None,
    )


def command_line(application: typer.Typer = app) -> Area:
    area: Area = {
        "exit status of a failure": {"is": exits.FAILURE},
        "exit status of wrong use": {"is": exits.WRONG_USE},
        "MindCluster's flags": {"choices": sorted(stock_flags.FLAGS)},
    }
    for name, command in commands(application):
        area[name] = {}
        for place, argument in enumerate(filter(is_argument, command.params), 1):
            area[under(name, f"argument {place}")] = _parameter(argument)
        for option in command.params:
            if not is_argument(option) and option.opts[0] not in _INTERNAL:
                area[under(name, option.opts[0])] = _parameter(option)
    return area


def printed() -> Area:
    for name, command in commands():
        takes_json = any("--json" in parameter.opts for parameter in command.params)
        if takes_json and name.removeprefix("clusterd ") not in ANSWERS:
            raise LookupError(f"say in ANSWERS of {__file__} what `{name} --json` prints")
    area: Area = {}
    for name, answer in ANSWERS.items():
        if isinstance(answer, str):
            area[name] = {"is": answer}
        else:
            schema = msgspec.json.schema(answer)
            area |= schemas.given(name, schema, schema)
    return area
