"""The API's own page, made from the OpenAPI document."""

from typing import Any

from clusterd.web.dashboard.render import fragment

Schema = dict[str, Any]


def kinds(schema: Schema) -> list[tuple[str, str | None]]:
    """Lists a value's possible types: a label for each, and the name of its model if it has one."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [(name, name)]
    if "anyOf" in schema:
        return list(dict.fromkeys(kind for each in schema["anyOf"] for kind in kinds(each)))
    if "items" in schema:
        return [(f"list of {text}", model) for text, model in kinds(schema["items"])]
    if "propertyNames" in schema:
        return [(f"counts by {text}", model) for text, model in kinds(schema["propertyNames"])]
    if "enum" in schema:
        return [(f'"{value}"', None) for value in schema["enum"]]
    return [(schema.get("format") or schema.get("type", "any"), None)]


def content(document: Schema) -> object:
    operations = [
        {"method": method.upper(), "path": path, "description": "", "parameters": [], **operation}
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    models = document["components"]["schemas"]
    return fragment("api", operations=operations, models=models, kinds=kinds)
