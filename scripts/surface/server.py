"""What the server offers over HTTP and gRPC."""

import asyncio
import pkgutil
import tempfile
from collections.abc import Iterable
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from prometheus_client.parser import text_string_to_metric_families

from clusterd import wire
from clusterd.store.database import open_database
from clusterd.web.app import make_app
from clusterd.web.backend import Backend
from clusterd.web.feed import Feed, Pulse
from clusterd.web.metrics import Metrics
from clusterd.web.models import Entry
from clusterd.web.webhook import Message
from scripts.surface.promises import Area, under
from scripts.surface.schemas import Schema, given, taken, traits

_LEADER: Any = SimpleNamespace(store_error="", standing_by=False, synced=True)


def routes(document: Schema) -> Area:
    area: Area = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            area[route] = {"operation": operation["operationId"]}
            for each in operation.get("parameters", ()):
                name = under(route, f"{each['in']} {each['name']}")
                area |= taken(name, each["schema"], document, each.get("required", False))
                if each["name"] == "cursor":  # only the server makes one
                    area[name].pop("pattern", None)
            if body := operation.get("requestBody"):
                schema = body["content"]["application/json"]["schema"]
                area |= taken(under(route, "body"), schema, document, body.get("required", False))
            for status, response in operation["responses"].items():
                for media, content in response.get("content", {}).items():
                    name = under(route, f"{status} {media}")
                    area |= given(name, content.get("schema", {}), document, by_name=True)
    return area


def http() -> Area:
    backend = Backend(_LEADER, Mock())
    area = routes(make_app(backend, Feed(backend), Metrics(backend), Mock()).openapi())
    pushed: dict[str, Any] = {"webhook": Message, "feed entry": Entry, "feed state": Pulse}
    for name, model in pushed.items():
        schema = model.model_json_schema(mode="serialization")
        area |= given(name, schema, schema, by_name=True)
    return area


def metrics() -> Area:
    with tempfile.TemporaryDirectory() as folder, open_database(f"{folder}/db") as database:
        text = bytes(asyncio.run(Metrics(Backend(_LEADER, database)).scrape()).body).decode()
    area: Area = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples if family.name.startswith("clusterd_") else ():
            area[sample.name] = {"is": family.type, "labels": sorted(sample.labels)}
            for label, value in sample.labels.items():
                seen = area.setdefault(under(sample.name, label), {"values": []})
                seen["values"] = sorted({*seen["values"], value})
    return area


def _types(scope: str, messages: Iterable[Any], enums: Iterable[Any]) -> Area:
    area: Area = {}
    for enum in enums:
        area |= {under(f"{scope}.{enum.name}", v.name): {"number": v.number} for v in enum.value}
    for message in messages:
        name = f"{scope}.{message.name}"
        area[name] = {}
        for field in message.field:
            scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
            area[under(name, field.name)] = traits(
                number=field.number,
                type=field.type_name.lstrip(".") or scalar,
                repeated=field.label == field.LABEL_REPEATED or None,
                oneof=message.oneof_decl[field.oneof_index].name
                if field.HasField("oneof_index")
                else None,
            )
        area |= _types(name, message.nested_type, message.enum_type)
    return area


def proto(file: FileDescriptorProto) -> Area:
    area = _types(file.package, file.message_type, file.enum_type)
    for service in file.service:
        for method in service.method:
            area[f"/{file.package}.{service.name}/{method.name}"] = {
                "request": "stream " * method.client_streaming + method.input_type.lstrip("."),
                "response": "stream " * method.server_streaming + method.output_type.lstrip("."),
            }
    return area


def protos() -> Area:
    """Our own. MindCluster's and the kubelet's are not ours to promise."""
    area: Area = {}
    for module in pkgutil.iter_modules(wire.__path__):
        if module.name.endswith("_pb2"):
            file = import_module(f"{wire.__name__}.{module.name}").DESCRIPTOR
            if file.package.startswith("clusterd."):
                area |= proto(FileDescriptorProto.FromString(file.serialized_pb))
    return area
