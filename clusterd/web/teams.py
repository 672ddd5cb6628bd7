"""What a team's or a job's token may read. A route that is not listed here is refused to them."""

from contextvars import ContextVar

from fastapi import Request

from clusterd.access.identity import Identity, Role
from clusterd.store.sight import Sight
from clusterd.web.errors import ApiError, Code

# The guard sets it for each request, and `in_sight` applies it. None is the whole cluster.
SIGHT: ContextVar[Sight | None] = ContextVar("sight", default=None)

_LISTS = ("jobs", "pods", "incidents", "journal")
_OTHERS = ("job", "incident", "costs", "report")
# These take all that they say of jobs from `in_sight`, and say nothing of the cluster as a
# whole, which would be untrue of the few rows that they get.
ROUTES = {
    *(f"{form}_{name}" for name in _LISTS for form in ("list", "export", "page")),
    *(f"{form}_{name}" for name in _OTHERS for form in ("get", "page")),
    *("explain", "get_feed", "page_search", "page_docs"),
    "page_overview",  # it only leads them to their jobs
}


def sight_of(identity: Identity | None) -> Sight | None:
    if identity is None or identity.role in (Role.VIEWER, Role.OPERATOR):
        return None
    return Sight(job=identity.name) if identity.role is Role.JOB else Sight(identity.namespaces)


def is_limited() -> bool:
    return SIGHT.get() is not None


async def admit(request: Request) -> None:
    if is_limited() and request.scope["route"].name not in ROUTES:
        raise ApiError(
            Code.FORBIDDEN,
            f"this is about the whole cluster, and {request.state.identity} "
            "may read only its own jobs, incidents and costs",
        )
