"""Writes the generated parts of settings.md, cli.md and tables.md. `make docs` runs it."""

import inspect
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import typer

from clusterd import lint
from clusterd.cli.app import app
from clusterd.core.nodes import phases
from clusterd.diagnosis.rules import load_rules
from clusterd.drivers.mindcluster.state import NEXT, Phase
from clusterd.noded import probes
from clusterd.probing.config import Check
from clusterd.probing.probe import Probe
from clusterd.rpc import permissions
from clusterd.settings import node_conditions
from clusterd.settings.model import AllSettings
from clusterd.settings.profiles import PROFILES, TUNED
from clusterd.settings.shown import printable
from clusterd.web import errors
from clusterd.workloads import policy, variables
from scripts.snapshots import JSON_OUTPUT, metric_families, openapi_document, schema_of

FOLDER = Path(__file__).parents[1] / "docs/reference"
MARK = "<!-- The rest is written by `make docs`. -->\n"


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *([c.replace("|", "\\|") for c in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _code(value: object) -> str:
    return "" if value in (None, "") else f"`{str(value).lower() if value in (0, 1) else value}`"


def meanings() -> dict[str, dict[str, str]]:
    """Returns each setting's description, by section."""
    return tomllib.loads(files("clusterd.settings").joinpath("meanings.toml").read_text("utf-8"))


def _default(name: str) -> str:
    field = AllSettings.model_fields[name]
    return "" if field.default_factory else _code(printable(field.default))


def _profile_row(name: str) -> list[str]:
    values = [_code(each[name]) if name in each else _default(name) for each in PROFILES.values()]
    return [_code(name), *values, _code(TUNED[name])]


def _settings() -> Iterator[str]:
    yield "## The profiles' values"
    yield _table(["Setting", *map(_code, PROFILES), "In LSF"], list(map(_profile_row, TUNED)))
    for title, section in meanings().items():
        yield f"## {title}"
        rows = [[_code(name), _default(name), meaning] for name, meaning in section.items()]
        yield _table(["Setting", "Default", "Meaning"], rows)


def commands(name: str = "clusterd", command: Any = None) -> Iterator[tuple[str, Any]]:
    """Yields every command that is not a group, with its full name."""
    command = command or typer.main.get_command(app)
    if not getattr(command, "commands", None):
        yield name, command
        return
    for word, inner in sorted(command.commands.items()):
        yield from commands(f"{name} {word}", inner)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _argument(parameter: Any) -> str:
    name = parameter.metavar or parameter.name.upper()
    return name if parameter.required or name.startswith("[") else f"[{name}]"


def _row(parameter: Any) -> list[str]:
    if _is_argument(parameter):
        return [_code(_argument(parameter)), "", parameter.help or ""]
    spellings = [name for name in parameter.opts + parameter.secondary_opts if "_" not in name]
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    meaning, _, told = parameter.help.partition("Default: ")
    default = "" if parameter.default is False else _code(parameter.default)
    if isinstance(parameter.show_default, str):
        told = parameter.show_default
    if parameter.envvar and parameter.show_envvar:
        meaning = f"{meaning.strip()} Variable: `{parameter.envvar}`."
    default = "required" if parameter.required else told.removesuffix(".") or default
    return [_code(", ".join(spellings) + value), default, meaning.strip()]


def _properties(schema: Any) -> dict[str, Any]:
    """Returns an object's fields, looking through lists and unions."""
    fields = dict(schema.get("properties", {}))
    for inner in filter(None, [schema.get("items"), *schema.get("anyOf", ())]):
        fields |= _properties(inner)
    return fields


def _fields(output: Any) -> str:
    """Lists the first two levels of an output's fields."""
    schema = schema_of(output)
    top = {_code(name): part for name, part in _properties(schema).items()}
    return ", ".join(
        f"{name} ({', '.join(map(_code, inner))})" if (inner := _properties(part)) else name
        for name, part in (top or {"each name": schema["additionalProperties"]}).items()
    )


def _answers(name: str) -> Iterator[str]:
    for key, answer in JSON_OUTPUT.items():
        command, _, flag = f"clusterd {key}".partition(" --")
        if command == name and answer != "hccl.json":
            lead = f"With `--{flag} --json`" if flag else "With `--json`"
            route = isinstance(answer, str) and f"the answer of [`{answer}`](api.md)"
            yield f"{lead}: {route or _fields(answer)}."


def _commands() -> Iterator[str]:
    leaves = dict(commands())
    helps = {name: inspect.cleandoc(one.help) for name, one in leaves.items()}
    rows = [
        [f"[`{name.partition(' ')[2]}`](#{name.replace(' ', '-')})", re.split(r"\.\s", text)[0]]
        for name, text in helps.items()
    ]
    yield "## Commands"
    yield _table(["Command", "Does"], [[name, text.removesuffix(".")] for name, text in rows])
    for name, command in leaves.items():
        shown = [parameter for parameter in command.params if not parameter.hidden]
        usage = " ".join([name, "[OPTIONS]", *map(_argument, filter(_is_argument, shown))])
        yield from (f"### {name}", f"`{usage}`", helps[name])
        yield _table(["Takes", "Default", "Meaning"], list(map(_row, shown)))
        yield from _answers(name)


def _codes(values: Iterable[object]) -> str:
    return ", ".join(map(_code, values))


def _first_sentence(module: Any) -> str:
    return re.split(r"\.(?:\s|$)", module.__doc__)[0]


def _probes() -> Iterator[list[str]]:
    for name, module in probes.modules().items():
        own = [one for one in Probe.__subclasses__() if one.__module__ == module.__name__]
        if own:  # otherwise it only reads saved output
            pace = Check("", "true") if name == "checks" else own[0]
            yield [_code(name), _first_sentence(module), f"{pace.period:g}", f"{pace.timeout:g}"]


def _variables() -> Iterator[list[str]]:
    """A check states its demand only of a wrong value."""
    names = defaultdict(list)
    for name, check in sorted(variables.CHECKS.items()):
        demand = check("?") or check("")
        names[demand.removesuffix(", not '?'") or "may be anything"].append(name)
    return ([_codes(alike), demand] for demand, alike in names.items())


def _routes() -> Iterator[list[str]]:
    for path, methods in openapi_document()["paths"].items():
        for method, route in () if path.endswith(".csv") else methods.items():
            does = " ".join(route.get("description", route["summary"]).split())
            names = [one["name"] for one in route.get("parameters", ()) if one["in"] == "query"]
            yield [_code(f"{method.upper()} {path}"), does, _codes(names)]


def _metrics() -> Iterator[list[str]]:
    for family in metric_families():
        name = f"{family.name}_total" if family.type == "counter" else family.name
        labels = sorted({label for sample in family.samples for label in sample.labels})
        yield [_code(name), family.type, _codes(labels), family.documentation]


def _permissions() -> Iterator[list[str]]:
    methods = defaultdict(list)
    for method, rule in permissions.RULES.items():
        methods[_codes(sorted(rule.roles)) or "Anyone"].append(method.removeprefix("/"))
    return ([roles, _codes(alike)] for roles, alike in methods.items())


def _node_phases() -> Iterator[list[str]]:
    triggers = defaultdict(list)
    for (start, trigger), end in phases.NEXT.items():
        if start is not end:
            triggers[start, end].append(trigger.name.lower().replace("_", " "))
    return ([*map(_code, move), ", ".join(why)] for move, why in sorted(triggers.items()))


def _tables() -> Iterator[str]:
    yield "## Probes"
    yield _table(["Probe", "Reads", "Period (s)", "Timeout (s)"], list(_probes()))
    yield "## Node conditions"
    levels = node_conditions.DEFAULTS.items()
    yield _table(["Level", "Conditions"], [[_code(k), _codes(v.split())] for k, v in levels])
    yield "## A job's settings"
    yield f"Labels: {_codes(policy.POLICY_LABELS)}."
    yield f"Annotations: {_codes(policy.POLICY_ANNOTATIONS)}."
    yield "## Lint rules"
    rules = [[str(number), _first_sentence(rule)] for number, rule in sorted(lint.RULES.items())]
    yield _table(["Rule", "Demands"], rules)
    yield "## Causes"
    causes = sorted(load_rules().causes.items(), key=lambda one: (one[1].blames, one[0]))
    rows = [[_code(name), cause.blames, cause.summary] for name, cause in causes]
    yield _table(["Cause", "Blames", "Summary"], rows)
    yield "## Checked variables"
    yield _table(["Variables", "Each"], list(_variables()))
    yield "## Phases of a recovery"
    ends = {start: " & ".join(end for end in Phase if end in NEXT[start]) for start in Phase}
    arrows = (f"    {start} --> {end}" for start, end in ends.items() if end)
    yield "\n".join(["```mermaid", "flowchart TD", *arrows, "```"])
    yield "## Phases of a node"
    yield _table(["From", "To", "On"], list(_node_phases()))
    yield "## Routes"
    yield _table(["Route", "Does", "Parameters"], list(_routes()))
    yield "## API errors"
    yield _table(["Status", "`code`"], [[str(n), _code(code)] for code, n in errors.STATUS.items()])
    yield "## Metrics"
    yield _table(["Metric", "Type", "Labels", "Meaning"], list(_metrics()))
    yield "## gRPC permissions"
    yield _table(["Roles", "Methods"], list(_permissions()))


PAGES = {"settings.md": _settings, "cli.md": _commands, "tables.md": _tables}


def refreshed(name: str) -> str:
    start = (FOLDER / name).read_text("utf-8").partition(MARK)[0]
    return "\n".join([start + MARK, *(f"{block}\n" for block in PAGES[name]())])


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / page).write_text(refreshed(page), "utf-8")
