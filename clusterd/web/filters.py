"""The query parameters of each list, for the API and the dashboard alike."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, create_model
from sqlalchemy import Connection

from clusterd.core.model.faults import Health, Level
from clusterd.core.model.incidents import Action, EntryKind, Outcome
from clusterd.core.model.views import JobStatus
from clusterd.store import queries
from clusterd.store.reading import CURSOR_OF_NUMBER, CURSOR_OF_RANK, CURSOR_OF_TIME, Listing
from clusterd.times import WITH_UNIT, timestamp_in
from clusterd.web import models, present

MAX_ID = 10**15
MAX_NAME = 1024
MAX_PAGE = 500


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


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Period(Parameters):
    since: Moment | None = Field(
        default=None, description="A time, a date in UTC, or how long ago: `90m`, `24h`, `7d`."
    )
    until: Moment | None = Field(
        default=None, description="Like `since`. The moment itself is left out."
    )


class Filter(Parameters):
    item: ClassVar[type[BaseModel]]
    cursors: ClassVar[str] = ""
    query: ClassVar[Callable[..., Listing[Any]]]
    present_one: ClassVar[Callable[[Any], BaseModel]]

    def listing(self, connection: Connection) -> Listing[Any]:
        return type(self).query(**self._given(connection))

    def shown(self, connection: Connection, found: list[Any]) -> list[Any]:
        return list(map(type(self).present_one, found))

    def page(
        self, connection: Connection, limit: int, cursor: str | None = None
    ) -> models.Page[Any]:
        found = self.listing(connection).page(connection, limit, cursor)
        return models.Page(items=self.shown(connection, found.items), next=found.next)

    def _given(self, connection: Connection) -> dict[str, Any]:
        given = {name: value for name, value in self if name not in ("limit", "cursor")}
        if given.get("job") and (job := queries.find_job(connection, given["job"])):
            given["job"] = job.spec.id
        return given


class Nodes(Filter):
    item = models.Node
    query = queries.nodes

    search: Name | None = Field(default=None, description="A part of the name, in any letter case.")
    health: Health | None = None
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
    present_one = present.job
    cursors = CURSOR_OF_TIME

    search: Name | None = Field(
        default=None, description="A part of `namespace/name`, in any letter case."
    )
    namespace: Name | None = None
    status: JobStatus | None = None

    def listing(self, connection: Connection) -> Listing[Any]:
        return queries.jobs(*queries.retained(connection), **self._given(connection))


class _OfJobOrNode(Filter):
    job: Name | None = Field(default=None, description="Its id, `namespace/name` or name.")
    node: Name | None = None


class Pods(_OfJobOrNode):
    item = models.Pod
    query = queries.pods
    cursors = CURSOR_OF_RANK

    def shown(self, connection: Connection, found: list[Any]) -> list[models.Pod]:
        return present.pod_list(connection, found)


class Incidents(Period, _OfJobOrNode):
    item = models.Incident
    query = queries.incidents
    present_one = present.incident
    cursors = CURSOR_OF_NUMBER

    namespace: Name | None = Field(default=None, description="Of the job that it stopped.")
    action: Action | None = None
    outcome: Outcome | None = None
    category: Name | None = None
    needs_person: Flag | None = Field(
        default=None, description="It needs a person, and nobody has acknowledged it."
    )


class Faults(Period, Filter):
    item = models.FaultRecord
    query = queries.faults
    present_one = present.fault_record
    cursors = CURSOR_OF_TIME

    node: Name | None = None
    code: Name | None = None
    level: Level | None = None
    open: Flag | None = None


class Journal(Period, _OfJobOrNode):
    item = models.Entry
    query = queries.journal
    present_one = present.entry
    cursors = CURSOR_OF_NUMBER

    incident: Id | None = None
    kind: EntryKind | None = None


def paged(kind: type[Filter]) -> Any:
    """Extends a filter with `limit` and `cursor`."""
    cursor = Annotated[str, Field(max_length=2 * MAX_NAME, pattern=kind.cursors or None)]
    return create_model(
        f"Paged{kind.__name__}",
        __base__=kind,
        limit=(int, Field(100, ge=1, le=MAX_PAGE)),
        cursor=(cursor | None, Field(None, description="The `next` of the page before.")),
    )
