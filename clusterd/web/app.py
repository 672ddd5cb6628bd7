"""Assembles the HTTP application."""

import asyncio
import socket
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from clusterd import __version__
from clusterd.access.http_auth import HttpAuthConfig
from clusterd.core.model.effects import Effect
from clusterd.engine.port import StoreError, UnavailableError
from clusterd.web import models, reads, teams, writes
from clusterd.web.backend import Backend
from clusterd.web.callers import Callers
from clusterd.web.dashboard import routes as dashboard
from clusterd.web.dashboard import sign_in
from clusterd.web.errors import STATUS, ApiError, Code, Failure, error_of
from clusterd.web.feed import Feed
from clusterd.web.guard import Guard
from clusterd.web.hardening import Hardened
from clusterd.web.metrics import Metrics
from clusterd.web.rewording import Reword, Reworded
from clusterd.web.server import serve

API = "/api/v1"


async def _refuse(request: Request, raised: Exception) -> Response:
    error, headers = error_of(raised), dict(getattr(raised, "headers", None) or {})
    if error.code is Code.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    if error.code is Code.NOT_FOUND and teams.is_limited():  # it may be another team's
        error.message += f", as far as {request.state.identity} may read"
    wants_page = "text/html" in request.headers.get("accept", "")
    if wants_page and not request.scope["path"].startswith("/api/"):
        signs_in = error.code is Code.UNAUTHORIZED
        page = sign_in.page(request, error) if signs_in else dashboard.error_page(request, error)
        return Response(page, STATUS[error.code], headers, "text/html")
    body = Failure(error=error).model_dump_json()
    return Response(body, STATUS[error.code], headers, "application/json")


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Drops null from parameters' types: a query string or a header cannot express it."""
        document = super().openapi()
        for operation in (each for path in document["paths"].values() for each in path.values()):
            for parameter in operation.get("parameters", ()):
                kinds = parameter["schema"].get("anyOf", [])
                kinds[:] = [kind for kind in kinds if kind.get("type") != "null"]
        return document


def make_app(backend: Backend, feed: Feed, metrics: Metrics, auth: HttpAuthConfig) -> FastAPI:
    asks_token, callers = auth.authenticator.knows_operators, Callers(auth, backend)
    app = _App(
        title="clusterd",
        version=__version__,
        openapi_url=f"{API}/openapi.json",
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(teams.admit)],
    )
    app.add_middleware(Guard, callers=callers, refuse=_refuse)
    app.add_middleware(Hardened)
    for kind in (ApiError, HTTPException, RequestValidationError, StoreError, UnavailableError):
        app.add_exception_handler(kind, _refuse)

    for router in (reads.routes(backend), feed.routes(), writes.routes(backend, asks_token)):
        app.include_router(router, prefix=API)

    @app.get("/healthz", tags=["Server"], responses={503: {"model": models.ServerState}})
    async def get_health(response: Response) -> models.ServerState:
        """503 while the server loads the cluster, or cannot store decisions."""
        state = backend.state()
        response.status_code = 503 if state.reason else 200
        return state

    @app.get("/livez", tags=["Server"])
    async def get_liveness() -> models.ServerState:
        """Always 200, for a probe that restarts the server: that would not mend a database."""
        return backend.state()

    for path, probe in (("/healthz", get_health), ("/livez", get_liveness)):
        app.add_api_route(path, probe, methods=["HEAD"], include_in_schema=False)
    app.add_api_route("/metrics", metrics.scrape, include_in_schema=False)
    app.include_router(sign_in.routes(callers))
    dashboard.add_to(app, backend, feed, asks_token)
    return app


class StatusView:
    """The whole HTTP side. It may be built on any thread, and is then used on the loop."""

    def __init__(
        self, backend: Backend, auth: HttpAuthConfig, reword: Reword | None = None
    ) -> None:
        self.backend, self._auth = backend, auth
        self.metrics, self._feed = Metrics(backend), Feed(backend)
        self._app = make_app(backend, self._feed, self.metrics, auth)
        if reword:
            self._app.add_middleware(Reworded, reword=reword, readers=backend.readers)

    def hear(self, effect: Effect) -> None:
        self.backend.hear(effect)
        self._feed.hear(effect)
        self.metrics.hear(effect)

    async def serve(self, listeners: list[socket.socket]) -> None:
        await asyncio.gather(self._feed.run(), serve(self._app, listeners, self._auth))
