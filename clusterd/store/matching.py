"""Matches what people type, whatever its case and spaces."""

import re
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Select, func, select

from clusterd.store import tables
from clusterd.store.reading import has_rows

Match = str | Select[Any]  # a value, or a query for several


class Part(str):
    """Matches every value that contains it."""


def contains(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    squeezed = func.replace(column, " ", "", type_=column.type)
    return squeezed.icontains("".join(text.split()), autoescape=True)


def has_words(column: ColumnElement[str], *parts: str) -> ColumnElement[bool]:
    """Matches a column of `tables.words` that has these parts in this order."""
    escaped = (re.sub("[/%_]", r"/\g<0>", tables.words(part)) for part in parts)
    return column.like(f"%{'%'.join(escaped)}%", escape="/")


def condition(column: ColumnElement[Any], value: object) -> ColumnElement[bool]:
    if isinstance(value, Select):
        return column.in_(value)
    if isinstance(value, Part):  # the first half leads an index past the rows that have no value
        return (column > "") & contains(column, value)
    return column == value


def _spellings(text: str) -> list[str]:
    bare = text.strip()
    return list(dict.fromkeys((text, bare, bare.lower(), bare.upper())))


def whole_or_part(connection: Connection, text: str, *columns: Column[str]) -> str:
    """A whole value means only itself, so that `gpu-1` does not bring `gpu-10` along."""
    for spelling in _spellings(text):
        if any(has_rows(connection, column.table, column == spelling) for column in columns):
            return spelling
    return Part(text)


def runs_of(connection: Connection, text: str) -> Match:
    """Matches a job by its id, or else every run of the jobs with that name or part of one."""
    c = tables.jobs.c
    choices: list[ColumnElement[bool]] = []
    for spelling in _spellings(text):
        namespace, _, name = spelling.rpartition("/")
        named = (c.name == name) & (c.namespace == namespace) if namespace else c.name == name
        choices += [c.id == spelling, named]
    for choice in (*choices, contains(c.namespace + "/" + c.name, text)):
        runs = select(c.id).where(choice).correlate(None)
        if found := connection.scalars(runs.limit(2)).all():
            return runs if found[1:] else found[0]
    return text
