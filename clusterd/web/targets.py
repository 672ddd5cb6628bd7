"""Finds the nodes that an order is for."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from sqlalchemy import Connection

from clusterd.store import queries
from clusterd.web import details, filters
from clusterd.web.backend import Backend
from clusterd.web.errors import ApiError, Code

# JSON does not tell 3.0 from 3.
Whole = BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)
_CHOICES = ("node", "nodes", "selector", "incident")


class Targets(BaseModel):
    """Give one of `node`, `nodes`, `selector` and `incident`."""

    model_config = ConfigDict(
        json_schema_extra={
            "oneOf": [
                {"required": [name], "properties": {name: {"not": {"type": "null"}}}}
                for name in _CHOICES
            ]
        }
    )

    node: filters.Name | None = None
    nodes: Annotated[list[filters.Name], Field(min_length=1, max_length=1000)] | None = None
    # A blank selector would match every node.
    selector: Annotated[str, Field(pattern=r"\S", max_length=4096)] | None = Field(
        default=None, description="A Kubernetes label selector."
    )
    incident: Annotated[filters.Id, Whole] | None = Field(
        default=None, description="The nodes of this incident, even if it has ended."
    )

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if sum(getattr(self, name) is not None for name in _CHOICES) != 1:
            raise ValueError(f"give one of {', '.join(_CHOICES)}")
        return self


def _of_incident(connection: Connection, number: int) -> tuple[list[str], tuple[str, ...]]:
    incident = details.stored_incident(connection, number)
    faults = [(piece.node, piece.fault) for piece in incident.evidence if piece.fault]
    if incident.kind:
        return list(incident.nodes), (incident.kind,)
    if not faults:
        raise ApiError(Code.REFUSED, f"incident {number} is about no node's fault")
    return sorted({node for node, _ in faults}), tuple({fault.kind for _, fault in faults})


async def resolve(backend: Backend, asked: Targets) -> tuple[list[str], tuple[str, ...]]:
    """Returns the nodes' names, and for an incident its kinds of fault."""
    if (number := asked.incident) is not None:
        return await backend.read(lambda db: _of_incident(db, number))
    if asked.selector is not None:
        try:
            names = await backend.select_nodes(asked.selector)
        except LookupError as error:
            raise ApiError(Code.REFUSED, str(error)) from None
        if not names:
            raise ApiError(Code.NOT_FOUND, f"no node matches {asked.selector!r}")
        return sorted(names), ()
    if asked.nodes is None:
        return [asked.node or ""], ()
    listed = list(dict.fromkeys(asked.nodes))
    known = await backend.read(lambda db: queries.health_of(db, set(listed)))
    for name in listed:
        if name not in known:  # so that a typing error does nothing at all
            raise ApiError(Code.NOT_FOUND, f"there is no node {name!r}")
    return listed, ()
