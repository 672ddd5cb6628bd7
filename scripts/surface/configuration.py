"""Settings, the files that sites write, the chart, and names in Kubernetes and the environment."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml

from clusterd.access import credentials
from clusterd.client import rank_line
from clusterd.diagnosis.rules import Cause, RuleText
from clusterd.noded.config import Config
from clusterd.settings.model import NAMES, AllSettings
from clusterd.settings.profiles import PROFILES
from clusterd.settings.sources import PREFIX
from scripts.surface.promises import Area, under
from scripts.surface.schemas import taken

# Where the variables of a job's processes are put together.
_SETTERS = {
    "launch sets": ("client/launch/plan.py", "client/launch/pod.py"),
    "run sets": ("platforms/local/launcher.py", "workloads/environment.py"),
}


def settings() -> Area:
    schema, area = AllSettings.model_json_schema(), {}
    for name in NAMES:
        area |= taken(name, schema["properties"][name], schema)
        area[name]["variables"] = [PREFIX + name.upper()]
    area["address"]["variables"].append("POD_IP")
    area["platform"]["choices"].remove("local")  # between `run` and its own server
    area["profile"]["choices"] = sorted(PROFILES)
    return area | {f"profile {name}": dict(values) for name, values in PROFILES.items()}


def files() -> Area:
    area: Area = {}
    kinds = {"agent": Config, "diagnosis rule": RuleText, "diagnosis cause": Cause}
    for name, kind in kinds.items():
        schema = json.loads(msgspec.json.encode(msgspec.json.schema(kind)))
        area |= taken(name, schema, schema)
    return area


def _defaults(area: Area, path: str, value: Any) -> None:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            _defaults(area, under(path, key), inner)
    else:
        area.setdefault(path, {})["default"] = value


def chart(root: Path) -> Area:
    schema = json.loads((root / "deploy/chart/values.schema.json").read_bytes())
    area = taken("values", schema, schema)
    for copied in ("values > settings > KEY", "values > agent > config > KEY"):
        del area[copied]  # areas of their own
    _defaults(area, "values", yaml.safe_load((root / "deploy/chart/values.yaml").read_bytes()))
    for made in yaml.safe_load_all((root / "deploy/manifests/default.yaml").read_bytes()):
        name = f"{made['kind']} {made['metadata']['name']}"
        area[name] = {}
        for port in made["spec"]["ports"] if made["kind"] == "Service" else ():
            area[under(name, port["name"])] = {"is": port["port"]}
    for group in yaml.safe_load((root / "deploy/alerts.yaml").read_bytes())["groups"]:
        area |= {f"alert {rule['alert']}": {} for rule in group["rules"]}
    return area


def _found(pattern: str, paths: list[Path]) -> set[str]:
    return {name for path in paths for name in re.findall(pattern, path.read_text("utf-8"))}


def names(root: Path) -> Area:
    source = root / "clusterd"
    read = _found(r'"(CLUSTERD_[A-Z_]+)"', list(source.rglob("*.py"))) | {*credentials.VARIABLES}
    groups = {
        "label, annotation or taint": _found(
            r'"(clusterd/[a-z-]+)"', list(source.glob("platforms/kubernetes/**/*.py"))
        ),
        "variable": read - {rank_line.VARIABLE},
    }
    for title, setters in _SETTERS.items():
        groups[title] = _found(r'"([A-Z][A-Z_]+)"(?::|\] =)', [source / each for each in setters])
    return {under(title, name): {} for title, found in groups.items() for name in found}
