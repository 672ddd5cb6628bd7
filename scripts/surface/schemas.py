"""Turns a JSON Schema into entries."""

from collections.abc import Iterator
from typing import Any

from scripts.surface.promises import Area, Traits, under

Schema = dict[str, Any]
_LIMITS = {
    "minimum": "min",
    "maximum": "max",
    "exclusiveMinimum": "above",
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_items",
    "maxItems": "max_items",
    "pattern": "pattern",
}


def traits(**given: Any) -> Traits:
    """Without those that are absent. A whole float is written as an integer."""
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in given.items()
        if value is not None
    }


def _target(reference: str, root: Schema) -> Schema:
    for step in reference.split("/")[1:]:
        root = root[step]
    return root


def _forms(schema: Schema, root: Schema) -> Iterator[Schema]:
    """Each alternative, with references followed."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        yield from ({"name": name} | form for form in _forms(_target(schema["$ref"], root), root))
    elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
        for alternative in alternatives:
            yield from _forms(alternative, root)
    elif "const" in schema:
        yield schema | {"enum": [schema["const"]]}
    else:
        yield schema


def _types(form: Schema) -> list[str]:
    if "enum" in form:
        return ["choice"]
    kinds = form.get("type", "any")
    is_time = form.get("format") in ("date", "date-time")
    return [form["format"]] if is_time else [kinds] if isinstance(kinds, str) else kinds


def _parts(form: Schema) -> Iterator[tuple[str, Schema]]:
    yield from form.get("properties", {}).items()
    for name, key in (("[]", "items"), ("*", "additionalProperties"), ("KEY", "propertyNames")):
        if isinstance(form.get(key), dict) and form[key]:
            yield name, form[key]


def _choices(forms: list[Schema]) -> list[Any] | None:
    return sorted((each for form in forms for each in form.get("enum", ())), key=str) or None


def taken(path: str, schema: Schema, root: Schema, required: bool = False) -> Area:
    """What a user may send or write."""
    forms = list(_forms(schema, root))
    accepts = sorted({kind for form in forms for kind in _types(form)})
    limits = {name: f[key] for f in forms for key, name in _LIMITS.items() if key in f}
    area = {
        path: traits(
            accepts=None if "any" in accepts else accepts,
            required=required or None,
            default=schema.get("default"),
            choices=_choices(forms),
            **limits,
        )
    }
    for form in forms:
        for name, part in _parts(form):
            area |= taken(under(path, name), part, root, name in form.get("required", ()))
    return area


def given(path: str, schema: Schema, root: Schema, by_name: bool = False) -> Area:
    """What a user receives. With `by_name`, each named object is an entry of its own."""
    area: Area = {}
    forms, gives = list(_forms(schema, root)), set()
    for form in forms:
        name = form.get("name") if by_name and "properties" in form else None
        gives |= {name} if name else set(_types(form))
        if name:
            area[name] = {}
        for key, part in _parts(form):
            area |= given(under(name or path, key), part, root, by_name)
    kinds = None if "any" in gives else sorted(gives)
    return area | {path: traits(gives=kinds, values=_choices(forms))}
