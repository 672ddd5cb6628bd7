"""Reads and writes JSON as Go's `encoding/json` does. Check codes depend on the exact bytes."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

MOST_BYTES = 1_000_000  # a ConfigMap holds 1 MiB
_ENCODER = msgspec.json.Encoder(order="deterministic")
_LONG_NUMBER = re.compile(r"[0-9]{19}")
_ESCAPES = [(char, f"\\u{ord(char):04x}") for char in "<>&\u2028\u2029"]


class FormatError(ValueError):
    """The text is not what it should be. The message names the cause."""


class Record(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A Go struct. Give each field its zero value as the default, and None for a nil list or map.

    `decode` does accept unknown fields: forbidding them is how it notices another letter case.
    """


def encode(value: object) -> str:
    """Records keep the order of their fields, and the keys of a dict are sorted."""
    text = _ENCODER.encode(value).decode()
    for char, escape in _ESCAPES:
        text = text.replace(char, escape)
    return text


def truncated(items: list[T], render: Callable[[list[T]], str]) -> tuple[str, int]:
    """Returns the text of as many of the first items as fit in a ConfigMap, and how many."""
    while (size := len((text := render(items)).encode())) > MOST_BYTES:
        items = items[: len(items) * MOST_BYTES // size]
    return text, len(items)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def check_code(record: object) -> str:
    return digest(encode(record))


def decode(text: str | bytes, kind: type[T], strict: bool = True) -> T:
    """Names match in any letter case, unknown fields are dropped, and null is the zero value.

    For text that people write, `strict=False` also takes "3" for 3.
    """
    try:
        try:
            found = msgspec.json.decode(text, type=kind, strict=strict)
        except msgspec.ValidationError:
            return convert(msgspec.json.decode(text), kind, strict)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FormatError(str(error)) from None
    if not strict or isinstance(text, bytes) or _LONG_NUMBER.search(text):
        _check_integers(found)
    return found


def _check_integers(value: object) -> None:
    """Refuses integers over 64 bits, as Go does. They would overflow when used as a time."""
    match value:
        case int() if not -(2**63) <= value < 2**64:
            raise FormatError("a number is too large")
        case msgspec.Struct():
            _check_integers(list(msgspec.structs.astuple(value)))
        case dict():
            _check_integers(list(value.values()))
        case list():
            for item in value:
                _check_integers(item)


def convert(value: object, kind: type[T], strict: bool = True) -> T:
    """Does what `decode` does, for a value that has been parsed already."""
    try:
        found = msgspec.convert(_tidy(value, _shape(kind)), kind, strict=strict)  # type: ignore[arg-type]
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FormatError(str(error)) from None
    _check_integers(found)
    return found


_shape = cache(inspect.type_info)
_ZEROS: dict[type, Any] = {
    inspect.StrType: "",
    inspect.IntType: 0,
    inspect.BoolType: False,
    inspect.ListType: [],
    inspect.DictType: {},
    inspect.StructType: {},
}


def _tidy(value: object, shape: inspect.Type) -> object:
    if value is None:
        return _ZEROS.get(type(shape))
    match value, shape:
        case _, inspect.UnionType():
            return _tidy(value, next(t for t in shape.types if not isinstance(t, inspect.NoneType)))
        case list(), inspect.ListType():
            return [_tidy(item, shape.item_type) for item in value]
        case dict(), inspect.DictType():
            return {key: _tidy(item, shape.value_type) for key, item in value.items()}
        case dict(), inspect.StructType():
            fields = {field.encode_name.lower(): field for field in shape.fields}
            return {
                field.encode_name: _tidy(item, field.type)
                for key, item in value.items()
                if item is not None and (field := fields.get(str(key).lower()))
            }
    return value
