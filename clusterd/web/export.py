"""Lists as CSV, a slice at a time."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from typing import Any, get_args

from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from sqlalchemy import Connection

from clusterd.bounds import clean_text
from clusterd.core.model.faults import Level
from clusterd.web.backend import Backend
from clusterd.web.errors import ApiError, Code
from clusterd.web.filters import MAX_PAGE, Filter

MAX_ROWS = 100_000
MAX_CELL = 32_000  # a spreadsheet takes little more


def _columns(model: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    for name, field in model.model_fields.items():
        # A level's values name one vendor's chips, and `need` has the words.
        if field.annotation is Level:
            continue
        kinds = (field.annotation, *get_args(field.annotation))
        inner = next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)
        yield from ((name, *path) for path in _columns(inner)) if inner else [(name,)]


def _cell(value: Any, path: tuple[str, ...]) -> object:
    for name in path:
        value = value and value[name]
    if isinstance(value, list):
        value = " ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):  # an earlier release stored texts as they came
        value = clean_text(value, MAX_CELL)
    # A spreadsheet would take these for the start of a formula.
    if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")):
        return f"'{value}"
    return value


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def _slice(connection: Connection, asked: Filter, cursor: str | None) -> tuple[str, str | None]:
    page, columns = asked.page(connection, MAX_PAGE, cursor), list(_columns(asked.item))
    items = (item.model_dump(mode="json") for item in page.items)
    return _lines([_cell(item, path) for path in columns] for item in items), page.next


def _is_too_long(connection: Connection, asked: Filter) -> bool:
    return asked.listing(connection).count(connection, MAX_ROWS + 1) > MAX_ROWS


async def _stream(backend: Backend, asked: Filter) -> AsyncIterator[str]:
    yield _lines([[".".join(path) for path in _columns(asked.item)]])
    cursor = None
    while True:
        text, cursor = await backend.view(partial(_slice, asked=asked, cursor=cursor))
        yield text
        if cursor is None:
            return


async def as_csv(backend: Backend, asked: Filter, name: str) -> StreamingResponse:
    if await backend.view(partial(_is_too_long, asked=asked)):
        message = f"an export has at most {MAX_ROWS:,} rows; narrow it, as with since and until"
        raise ApiError(Code.TOO_LARGE, message)
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(_stream(backend, asked), media_type="text/csv", headers=headers)
