"""Signing in and out. The cookie holds a token that only reads: a host's other ports get it too."""

import re
import time
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from clusterd.access.identity import Role
from clusterd.access.tokens import SIGN_IN, SIGN_OUT, expiry_of
from clusterd.times import DAY
from clusterd.web.callers import NO_TOKEN, Callers, cookie_name
from clusterd.web.dashboard.render import render
from clusterd.web.errors import STATUS, ApiError, Code, Error

OPERATORS_STAY = DAY // 2
# A browser takes `//host` and `/\host` for another site.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def page(request: Request, error: Error | None, then: str | None = None) -> str:
    """Renders the form. It leads to `then`, or back to the page that was refused."""
    if then is None:
        query = request.scope["query_string"].decode("latin-1")
        then = request.scope["raw_path"].decode("latin-1") + (query and f"?{query}")
    cause = error.message if error and error.message != NO_TOKEN else ""
    return render("sign_in", live=None, signing_in=True, cause=cause, then=then)


def routes(callers: Callers) -> APIRouter:
    router, auth = APIRouter(include_in_schema=False), callers.auth

    async def cookie_for(token: str, is_link: bool) -> str:
        identity, keyring = await callers.by_token(token), auth.authenticator.keyring
        if identity.role in (Role.VIEWER, Role.TEAM):
            return token
        if is_link:  # an address ends up in logs
            raise ApiError(Code.INVALID, "a link takes a viewer's or a team's token", "token")
        if identity.role is not Role.OPERATOR or not keyring:
            raise ApiError(Code.FORBIDDEN, f"the token of {identity} is not for a browser")
        latest = int(time.time()) + OPERATORS_STAY
        return keyring.value.issue_reader(identity, min(expiry_of(token) or latest, latest))

    async def admit(request: Request, token: str, then: str) -> Response:
        then = then if _OWN_PAGE.fullmatch(then) else "/"
        response = RedirectResponse(then, 303)
        if auth.wants_token_to_read:
            try:
                cookie = await cookie_for(token.strip(), request.method == "GET")
            except ApiError as refusal:
                return HTMLResponse(page(request, refusal.error, then), STATUS[refusal.error.code])
            secure = request.scope["scheme"] == "https"
            response.set_cookie(cookie_name(request), cookie, httponly=True, secure=secure)
        return response

    @router.get(SIGN_IN)
    async def follow_link(request: Request, token: str = "") -> Response:
        if token or not auth.wants_token_to_read:
            return await admit(request, token, "/")
        return HTMLResponse(page(request, None, "/"))

    @router.post(SIGN_IN)
    async def sign_in(request: Request) -> Response:
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        return await admit(request, form.get("token", ""), form.get("then", "/"))

    @router.post(SIGN_OUT)
    async def sign_out(request: Request) -> Response:
        response = RedirectResponse(SIGN_IN, 303)
        response.delete_cookie(cookie_name(request))
        return response

    return router
