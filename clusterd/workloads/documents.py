"""Reads YAML or JSON manifests into `Field`s, which remember their line."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

MAX_BYTES = 4 * 1024 * 1024
MAX_VALUES = 200_000  # with aliases written out
MAX_DEPTH = 64

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_PLACEHOLDER = re.compile(r"\{\{|\{%|\$\{?[A-Za-z_]|<%")
_TEMPLATE_ACTION = re.compile(rb"[^#]*?(\{\{|\{%|<%)")
# A terminal's colours, and the byte order marks that stay in files joined with `cat`.
_NOISE = re.compile(rb"\x1b\[[0-9;]*[mK]|\xef\xbb\xbf")
_ESCAPED = re.compile(rb"\\\\|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})")
_UNRENDERED = "this is an unrendered template; fill it in first (helm template, envsubst, ...)"


class ManifestError(Exception):
    """The manifest cannot be used. `line` counts from 1, and is 0 for the file as a whole."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.cause = cause
        self.line = line


class MalformedError(ManifestError):
    """A field is of a type that Kubernetes refuses there."""


@dataclass(frozen=True)
class Field:
    """A place in a document. One that is absent has the line of its nearest parent.

    Scalars keep their spelling, so a bare `on` is the text "on". Reading a field as what it is
    not raises `ManifestError`.
    """

    node: yaml.Node | None
    line: int  # of its key
    path: str = ""

    def __getitem__(self, key: str) -> "Field":
        return self.entries.get(key) or Field(None, self.line, self._path_to(key))

    def at(self, key: str) -> "Field":
        return self[key] if key else self

    @property
    def spelling(self) -> str:
        """The text of a single value, with `On` as `on`. It is empty for anything else."""
        if not (self.present and isinstance(self.node, yaml.ScalarNode)):
            return ""
        text: str = self.node.value.strip()
        return text.lower() if self.node.tag == f"{_TAG}bool" else text

    @property
    def present(self) -> bool:
        """A null counts as absent, as it does for Kubernetes."""
        return self.node is not None and self.node.tag != f"{_TAG}null"

    @property
    def is_string(self) -> bool:
        """Whether YAML 1.1 reads it as a string, which it does not for a bare `on` or `3`."""
        return self.node is not None and self.node.tag in (f"{_TAG}str", f"{_TAG}timestamp")

    @cached_property
    def entries(self) -> dict[str, "Field"]:
        if not self.present:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error("must be a mapping", MalformedError)
        merged: dict[str, Field] = {}
        own: dict[str, Field] = {}
        for key, value in self.node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ManifestError(_UNRENDERED, line)  # `{{ x }}` parses as a mapping used as key
            if key.tag == f"{_TAG}merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = Field(source, line, self.path).entries | merged
            else:
                own[key.value] = Field(value, line, self._path_to(key.value))
        return merged | own

    @property
    def items(self) -> list["Field"]:
        if not self.present:
            return []
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.error("must be a list", MalformedError)
        return [
            Field(item, item.start_mark.line + 1, f"{self.path}[{index}]")
            for index, item in enumerate(self.node.value)
        ]

    def text(self, default: str = "") -> str:
        if not self.present:
            return default
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("must be a single value", MalformedError)
        return str(self.node.value)

    def rendered(self, default: str = "") -> str:
        """Returns the trimmed text. Raises `ManifestError` if it holds a template's placeholder."""
        if _PLACEHOLDER.search(self.text()):
            raise ManifestError(_UNRENDERED, self.line)
        return self.spelling if self.present else default

    def integer(self) -> int | None:
        if not self.present:
            return None
        text = self.rendered()
        if not (number := re.fullmatch(r"([+-]?[0-9]{1,18})(\.0*)?", text)):
            raise self.error(f"must be a whole number, not {text[:40]!r}")
        return int(number[1])

    def flag(self) -> bool:
        text = self.rendered("false").lower()
        if text not in yaml.SafeLoader.bool_values:
            raise self.error(f"must be true or false, not {text[:40]!r}", MalformedError)
        return bool(yaml.SafeLoader.bool_values[text])

    def error(self, complaint: str, kind: type[ManifestError] = ManifestError) -> ManifestError:
        match self.node:
            case yaml.ScalarNode(value=text) if _PLACEHOLDER.match(text):
                return ManifestError(_UNRENDERED, self.line)
            case yaml.MappingNode(value=[(yaml.MappingNode(), _)]):
                return ManifestError(_UNRENDERED, self.line)
        return kind(f"{self.path or 'a document'} {complaint}", self.line)

    def reject_template(self) -> None:
        """Raises `ManifestError` if this is a placeholder."""
        if (error := self.error("")).cause == _UNRENDERED:
            raise error

    def merged(self, changes: Mapping[str, object]) -> "Field":
        """Returns a copy with more entries. A dict merges with what is there; the rest replaces."""
        entries: dict[str, object] = {**self.entries}
        for key, value in changes.items():
            entries[key] = self[key].merged(value) if isinstance(value, dict) else value
        return Field(_node(entries, self.line), self.line, self.path)

    def _path_to(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def _node(value: object, line: int) -> yaml.Node:
    """Builds a node of plain values, which get `line`, and of `Field`s, which keep theirs."""
    mark = yaml.Mark("", 0, line - 1, 0, None, 0)
    match value:
        case Field():
            return value.node or yaml.ScalarNode(f"{_TAG}null", "", mark)
        case dict():
            pairs = [
                (_node(key, one.line if isinstance(one, Field) else line), _node(one, line))
                for key, one in value.items()
            ]
            return yaml.MappingNode(f"{_TAG}map", pairs, mark)
        case list():
            return yaml.SequenceNode(f"{_TAG}seq", [_node(one, line) for one in value], mark)
    return yaml.ScalarNode(f"{_TAG}str", str(value), mark)


def either(choices: Collection[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def read_documents(path: Path) -> list[Field]:
    try:
        with path.open("rb") as file:
            return parse_documents(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise ManifestError(f"cannot be read: {error.strerror}") from None


def parse_documents(data: bytes) -> list[Field]:
    """Returns the Kubernetes objects in a file. It unpacks lists and skips empty documents."""
    if len(data) > MAX_BYTES:
        raise ManifestError(f"is larger than {MAX_BYTES // 2**20} MiB, the limit for a manifest")
    data = _NOISE.sub(b"", data)
    if data.lstrip().startswith((b"{", b"[")):
        data = _json_as_yaml(data)
    try:
        _check_limits(data)
        roots = list(yaml.compose_all(data, _Loader))  # it reads UTF-8 and UTF-16
    except yaml.MarkedYAMLError as error:
        raise _explain(error, data.splitlines() or [b""]) from None
    except yaml.reader.ReaderError as error:
        cause = "not YAML: it holds a control character, or bytes that are not UTF-8"
        raise ManifestError(cause, len(data[: error.position + 1].splitlines())) from None
    return [one for root in roots for one in _objects(Field(root, root.start_mark.line + 1))]


def _json_as_yaml(data: bytes) -> bytes:
    """Decodes surrogate pairs and separates objects, as YAML needs. No line moves."""
    data = _ESCAPED.sub(
        lambda m: m[0] if len(m[0]) == 2 else json.loads(b'"%s"' % m[0]).encode(), data
    )
    return re.sub(rb"(\}\s*\n)(?=\{)", rb"\1--- ", data)


def _objects(document: Field) -> Iterator[Field]:
    if isinstance(document.node, yaml.SequenceNode):
        members = document.items
    elif document["kind"].rendered().endswith("List"):
        members = document["items"].items
    else:
        if document.entries:
            yield document
        return
    for member in members:
        yield from _objects(Field(member.node, member.line))


def _check_limits(data: bytes) -> None:
    """Checks size and depth on the event stream, before anything is built."""
    total = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # the size and depth of what each names
    parents: list[tuple[str | None, int]] = []  # the anchor, and the total before it
    deepest = [0]
    for event in yaml.parse(data, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            parents.append((event.anchor, total))
            deepest.append(0)
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = parents.pop()
            depth = deepest.pop() + 1
            anchors[anchor] = (total - before, depth)
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 100
            anchors[event.anchor] = (size, 0)
            total += size
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ManifestError(f"*{event.anchor} names no earlier, finished anchor", line)
            size, depth = anchors[event.anchor]
            total += size
            deepest[-1] = max(deepest[-1], depth)
        if total > MAX_VALUES:
            raise ManifestError(f"more than {MAX_VALUES:,} values, with aliases written out", line)
        if len(parents) + deepest[-1] > MAX_DEPTH:
            raise ManifestError(f"nested more than {MAX_DEPTH} levels deep", line)


def _explain(error: yaml.MarkedYAMLError, lines: list[bytes]) -> ManifestError:
    marks = [mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark] or [1]
    for line in marks:
        # The parser may stumble only on the line after a template's action.
        for near in (line, line - 1):
            if 0 < near <= len(lines) and _TEMPLATE_ACTION.match(lines[near - 1]):
                return ManifestError(_UNRENDERED, near)
    line = min(marks[-1], len(lines))
    if re.match(rb" *\t", lines[line - 1]):
        return ManifestError("not valid YAML: it is indented with a tab; use spaces", line)
    if lines[line - 1].startswith(b"```"):
        return ManifestError("not valid YAML: remove the Markdown fence", line)
    for near in (line - 1, line):
        if near and "\N{NO-BREAK SPACE}".encode() in lines[near - 1]:
            return ManifestError("not valid YAML: it holds a no-break space; use a plain one", near)
    context = f" ({error.context} from line {marks[0]})" if marks[0] != line else ""
    return ManifestError(f"not valid YAML: {error.problem}{context}", line)
