"""Authenticates, authorises and rate-limits every HTTP request. The probes need no token."""

import base64
import re
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clusterd.access.addresses import canonical
from clusterd.access.allowances import Allowances
from clusterd.access.http_auth import HttpAuthConfig
from clusterd.access.identity import Identity, Role, TokenError, UndecidedError
from clusterd.access.refusals import Remedy
from clusterd.access.tokens import SIGN_IN
from clusterd.web import teams
from clusterd.web.errors import ApiError, Code
from clusterd.web.origins import check_write

RATE = 100
PROBES = ("/healthz", "/livez")
READS = ("GET", "HEAD")
_READERS = (Role.VIEWER, Role.TEAM, Role.JOB)

_NO_READER = Remedy(
    "HTTP requests",
    "Use a token from `clusterd token viewer`, or a link from `clusterd dashboard`. "
    "anonymous_view=true lets anyone read.",
)
_NO_OPERATOR = Remedy(
    "orders over HTTP",
    "Use a token from `clusterd token operator`, or the whole link from `clusterd dashboard`.",
)


def cookie_name(request: Request) -> str:
    """Puts the port in the cookie's name, since a browser shares cookies between a host's ports."""
    port = re.search(r":[0-9]{1,5}$", request.headers.get("host", ""))
    return f"clusterd-{port[0][1:]}" if port else "clusterd"


def _token(request: Request) -> str:
    if request.scope["path"] == SIGN_IN and (token := request.query_params.get("token")):
        return token
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode("latin-1").decode(errors="replace")
    # A browser sends a password or a cookie by itself, so they are good only for reading.
    if request.method not in READS:
        return ""
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().partition(":")[2].strip()
        except ValueError:
            raise TokenError("the token is wrong") from None
    return request.cookies.get(cookie_name(request), "")


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        auth: HttpAuthConfig,
        refuse: Callable[[Request, Exception], Awaitable[Response]],
    ) -> None:
        self._app, self._auth, self._refuse = app, auth, refuse
        self._allowances = Allowances(RATE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        address = canonical(request.client.host) if request.client else ""
        shared = self._auth.addresses.is_shared(address)
        with self._allowances.during_call(address, shared) as allowance:
            try:
                if not await allowance.general.acquire():
                    raise ApiError(Code.UNAVAILABLE, "this address asks too often; try again")
                token = await self._admit(request, address)
            except ApiError as error:
                return await (await self._refuse(request, error))(scope, receive, send)
            teams.SIGHT.set(teams.sight_of(request.state.identity))
            if is_feed := scope["path"] == "/api/v1/feed":
                send = self._until_revoked(token, send) if token else send
            async with nullcontext() if is_feed or scope["path"] in PROBES else allowance.turns:
                return await self._app(scope, receive, send)

    async def _admit(self, request: Request, address: str) -> str:
        """Checks the caller's rights. Returns the token that it used, if any."""
        auth, reads = self._auth, request.method in READS
        request.state.identity = None
        if reads and request.scope["path"] in PROBES:
            return ""
        if auth.wants_certificate and not request.state.has_certificate:
            raise ApiError(Code.FORBIDDEN, "this server asks for a client certificate")
        if not reads:
            check_write(request, auth.authenticator.knows_operators)
        if not (auth.wants_token_to_read if reads else auth.authenticator.knows_operators):
            return ""
        remedy = _NO_READER if reads else _NO_OPERATOR
        try:
            identity, token = await self._identify(request)
            if identity.role is not Role.OPERATOR and not (reads and identity.role in _READERS):
                act = "read this" if reads else "make changes"
                raise ApiError(Code.FORBIDDEN, f"{identity} may not {act}")
        except ApiError as refusal:
            if refusal.error.code is not Code.UNAVAILABLE:
                detail = str(refusal) if "authorization" in request.headers else ""
                auth.refusals.note(remedy, address, detail, remedy.refused)
            raise
        auth.refusals.withdraw(address, remedy.refused)
        request.state.identity = identity
        return token

    async def _identify(self, request: Request) -> tuple[Identity, str]:
        try:
            if token := _token(request):
                return await self._auth.authenticator.identify(token), token
        except TokenError as error:
            raise ApiError(Code.UNAUTHORIZED, str(error)) from None
        except UndecidedError as error:
            raise ApiError(Code.UNAVAILABLE, str(error)) from None
        if request.method in READS:
            cause = "this needs a viewer's token, or the link that `clusterd dashboard` prints"
            raise ApiError(Code.UNAUTHORIZED, cause)
        raise ApiError(Code.UNAUTHORIZED, "changes need the operator's token")

    def _until_revoked(self, token: str, send: Send) -> Send:
        has_ended = False

        async def checked(message: Message) -> None:
            nonlocal has_ended
            if has_ended:
                return
            try:
                if message.get("more_body"):
                    await self._auth.authenticator.identify(token)
            except (TokenError, UndecidedError):
                has_ended, message = True, {"type": "http.response.body"}
            await send(message)

        return checked
