"""The JSON schema of every stored type, and what a later one has lost of it."""

import json
from functools import reduce
from operator import or_

import msgspec

from clusterd import drivers
from clusterd.core.model.effects import Write
from clusterd.core.model.events import OperatorRequest, Reply
from clusterd.core.model.incidents import Entry, FaultSpan, Incident
from clusterd.core.model.nodes import NodeRecord, NodeView
from clusterd.core.model.pods import Pod
from clusterd.core.model.records import ClusterRecord
from clusterd.core.model.views import JobView
from clusterd.noded.state import SavedState
from clusterd.store.history import Record
from tests.support.formats.moves import moved


def leaves(base):
    kinds = [kind for kind in base.__subclasses__() if kind.__module__.startswith("clusterd.")]
    return [leaf for kind in kinds for leaf in leaves(kind)] if kinds else [base]


STORED = {
    "cluster.record": ClusterRecord,
    "jobs.view": JobView,
    "jobs.record": drivers.record_type(),
    "node_memories.memory": NodeRecord,
    "incidents.incident": Incident,
    "journal": Entry,
    "owed_writes.write": reduce(or_, leaves(Write)),
    "nodes.view": NodeView,
    "pods.pod": Pod,
    "faults.span": FaultSpan,
    "passed_requests.request": reduce(or_, leaves(OperatorRequest)),
    "passed_requests.reply": Reply,
    "archive": Record,
    "agent": SavedState,
}


def present():
    places, types = msgspec.json.schema_components(STORED.values(), ref_template="{name}")
    for one in types.values():
        one.pop("title", None)
        one.pop("description", None)
    whole = {"stored": dict(zip(STORED, places, strict=True))} | dict(sorted(types.items()))
    return json.loads(json.dumps(whole))


def as_text(value, depth=0):
    """A line for each field, so that a change reads as a diff."""
    if depth > 2 or not isinstance(value, dict) or not value or "$ref" in value:
        return json.dumps(value)
    indent = "\n" + " " * depth
    lines = [f"{indent} {json.dumps(key)}: {as_text(v, depth + 1)}" for key, v in value.items()]
    return "{" + ",".join(lines) + indent + "}"


def _facts(types, node, path):
    if "default" in node:
        yield f"{path} defaults to {json.dumps(node['default'])}"
    node = types.get(node.get("$ref"), node)
    for choice in node.get("anyOf", ()):
        yield from _facts(types, choice, path)
    for value in node.get("enum", ()):
        yield f"{path} may be {json.dumps(value)}"
    fields = node.get("properties", {})
    if tag := fields.get("type", {}).get("enum"):
        path += f"<{tag[0]}>"
    if "type" in node:
        yield f"{path} may be of type {node['type']}"
    for name, field in fields.items():
        yield from _facts(types, field, f"{path}.{name}")
    for place, item in enumerate(node.get("prefixItems", ())):
        yield from _facts(types, item, f"{path}[{place}]")
    if isinstance(item := node.get("items") or node.get("additionalProperties"), dict):
        yield from _facts(types, item, f"{path}[]")


def lost(old, new):
    """What was true of stored data, and is no longer. A class's name is no part of that."""
    before, after = (
        {fact for path, node in types["stored"].items() for fact in _facts(types, node, path)}
        for types in (old, new)
    )
    return sorted({now for fact in before - after if (now := moved(fact))} - after)
