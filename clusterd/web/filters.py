"""The query parameters of each list, for the API and the dashboard alike."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, create_model
from sqlalchemy import Connection

from clusterd.codes.wording import bare_code, codes_meaning
from clusterd.core.model.faults import Health, Level
from clusterd.core.model.incidents import Action, EntryKind, Outcome
from clusterd.core.model.views import JobStatus
from clusterd.store import matching, queries, sorting, tables
from clusterd.store.reading import (
    CURSOR_OF_NUMBER,
    CURSOR_OF_RANK,
    CURSOR_OF_TIME,
    SORTED,
    CursorError,
    Listing,
)
from clusterd.times import WITH_UNIT, timestamp_in
from clusterd.web import models, present
from clusterd.web.errors import ApiError, Code

MAX_ID = 10**15
MAX_NAME = 1024
MAX_PAGE = 500
# A node that has gone is still named in the history.
_WHOLE_OR_PART = {
    "node": (tables.nodes.c.name, tables.pods.c.node, tables.faults.c.node, tables.journal.c.node),
    "category": (tables.incidents.c.category,),
}


def _flag(value: object) -> object:
    if isinstance(value, str) and value.lower() not in ("true", "false"):
        raise ValueError("it must be true or false")
    return value


_FORMS = ({"format": "date-time"}, {"format": "date"}, {"pattern": WITH_UNIT})
Moment = Annotated[
    float,
    BeforeValidator(timestamp_in),
    WithJsonSchema({"anyOf": [{"type": "string", **form} for form in _FORMS]}),
]
Flag = Annotated[bool, BeforeValidator(_flag)]
Name = Annotated[str, Field(max_length=MAX_NAME)]
Id = Annotated[int, Field(ge=1, le=MAX_ID)]


def _forgiving(kind: type[StrEnum]) -> BeforeValidator:
    """Takes a value in any case, and a level by its meaning too."""
    known = {text.lower(): one for one in kind for text in (one, getattr(one, "meaning", one))}
    return BeforeValidator(lambda text: known.get(str(text).strip().lower(), text))


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Since(Parameters):
    since: Moment | None = Field(
        default=None, description="A time, a date in UTC, or how long ago: `90m`, `24h`, `7d`."
    )


class Period(Since):
    until: Moment | None = Field(
        default=None, description="Like `since`. The moment itself is left out."
    )


class Filter(Parameters):
    item: ClassVar[type[BaseModel]]
    orders: ClassVar[sorting.Orders]
    cursors: ClassVar[str] = ""
    query: ClassVar[Callable[..., Listing[Any]]]
    present_one: ClassVar[Callable[[Any], BaseModel]]

    def __reduce__(self) -> tuple[Any, ...]:
        """The classes that `sortable` and `paged` make have no name to be pickled by."""
        kind = next(kind for kind in type(self).__mro__ if kind.__name__ in globals())
        return _unpickled, (kind, dict(self))

    def matches(self, connection: Connection) -> Listing[Any]:
        return type(self).query(**self._given(connection))

    def listing(self, connection: Connection) -> Listing[Any]:
        found, sort = self.matches(connection), getattr(self, "sort", None)
        return found.sorted(self.orders[sort.lstrip("-")], sort[0] == "-") if sort else found

    def shown(self, connection: Connection, found: list[Any]) -> list[Any]:
        return list(map(type(self).present_one, found))

    def page(
        self, connection: Connection, limit: int, cursor: str | None = None
    ) -> models.Page[Any]:
        try:
            found = self.listing(connection).page(connection, limit, cursor)
        except CursorError:
            raise ApiError(Code.NOT_FOUND, "that cursor is not of this list and order") from None
        return models.Page(items=self.shown(connection, found.items), next=found.next)

    def _given(self, connection: Connection) -> dict[str, Any]:
        given = {name: value for name, value in self if name not in ("limit", "cursor", "sort")}
        if given.get("job"):
            given["job"] = matching.runs_of(connection, given["job"])
        if given.get("namespace"):
            given["namespace"] = given["namespace"].strip().lower()
        if given.get("category"):  # the costs call one `Xid 79`
            given["category"] = bare_code(given["category"])
        for name, columns in _WHOLE_OR_PART.items():
            if given.get(name):
                given[name] = matching.whole_or_part(connection, given[name], *columns)
        return given


class Nodes(Filter):
    item = models.Node
    orders = sorting.NODES
    query = queries.nodes

    search: Name | None = Field(default=None, description="A part of the name or address.")
    health: Annotated[Health, _forgiving(Health)] | None = None
    withheld: Flag | None = Field(
        default=None, description="New pods are kept off it or some of its devices, or would be."
    )
    needs_person: Flag | None = None
    unseen: Flag | None = Field(default=None, description="A fault on it would go unnoticed.")
    first: Name | None = Field(default=None, description="The first of a range of names.")
    last: Name | None = None

    def shown(self, connection: Connection, found: list[Any]) -> list[models.Node]:
        return present.node_list(connection, found)


class Jobs(Period, Filter):
    item = models.Job
    orders = sorting.JOBS
    present_one = present.job
    cursors = CURSOR_OF_TIME

    search: Name | None = Field(default=None, description="A part of `namespace/name`.")
    namespace: Name | None = None
    status: Annotated[JobStatus, _forgiving(JobStatus)] | None = None

    def matches(self, connection: Connection) -> Listing[Any]:
        among = queries.shown if self.search else queries.retained
        return queries.jobs(*among(connection), **self._given(connection))


class _OfJobOrNode(Filter):
    job: Name | None = Field(
        default=None,
        description="Its id, or for all its runs `namespace/name`, the name or a part.",
    )
    node: Name | None = Field(default=None, description="Its name, or else a part of names.")


class Pods(_OfJobOrNode):
    item = models.Pod
    orders = sorting.PODS
    query = queries.pods
    cursors = CURSOR_OF_RANK

    search: Name | None = Field(default=None, description="A part of the name.")

    def shown(self, connection: Connection, found: list[Any]) -> list[models.Pod]:
        return present.pod_list(connection, found)


class Incidents(Period, _OfJobOrNode):
    item = models.Incident
    orders = sorting.INCIDENTS
    query = queries.incidents
    present_one = present.incident
    cursors = CURSOR_OF_NUMBER

    namespace: Name | None = Field(default=None, description="Of the job that it stopped.")
    action: Annotated[Action, _forgiving(Action)] | None = None
    outcome: Annotated[Outcome, _forgiving(Outcome)] | None = None
    category: Name | None = None
    search: Name | None = Field(default=None, description="Its number, or words of its evidence.")
    needs_person: Flag | None = Field(
        default=None, description="It needs a person, and nobody has acknowledged it."
    )


class Faults(Period, Filter):
    item = models.FaultRecord
    orders = sorting.FAULTS
    query = queries.faults
    present_one = present.fault_record
    cursors = CURSOR_OF_TIME

    node: Name | None = None
    code: Name | None = None
    level: Annotated[Level, _forgiving(Level)] | None = None
    open: Flag | None = None
    search: Name | None = Field(default=None, description="A code, or words of what it means.")

    def matches(self, connection: Connection) -> Listing[Any]:
        given = self._given(connection)
        text = (given.pop("search") or "").strip()
        if bare_code(text).isdigit():
            given["code"], text = given["code"] or text, ""
        if code := bare_code(given["code"] or ""):
            whole = matching.whole_or_part(connection, code, tables.faults.c.code)
            given["code"] = code if code.isdigit() else whole  # 13 is not 113
        found = queries.faults(**given)
        if not text:
            return found
        levels = {level for level in Level if text.lower() in level.meaning}
        like = queries.faults_like(text, codes_meaning(text), levels)
        return replace(found, where=[*found.where, like])


class Journal(Period, _OfJobOrNode):
    item = models.Entry
    orders = sorting.JOURNAL
    query = queries.journal
    present_one = present.entry
    cursors = CURSOR_OF_NUMBER

    incident: Id | None = None
    kind: Annotated[EntryKind, _forgiving(EntryKind)] | None = None


def sortable(kind: type[Filter]) -> Any:
    """Extends a filter with `sort`."""
    choices: Any = Literal.__getitem__(tuple(s + name for name in kind.orders for s in ("", "-")))
    told = "Ascending, with the worst state first. A `-` reverses that."
    sort = (choices | None, Field(None, description=told))
    return create_model(f"Sorted{kind.__name__}", __base__=kind, sort=sort)


@cache
def paged(kind: type[Filter]) -> Any:
    """Extends a filter with `sort`, `limit` and `cursor`."""
    pattern = f"{kind.cursors}|^{SORTED}" if kind.cursors else None
    cursor = Annotated[str, Field(max_length=8 * MAX_NAME, pattern=pattern)]
    return create_model(
        f"Paged{kind.__name__}",
        __base__=sortable(kind),
        limit=(int, Field(100, ge=1, le=MAX_PAGE)),
        cursor=(cursor | None, Field(None, description="The `next` of the page before.")),
    )


def _unpickled(kind: type[Filter], values: dict[str, Any]) -> Any:
    return paged(kind).model_construct(**values)
