"""Prints a command's output, escaped so that it cannot control the terminal or forge a line."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import typer

_UNSAFE = (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}
_UNLIMITED = 100_000

Columns = Mapping[str, Callable[[Any], object]]


def plain(text: object) -> str:
    return str(text).translate(_ESCAPES)


def say(text: object, err: bool = False) -> None:
    typer.echo(plain(text), err=err)


def _whole(value: object) -> object:
    """Turns structs into dicts, keeping the defaults that msgspec would omit."""
    if fields := getattr(value, "__struct_fields__", None):
        return {name: _whole(getattr(value, name)) for name in fields}
    return list(map(_whole, value)) if isinstance(value, list | tuple) else value


def print_json(value: object) -> None:
    import msgspec

    # Not msgspec's own encoder: this one escapes all that is not ASCII.
    typer.echo(json.dumps(msgspec.to_builtins(_whole(value)), indent=2))


def utc(at: datetime | str) -> str:
    """Formats a time in the form that `--since` accepts."""
    moment = datetime.fromisoformat(at) if isinstance(at, str) else at
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def show(answer: object, as_json: bool, *lines: str) -> None:
    """Prints the answer as JSON, or else the lines."""
    if as_json:
        print_json(answer)
    for line in () if as_json else lines:
        say(line)


def print_list(page: Any, columns: Columns, what: str, as_json: bool) -> None:
    if as_json:
        print_json(page)
    elif not page["items"]:
        say(f"No {what}.", err=True)
    else:
        print_table(page["items"], columns)
        if page["next"]:
            say(f"There are more {what}; raise --limit.", err=True)


def print_table(items: Iterable[Any], columns: Columns) -> None:
    """On a terminal long cells wrap; in a pipe, a row is always one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name, overflow="fold")
    for item in items:
        cells = (cell(item) for cell in columns.values())
        table.add_row(*(Text("-" if cell in (None, "") else plain(cell)) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED)
    with console.capture() as captured:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))
