"""The REST API's reading routes."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, create_model
from sqlalchemy import Connection
from starlette.convertors import PathConvertor, register_url_convertor

from clusterd.web import costs, details, export, filters, lemons, models, report, summary, why
from clusterd.web.backend import Backend
from clusterd.web.errors import Code, documented

LISTS: dict[str, tuple[type[filters.Filter], str]] = {
    "nodes": (filters.Nodes, "Nodes, in the natural order of their names"),
    "jobs": (filters.Jobs, "Jobs, newest first"),
    "pods": (filters.Pods, "Pods, by rank"),
    "incidents": (filters.Incidents, "Incidents, newest first"),
    "faults": (filters.Faults, "Open and past faults, newest first"),
    "journal": (filters.Journal, "The journal, newest first"),
}
Number = Annotated[int, Path(ge=1, le=filters.MAX_ID)]


class _AnyText(PathConvertor):
    """Matches any text, since a name may hold slashes and even line breaks."""

    regex = "(?s:.*)"


register_url_convertor("text", _AnyText())


def _json(query: Callable[..., BaseModel], arguments: tuple[Any, ...], db: Connection) -> str:
    return query(db, *arguments).model_dump_json()


async def _answer(
    backend: Backend, query: Callable[..., BaseModel], *arguments: object
) -> Response:
    body = await backend.view(partial(_json, query, arguments))
    return Response(body, media_type="application/json")


def _add_list(router: APIRouter, backend: Backend, name: str) -> None:
    kind, title = LISTS[name]
    paged: Any = filters.paged(kind)
    page_of: Any = models.Page
    model = create_model(f"{kind.item.__name__}Page", __base__=page_of[kind.item])

    @router.get(
        f"/{name}",
        response_model=model,
        responses=documented(Code.NOT_FOUND),
        name=f"list_{name}",
        summary=title,
    )
    async def page(asked: Annotated[paged, Query()]) -> Response:
        return await _answer(backend, asked.page, asked.limit, asked.cursor)

    whole: Any = filters.sortable(kind)
    answers = documented(Code.TOO_LARGE)
    answers[200] = {"content": {"text/csv": {}}}

    @router.get(
        f"/{name}.csv",
        response_class=StreamingResponse,
        responses=answers,
        name=f"export_{name}",
        summary=f"{title}, as CSV",
    )
    async def everything(asked: Annotated[whole, Query()]) -> Response:
        return await export.as_csv(backend, asked, name)


def routes(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Reading"], responses=documented(Code.INVALID, Code.UNAVAILABLE))
    missing = documented(Code.NOT_FOUND)

    @router.get("/summary", response_model=summary.Summary)
    async def get_summary() -> Response:
        """What needs a person, and the counts."""
        return await _answer(backend, summary.summarise, backend.state())

    @router.get("/why", response_model=why.Explanation, responses=missing, summary="Explain")
    async def explain(asked: Annotated[why.Question, Query()]) -> Response:
        """A node, job or incident in a few sentences."""
        return await _answer(backend, why.answer, asked, backend.mode)

    @router.get("/costs", response_model=costs.Costs, responses=missing)
    async def get_costs(asked: Annotated[costs.CostsQuery, Query()]) -> Response:
        """Accelerator-hours lost by job, team, cause and node; by default in the last week."""
        return await _answer(backend, costs.report, asked)

    @router.get("/report", response_model=report.Report, responses=missing)
    async def get_report(asked: Annotated[report.ReportQuery, Query()]) -> Response:
        """Goodput, hours lost, times between failures and changes; by default in the last week."""
        return await _answer(backend, report.write, asked)

    @router.get("/lemons", response_model=lemons.Lemons)
    async def get_lemons(asked: Annotated[lemons.LemonsQuery, Query()]) -> Response:
        """Nodes by their faults, repairs and failed jobs; by default in the last 30 days."""
        return await _answer(backend, lemons.report, asked)

    for name in LISTS:
        _add_list(router, backend, name)

    @router.get("/nodes/{name:text}", response_model=models.NodeDetail, responses=missing)
    async def get_node(name: str) -> Response:
        """Returns a node with its devices, open faults, holds and pods."""
        return await _answer(backend, details.node, name)

    @router.get("/jobs/{job:text}", response_model=models.JobDetail, responses=missing)
    async def get_job(job: str) -> Response:
        """Returns a job by id, or the newest with this `namespace/name` or name."""
        return await _answer(backend, details.job, job, backend.mode)

    @router.get("/incidents/{id}", response_model=models.IncidentDetail, responses=missing)
    async def get_incident(id: Number) -> Response:
        """Returns an incident with its evidence, the options passed over, and its timeline."""
        return await _answer(backend, details.incident, id)

    return router
