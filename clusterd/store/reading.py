"""Consistent, time-limited and paged reads."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Row,
    func,
    literal,
    select,
    tuple_,
)

from clusterd.engine.port import StoreError
from clusterd.store.database import translated_errors
from clusterd.store.tables import storable

T = TypeVar("T")

TIME_LIMIT = 5
# Every cursor of these forms is valid, whoever made it.
CURSOR_OF_NUMBER = r"^[0-9]{1,18}$"
CURSOR_OF_RANK = r"^[0-9]{1,18}~"
CURSOR_OF_TIME = r"^[0-9]{1,12}\.[0-9]{9}~"
_STEPS_BETWEEN_CHECKS = 200_000
# It begins the cursors of a sorted list, which hold JSON.
SORTED = "~"
_WHOLE = Annotated[int, msgspec.Meta(ge=0, le=10**18)]


class CursorError(ValueError):
    """The cursor is of another list, or of another order."""


class DamagedRowError(StoreError):
    def __init__(self, table: str, key: object, cause: Exception) -> None:
        super().__init__(f"the row {key!r} of the table {table} is damaged: {cause}")


@contextmanager
def reading(database: Engine, seconds: float = TIME_LIMIT) -> Iterator[Connection]:
    """Opens a read transaction. Raises StoreError, also if a query takes longer than `seconds`."""
    with translated_errors(database.url), database.connect() as connection:
        driver = connection.connection.driver_connection
        if not isinstance(driver, sqlite3.Connection):
            connection.execution_options(isolation_level="REPEATABLE READ")
            # A plan that is kept, or compiled, costs more here than it saves.
            connection.exec_driver_sql(
                f"SET LOCAL statement_timeout = {int(seconds * 1000)}; SET LOCAL jit = off;"
                "SET LOCAL plan_cache_mode = force_custom_plan"
            )
            yield connection
            return
        deadline = time.monotonic() + seconds
        driver.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
        try:
            yield connection
        finally:
            if not connection.invalidated:
                driver.set_progress_handler(None, 0)


def has_rows(connection: Connection, table: Any, *where: ColumnElement[bool]) -> bool:
    return bool(connection.scalar(select(literal(1)).select_from(table).where(*where).limit(1)))


def plain_rows(connection: Connection, query: Executable) -> Sequence[Any]:
    """Returns the driver's own tuples, which halves the time for many rows of texts and numbers."""
    with connection.execute(query) as result:
        return result.cursor.fetchall()


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None


@dataclass(frozen=True)
class Listing(Generic[T]):
    """A query with keyset pagination, so that a page costs the same however deep it is."""

    columns: Sequence[Column[Any]]
    key: Sequence[Any]  # it ends in the table's own key
    decode: Callable[[Row[Any]], T]
    where: Sequence[ColumnElement[bool]] = ()
    descending: bool = False
    is_sorted: bool = False

    def sorted(self, by: Sequence[ColumnElement[Any]], descending: bool) -> "Listing[T]":
        """The usual order breaks ties."""
        return replace(self, key=[*by, *self.key], descending=descending, is_sorted=True)

    def _values(self, cursor: str) -> Sequence[object]:
        kinds = tuple(column.type.python_type for column in self.key)
        if cursor.startswith(SORTED) != self.is_sorted:
            raise CursorError
        if not self.is_sorted:
            parts = cursor.split("~", len(kinds) - 1)
            return [kind(part) for kind, part in zip(kinds, parts, strict=False)]
        bounded = tuple(_WHOLE if kind is int else kind for kind in kinds)
        try:
            values: tuple[object, ...] = msgspec.json.decode(
                cursor.removeprefix(SORTED), type=GenericAlias(tuple, bounded)
            )
        except (msgspec.DecodeError, UnicodeError):
            raise CursorError from None
        return values

    def _cursor(self, values: Sequence[object]) -> str:
        if self.is_sorted:
            return SORTED + msgspec.json.encode(tuple(values)).decode()
        return "~".join(f"{one:.9f}" if isinstance(one, float) else str(one) for one in values)

    def page(self, connection: Connection, limit: int, cursor: str | None = None) -> Page[T]:
        keys = [column.label(f"key_{place}") for place, column in enumerate(self.key)]
        order = [column.desc() if self.descending else column for column in self.key]
        where = list(self.where)
        if cursor:
            last = tuple_(*(literal(storable(value)) for value in self._values(cursor)))
            key = tuple_(*self.key)
            where.append(key < last if self.descending else key > last)
        if self.is_sorted:  # only the keys are sorted, and not the wide rows
            first = select(self.key[-1]).where(*where).order_by(*order).limit(limit + 1)
            where = [self.key[-1].in_(first.correlate(None))]
        query = select(*self.columns, *keys).where(*where).order_by(*order).limit(limit + 1)
        rows = connection.execute(query).all()
        following = self._cursor(rows[limit - 1][-len(keys) :]) if len(rows) > limit else None
        return Page([self._decoded(row) for row in rows[:limit]], following)

    def pages(
        self, connect: Callable[[], AbstractContextManager[Connection]], size: int
    ) -> Iterator[list[T]]:
        """Reads every page, and calls `connect` anew for each."""
        cursor: str | None = ""
        while cursor is not None:
            with connect() as connection:
                page = self.page(connection, size, cursor)
            yield page.items
            cursor = page.next

    def _decoded(self, row: Row[Any]) -> T:
        try:
            return self.decode(row)
        except msgspec.DecodeError as error:
            raise DamagedRowError(self.key[-1].table.name, row[-1], error) from None

    def first(self, connection: Connection) -> T | None:
        return next(iter(self.page(connection, 1).items), None)

    def count(self, connection: Connection, at_most: int) -> int:
        some = select(literal(1)).select_from(self.key[-1].table).where(*self.where).limit(at_most)
        return connection.scalar(select(func.count()).select_from(some.subquery())) or 0
