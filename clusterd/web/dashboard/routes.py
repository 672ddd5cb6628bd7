"""The dashboard's routes."""

import asyncio
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, Engine

from clusterd.access.identity import Role
from clusterd.store import queries
from clusterd.store.reading import reading
from clusterd.web import details, filters, present, report, teams
from clusterd.web.backend import Backend, in_sight
from clusterd.web.costs import CostsQuery
from clusterd.web.dashboard import pages, reference
from clusterd.web.dashboard.render import link, render
from clusterd.web.errors import Error
from clusterd.web.feed import Feed
from clusterd.web.reads import LISTS, Number

M = TypeVar("M", bound=BaseModel)
Page = Callable[[Connection], pages.Values]

_SHARED_FOR = 1


def _caller(request: Request) -> dict[str, Any]:
    return {"identity": request.state.identity, "by_proxy": request.state.by_proxy}


def error_page(request: Request, error: Error) -> str:
    return render("error", error=error, live=None, **_caller(request))


def _given(request: Request) -> dict[str, str]:
    """Returns the query's parameters, without the empty fields that a form sends."""
    return {name: value for name, value in request.query_params.items() if value}


def _asked(kind: type[M], request: Request, **defaults: object) -> M:
    """Ignores unknown parameters, which chat tools and mail add to links."""
    known = {name: value for name, value in _given(request).items() if name in kind.model_fields}
    try:
        return kind.model_validate(defaults | known)
    except ValidationError as error:
        problems = [{**each, "loc": ("query", *each["loc"])} for each in error.errors()]
        raise RequestValidationError(problems) from None


def _rendered(template: str, page: Page, around: pages.Values, database: Engine) -> Response:
    # A team is told too, or its job's page would promise a recovery.
    with reading(database) as connection:
        pause = queries.pause(connection, time.time())
    values = in_sight(page, database)
    if exact := values.get("exact"):
        return RedirectResponse(link(*exact), 303)
    shown = present.operator_order(pause) if pause else None
    return HTMLResponse(render(template, **values, **around, pause=shown))


class _Pages:
    def __init__(self, backend: Backend, feed: Feed, asks_token: bool) -> None:
        self._backend, self._feed, self._asks_token = backend, feed, asks_token
        self._shared: dict[tuple[object, ...], asyncio.Future[Response]] = {}

    async def show(self, request: Request, template: str, page: Page) -> Response:
        """Renders a page. All open dashboards refresh after a change, and share one rendering."""
        if "x-refresh" not in request.headers:
            return await self._render(request, template, page)
        address = request.scope["path"], request.scope["query_string"]
        key = *address, *_caller(request).values(), self._feed.revision
        if key not in self._shared:
            self._shared[key] = asyncio.ensure_future(self._render(request, template, page))
            asyncio.get_running_loop().call_later(_SHARED_FOR, self._shared.pop, key)
        return await asyncio.shield(self._shared[key])

    async def _render(self, request: Request, template: str, page: Page) -> Response:
        is_operator = request.state.by_proxy and request.state.identity.role is Role.OPERATOR
        live = {"revision": self._feed.revision, "asks_token": self._asks_token and not is_operator}
        around = {"live": live, "server": self._backend.state(), "given": _given(request)}
        around |= _caller(request)
        return await self._backend.show(partial(_rendered, template, page, around))


def _route(shown: _Pages, template: str, query: Any, page: Any, **defaults: object) -> Any:
    """Returns the handler of a page that takes only a query string."""

    async def handle(request: Request) -> Response:
        asked = _asked(query, request, **defaults)
        return await shown.show(request, template, partial(page, asked=asked))

    return handle


def _report(connection: Connection, asked: report.ReportQuery) -> pages.Values:
    return {"report": report.write(connection, asked)}


def _job_id(connection: Connection, name: str) -> str:
    return details.stored_job(connection, name).spec.id


def add_to(app: FastAPI, backend: Backend, feed: Feed, asks_token: bool) -> None:
    router, shown = APIRouter(include_in_schema=False), _Pages(backend, feed, asks_token)
    for name, (kind, _) in LISTS.items():
        router.get(f"/{name}", name=f"page_{name}")(
            _route(shown, name, filters.paged(kind), pages.listing, limit=pages.ROWS)
        )
    router.get("/costs", name="page_costs")(
        _route(shown, "costs", CostsQuery, pages.costs, limit=pages.SOME_ROWS)
    )
    router.get("/report", name="page_report")(
        _route(shown, "report", report.ReportQuery, _report, limit=pages.SOME_ROWS)
    )
    router.get("/search", name="page_search")(
        _route(shown, "search", pages.SearchQuery, pages.search)
    )

    @router.get("/")
    async def page_overview(request: Request) -> Response:
        if teams.is_limited():
            return RedirectResponse("/jobs", 303)
        asked = _asked(pages.OverviewQuery, request)
        page = partial(pages.overview, asked=asked, server=backend.state())
        return await shown.show(request, "overview", page)

    @router.get("/nodes/{name:text}")
    async def page_node(request: Request, name: str) -> Response:
        return await shown.show(request, "node", partial(pages.node, name=name))

    @router.get("/jobs/{name:text}")
    async def page_job(request: Request, name: str) -> Response:
        if backend.heat:  # it goes by id, and only this job's is sent along
            name = await backend.view(partial(_job_id, name=name))
        page = partial(pages.job, name=name, mode=backend.mode, heat=backend.heat.get(name))
        return await shown.show(request, "job", page)

    @router.get("/incidents/{id}")
    async def page_incident(request: Request, id: Number) -> Response:
        return await shown.show(request, "incident", partial(pages.incident, number=id))

    api = cache(lambda: reference.content(app.openapi()))

    @router.get("/docs")
    def page_docs(request: Request) -> Response:
        return HTMLResponse(render("docs", live=None, api=api(), **_caller(request)))

    app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
