"""Authorises and rate-limits every HTTP request."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clusterd.access.allowances import Allowances
from clusterd.access.identity import Identity, Role
from clusterd.access.refusals import Remedy
from clusterd.access.tokens import SIGN_IN, SIGN_OUT
from clusterd.web import teams
from clusterd.web.callers import READS, Callers, address_of
from clusterd.web.errors import ApiError, Code
from clusterd.web.origins import check_write

RATE = 100
PROBES = ("/healthz", "/livez")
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


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        callers: Callers,
        refuse: Callable[[Request, Exception], Awaitable[Response]],
    ) -> None:
        self._app, self._callers, self._auth, self._refuse = app, callers, callers.auth, refuse
        self._allowances = Allowances(RATE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        address = address_of(request)
        request.state.identity = None
        request.state.by_proxy = self._callers.is_vouched_for(request)
        with self._allowances.during_call(address, self._auth.is_shared(address)) as allowance:
            try:
                if not await allowance.general.acquire():
                    raise ApiError(Code.UNAVAILABLE, "this address asks too often; try again")
                request.state.identity = identity = await self._admit(request, address)
            except ApiError as error:
                return await (await self._refuse(request, error))(scope, receive, send)
            teams.SIGHT.set(teams.sight_of(identity))
            if is_feed := scope["path"] == "/api/v1/feed":
                send = self._until_revoked(request, send) if identity else send
            async with nullcontext() if is_feed or scope["path"] in PROBES else allowance.turns:
                return await self._app(scope, receive, send)

    async def _admit(self, request: Request, address: str) -> Identity | None:
        """Checks the caller's rights. Returns who it is, unless that does not matter."""
        auth, reads, path = self._auth, request.method in READS, request.scope["path"]
        if reads and path in PROBES:
            return None
        if auth.wants_certificate and not request.state.has_certificate:
            raise ApiError(Code.FORBIDDEN, "this server asks for a client certificate")
        if not reads:
            check_write(request, auth.authenticator.knows_operators)
        if path in (SIGN_IN, SIGN_OUT) or (reads and path.startswith("/static/")):
            return None
        if not (auth.wants_token_to_read if reads else auth.authenticator.knows_operators):
            return None
        remedy = _NO_READER if reads else _NO_OPERATOR
        try:
            identity = await self._callers.identify(request)
            if identity.role is not Role.OPERATOR and not (reads and identity.role in _READERS):
                act = "read this" if reads else "make changes"
                raise ApiError(Code.FORBIDDEN, f"{identity} may not {act}")
        except ApiError as refusal:
            if refusal.error.code is not Code.UNAVAILABLE:
                is_named = request.state.by_proxy or "authorization" in request.headers
                auth.refusals.note(remedy, address, str(refusal) * is_named, remedy.refused)
            raise
        auth.refusals.withdraw(address, remedy.refused)
        return identity

    def _until_revoked(self, request: Request, send: Send) -> Send:
        has_ended = False

        async def still_holds() -> bool:
            with suppress(ApiError):
                return bool(await self._callers.identify(request) == request.state.identity)
            return False

        async def checked(message: Message) -> None:
            nonlocal has_ended
            if has_ended:
                return
            if message.get("more_body") and not await still_holds():
                has_ended, message = True, {"type": "http.response.body"}
            await send(message)

        return checked
