"""Writes snapshots of the public interfaces to tests/snapshots. `make docs` runs it.

A test fails if one is stale, so every change to an interface shows in a commit's diff. Docstrings
and private names are left out. Interfaces that already have a committed file are not repeated.
"""

import asyncio
import inspect
import json
import re
import tempfile
from enum import EnumType
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

import msgspec
import yaml
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families

from clusterd.access import credentials
from clusterd.cli import answers
from clusterd.cli.commands.db import HandedOver
from clusterd.diagnosis.rules import Cause, RuleText
from clusterd.diagnosis.verdict import Verdict
from clusterd.noded.config import Config
from clusterd.noded.one_shot import ProbeSummary
from clusterd.platforms.local.summary import Summary
from clusterd.settings.model import NAMES, AllSettings
from clusterd.settings.shown import Shown
from clusterd.store.database import open_database
from clusterd.web.app import make_app
from clusterd.web.backend import Backend
from clusterd.web.feed import Feed, Pulse
from clusterd.web.metrics import Metrics
from clusterd.web.webhook import Message
from clusterd.workloads.preview import Preview

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "tests/snapshots"

# What each command prints with --json: a type, or the name of a format that it passes on.
# A flag after the command's name selects another output.
JSON_OUTPUT: dict[str, Any] = {
    **{name: f"POST /api/v1/{name}" for name in ("acknowledge", "isolate", "release")},
    **{name: f"POST /api/v1/{name}" for name in ("pause", "repair", "resume")},
    **{name: f"GET /api/v1/{name}" for name in ("incidents", "jobs", "lemons", "nodes", "why")},
    **{name: f"GET /api/v1/{name}" for name in ("faults", "report")},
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
    "probe": ProbeSummary,
    "ranktable check": answers.TableChecked,
    "replay": answers.Replayed,
    "status": "GET /api/v1/summary",
    "token": answers.Token,
}

_PROSE = ("title", "summary", "description")
_ENGINE: Any = SimpleNamespace(store_error="", standing_by=False, synced=True, platform_lost=False)


def _normalised(part: Any, root: Any) -> Any:
    """Drops prose and inlines references, whose names are those of private classes."""
    if isinstance(part, list):
        return [_normalised(each, root) for each in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        target = root
        for step in part["$ref"].split("/")[1:]:
            target = target[step]
        # Generated clients use the names of OpenAPI's objects, so those are public.
        if not ("openapi" in root and "properties" in target):
            part = target | {key: value for key, value in part.items() if key != "$ref"}
    return {
        key: sorted(value, key=str) if key == "enum" else _normalised(value, root)
        for key, value in part.items()
        if key not in ("$defs", "discriminator") and not (key in _PROSE and isinstance(value, str))
    }


def schema_of(kind: Any) -> Any:
    if hasattr(kind, "model_json_schema"):
        schema = kind.model_json_schema(mode="serialization")
    else:
        schema = json.loads(msgspec.json.encode(msgspec.json.schema(kind)))
    return _normalised(schema, schema)


def openapi_document() -> dict[str, Any]:
    backend = Backend(_ENGINE, Mock())
    return make_app(backend, Feed(backend), Metrics(backend), Mock()).openapi()


def _openapi() -> Any:
    document = openapi_document()
    schemas = document["components"]["schemas"]
    objects = {name: schema for name, schema in schemas.items() if "properties" in schema}
    return _normalised({"paths": document["paths"], "schemas": objects}, document)


def _settings() -> Any:
    schema = AllSettings.model_json_schema()
    return {name: _normalised(schema["properties"][name], schema) for name in NAMES}


def metric_families() -> list[Metric]:
    with tempfile.TemporaryDirectory() as folder, open_database(f"{folder}/db") as database:
        text = bytes(asyncio.run(Metrics(Backend(_ENGINE, database)).scrape()).body).decode()
    return [one for one in text_string_to_metric_families(text) if one.name.startswith("clusterd_")]


def _metrics() -> Any:
    metrics: dict[str, Any] = {}
    for family in metric_families():
        for sample in family.samples:
            metric = metrics.setdefault(sample.name, {"type": family.type})
            for label, value in sample.labels.items():
                labels = metric.setdefault("labels", {})
                labels[label] = sorted({*labels.get(label, ()), value})
    return metrics


def _names() -> Any:
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("clusterd/**/*.py"))
    variables = {*re.findall(r'"(CLUSTERD_[A-Z_]+)"', source), *credentials.VARIABLES}
    variables -= {"CLUSTERD_RANK_LINE", "CLUSTERD_RANK_WATCH"}  # from a launcher to its own ranks
    keys = set(re.findall(r'"(clusterd/[a-z-]+)"', source))
    return {"labels, annotations and taints": sorted(keys), "variables": sorted(variables)}


def _signature(member: Any) -> str:
    if not inspect.isfunction(member):
        return "attribute"
    prefix = "async " if inspect.iscoroutinefunction(member) else ""
    return prefix + re.sub(r"\b(\w+\.)+(?=[A-Z])", "", str(inspect.signature(member)))


def _class(cls: type) -> Any:
    if isinstance(cls, EnumType):
        return {name: member.value for name, member in cls.__members__.items()}
    members = dict.fromkeys(re.findall(r"\bself\.(\w+)", inspect.getsource(cls)))
    members |= dict.fromkeys(inspect.get_annotations(cls)) | vars(cls)
    special = ("__init__", "__enter__", "__iter__")
    public = {n: _signature(m) for n, m in members.items() if n[0] != "_" or n in special}
    if cls.__name__ == "Step":  # only `Training` constructs one
        del public["__init__"]
    return public | ({"base": cls.__base__.__name__} if issubclass(cls, Exception) else {})


def _python() -> Any:
    return {
        f"{module.__name__}.{name}": (_class if inspect.isclass(value) else _signature)(value)
        for module in map(import_module, ("clusterd.client", "clusterd.client.training"))
        for name, value in inspect.getmembers(module)
        if name in module.__all__
    }


SNAPSHOTS = {
    "openapi": _openapi,
    "events": lambda: {"webhook": schema_of(Message), "feed state": schema_of(Pulse)},
    "metrics": _metrics,
    "settings": _settings,
    "files": lambda: {
        "agent": schema_of(Config),
        "diagnosis rule": schema_of(RuleText),
        "diagnosis cause": schema_of(Cause),
    },
    "json-output": lambda: {
        command: output if isinstance(output, str) else schema_of(output)
        for command, output in JSON_OUTPUT.items()
    },
    "names": _names,
    "python": _python,
}


def rendered(name: str) -> str:
    style = False if name in ("names", "python") else None  # False puts each name on its own line
    return yaml.safe_dump(SNAPSHOTS[name](), default_flow_style=style, width=1000)


if __name__ == "__main__":
    for snapshot in SNAPSHOTS:
        (FOLDER / f"{snapshot}.yaml").write_text(rendered(snapshot), "utf-8")
