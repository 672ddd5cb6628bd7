import json
from typing import Annotated, Literal

import msgspec
import pytest
import typer
from fastapi import FastAPI, Query
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from pydantic import Field, create_model

from clusterd.cli import options
from scripts.surface import areas, commands, promises, python, schemas, server


@pytest.fixture(scope="module")
def verdict():
    return promises.judge(areas.RECORDS, areas.surface())


def test_nothing_public_is_broken(verdict):
    assert not verdict.breaks, "\n".join([areas.ON_A_BREAK, *verdict.breaks])


def test_all_that_is_public_is_recorded(verdict):
    unrecorded = [] if verdict.breaks else verdict.additions
    assert not unrecorded, "\n".join(["Not recorded yet: run `make surface`", *unrecorded])


# Each of these small surfaces is read twice: as it is, and with one piece of its text replaced.

COMMAND = """
app = typer.Typer()
@app.command()
def stop(): ...
@app.command()
def show(
    node: str,
    limit: Annotated[int, typer.Option("--limit", "-l", max=50, envvar="LIMIT")] = 10,
    kind: Annotated[str, typer.Option(metavar="a|b")] = "a",
    wait: Annotated[float, options.duration(help="", min=1, max=60)] = 5,
): ...
area = commands.command_line(app)
"""
ROUTE = """
Item = create_model("Item", name=(str, ...), size=(int, ...), state=(Literal["up", "off"], ...))
Order = create_model("Order", node=(str, ...), force=(bool, False))
app = FastAPI()
@app.post("/items")
def items(
    order: Order, health: Literal["good", "bad"] = "good", limit: int = Query(5, le=9),
) -> list[Item]: ...
area = server.routes(app.openapi())
"""
SETTING = """
model = create_model("S", wait=(float, Field(3, ge=1)), path=(str | None, None))
schema = model.model_json_schema()
area = schemas.taken("settings", schema, schema)
"""
OUTPUT = """
Line = msgspec.defstruct("Line", [("rule", int), ("text", str)])
schema = msgspec.json.schema(msgspec.defstruct("Report", [("findings", list[Line])]))
area = schemas.given("lint", schema, schema)
"""
PROTO = """
area = server.proto(text_format.Parse('''
package: "p"
message_type {
  name: "Beat"
  field { name: "node" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  enum_type { name: "Kind" value { name: "RUN" number: 0 } }
}
service { name: "S" method { name: "Go" input_type: "A" output_type: "B" server_streaming: true } }
''', FileDescriptorProto()))
"""
PYTHON = """
(folder / "lib.py").write_text('''
__all__ = ["Client"]
class Client:
    def __init__(self, host: str, port: int = 1, *, job: str | None = None) -> None:
        self.address = self._secret = host
    def receive(self) -> str: ...
    def _hidden(self): ...
''')
area = python.exported(folder, ("lib",))
"""

BREAKS = [
    (COMMAND, "def stop", "def halt", "clusterd stop: it is gone"),
    (COMMAND, '"--limit"', '"--most"', "--limit: it is gone"),
    (COMMAND, '"-l", ', "", "aliases"),
    (COMMAND, '"LIMIT"', '"MOST"', "variables"),
    (COMMAND, "= 10", "= 20", "default was 10, is 20"),
    (COMMAND, "max=50", "max=40", "max was 50, is 40"),
    (COMMAND, "max=50", "min=0, max=50", "min was null, is 0"),
    (COMMAND, "max=60", "max=30", "--wait: max"),
    (COMMAND, "a|b", "a|c", "choices"),
    (COMMAND, "node: str", "node: int", "argument 1: accepts"),
    (COMMAND, "node: str", "node: str, job: str", "argument 2: it is new, and required"),
    (COMMAND, ' = "a"', " = ...", "--kind: required"),
    (ROUTE, '"/items"', '"/things"', "POST /items: it is gone"),
    (ROUTE, "app.post", "app.put", "POST /items: it is gone"),
    (ROUTE, "order: Order,", "order: Order, job: str,", "query job: it is new, and required"),
    (ROUTE, "node=(str, ...)", "node=(str, ...), who=(str, ...)", "who: it is new, and required"),
    (ROUTE, '"good", "bad"', '"good"', "health: choices"),
    (ROUTE, "Query(5", "Query(6", "limit: default"),
    (ROUTE, "(bool, False)", "(bool, True)", "force: default"),
    (ROUTE, "size=(int, ...), ", "", "Item > size: it is gone"),
    (ROUTE, "size=(int", "size=(str", "size: gives"),
    (ROUTE, "size=(int", "size=(int | None", "size: gives"),
    (ROUTE, '"off"', '"down"', "state: values"),
    (SETTING, "wait=", "delay=", "wait: it is gone"),
    (SETTING, "Field(3", "Field(4", "default was 3, is 4"),
    (SETTING, "None, None", "None, '/tmp'", "default was null"),
    (SETTING, "ge=1", "ge=2", "min was 1, is 2"),
    (SETTING, "(float", "(int", "accepts"),
    (SETTING, "str | None", "Literal['x'] | None", "choices"),
    (OUTPUT, '"text"', '"message"', "findings > [] > text: it is gone"),
    (OUTPUT, '"rule", int', '"rule", str', "rule: gives"),
    (PROTO, "number: 1", "number: 2", "node: number was 1, is 2"),
    (PROTO, '"node"', '"host"', "node: it is gone"),
    (PROTO, "TYPE_STRING", "TYPE_BYTES", "node: type"),
    (PROTO, "LABEL_OPTIONAL", "LABEL_REPEATED", "node: repeated"),
    (PROTO, "number: 0", "number: 1", "RUN: number"),
    (PROTO, "true", "false", "/p.S/Go: response"),
    (PYTHON, '["Client"]', "[]", "lib.Client: it is gone"),
    (PYTHON, "def receive", "def take", "receive: it is gone"),
    (PYTHON, "def receive", "async def receive", "receive: kind"),
    (PYTHON, "-> str", "-> str | None", "receive: gives"),
    (PYTHON, "receive(self", "receive(self, timeout: float", "timeout: it is new, and required"),
    (PYTHON, "self.address", "self._address", "address: it is gone"),
    (PYTHON, "port: int = 1", "port: int", "port: required"),
    (PYTHON, "port: int = 1", "tls: int = 0, port: int = 1", "port: position was 1, is 2"),
    (PYTHON, "port: int = 1, *", "*, port: int = 1", "port: position"),
    (PYTHON, "host: str,", "host: str, /,", "host: it is gone"),
    (PYTHON, "str | None = None", "None = None", "job: accepts"),
]
ADDITIONS = [
    (COMMAND, "def stop(): ...", "def stop(): ...\n@app.command()\ndef go(node: str): ..."),
    (COMMAND, "def stop(", "def stop(force: bool = False"),
    (COMMAND, '"-l"', '"-l", "--most"'),
    (COMMAND, "max=50", "max=99"),
    (COMMAND, "a|b", "a|b|c"),
    (ROUTE, "order: Order,", "order: Order, job: str = '',"),
    (ROUTE, "node=(str, ...)", "node=(str, 'all')"),
    (ROUTE, '"bad"', '"bad", "fair"'),
    (ROUTE, "name=(str, ...)", "name=(str, ...), age=(int, ...)"),
    (ROUTE, '"off"', '"off", "lost"'),
    (ROUTE, "limit: int", "limit: float"),
    (SETTING, "wait=", "new=(int, 1), wait="),
    (SETTING, ", ge=1", ""),
    (OUTPUT, '("text", str)', '("text", str), ("fix", str)'),
    (PROTO, "enum_type", 'field { name: "at" number: 2 type: TYPE_DOUBLE } enum_type'),
    (PYTHON, "receive(self", "receive(self, timeout: float = 1"),
    (PYTHON, "host: str,", "host: str | bytes,"),
    (PYTHON, "*, job", "job"),
    (PYTHON, "_hidden", "close"),
]


def read(source, folder):
    names = {"typer": typer, "options": options, "Annotated": Annotated, "Literal": Literal}
    names |= {"FastAPI": FastAPI, "Query": Query, "create_model": create_model, "Field": Field}
    names |= {"msgspec": msgspec, "FileDescriptorProto": FileDescriptorProto}
    names |= {"commands": commands, "server": server, "schemas": schemas, "python": python}
    names |= {"text_format": text_format, "folder": folder, "__name__": __name__}
    exec(source, names)
    return {"area": names["area"]}


def changed(folder, source, old, new):
    """Records `source`, and returns the surface of its changed form."""
    assert old in source
    (folder / "area.json").write_text("{}")
    assert not promises.record(folder, read(source, folder)).breaks
    assert promises.judge(folder, read(source, folder)) == promises.Verdict([], [])
    return read(source.replace(old, new), folder)


@pytest.mark.parametrize(("source", "old", "new", "told"), BREAKS, ids=[b[3] for b in BREAKS])
def test_a_break_is_named_and_cannot_be_recorded(tmp_path, source, old, new, told):
    surface = changed(tmp_path, source, old, new)
    before = (tmp_path / "area.json").read_text()
    assert told in "\n".join(promises.record(tmp_path, surface).breaks)
    assert (tmp_path / "area.json").read_text() == before


@pytest.mark.parametrize(("source", "old", "new"), ADDITIONS, ids=[a[1] for a in ADDITIONS])
def test_an_addition_only_asks_to_be_recorded(tmp_path, source, old, new):
    surface = changed(tmp_path, source, old, new)
    verdict = promises.record(tmp_path, surface)
    assert (verdict.breaks, bool(verdict.additions)) == ([], True)
    assert promises.judge(tmp_path, surface) == promises.Verdict([], [])
    assert promises.judge(tmp_path, read(source, tmp_path)).breaks, "it is a promise from now on"


def test_private_names_are_no_part_of_the_surface(tmp_path):
    surface = changed(tmp_path, PYTHON, "self._secret = host", "self._other = host")
    assert promises.judge(tmp_path, surface) == promises.Verdict([], [])
    assert "_hidden" not in json.dumps(surface)


def test_a_record_cannot_be_deleted_and_made_anew(tmp_path):
    assert "area.json is missing" in promises.record(tmp_path, {"area": {"a": {}}}).breaks[0]
    assert not list(tmp_path.iterdir())


def test_a_whole_area_cannot_be_dropped(tmp_path):
    (tmp_path / "area.json").write_text('{"a": {}}')
    assert promises.record(tmp_path, {}).breaks == ["area: a: it is gone"]
