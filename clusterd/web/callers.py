"""Finds who an HTTP request is from: by its token, its cookie, or the word of a proxy."""

import base64
import re
from collections.abc import Sequence
from functools import partial

from starlette.requests import Request

from clusterd.access.addresses import canonical
from clusterd.access.http_auth import HttpAuthConfig
from clusterd.access.identity import Identity, Role, TokenError, UndecidedError
from clusterd.access.tokens import MAX_NAME, PREFIX
from clusterd.engine.port import StoreError
from clusterd.store import sight
from clusterd.web.backend import Backend
from clusterd.web.errors import ApiError, Code

READS = ("GET", "HEAD")
NO_TOKEN = "this needs a viewer's token, or the link that `clusterd dashboard` prints"
_SIGNED_IN = "system:authenticated"


def address_of(request: Request) -> str:
    return canonical(request.client.host) if request.client else ""


def cookie_name(request: Request) -> str:
    """Puts the port in the cookie's name, since a browser shares cookies between a host's ports."""
    port = re.search(r":[0-9]{1,5}$", request.headers.get("host", ""))
    return f"clusterd-{port[0][1:]}" if port else "clusterd"


def _text(header: str) -> str:
    return header.encode("latin-1").decode(errors="replace").strip()


def _bearer(request: Request) -> str:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return _text(value) if scheme.lower() == "bearer" else ""


def _token(request: Request) -> str:
    # A browser sends a password or a cookie by itself, so they are good only for reading.
    if (token := _bearer(request)) or request.method not in READS:
        return token
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().partition(":")[2].strip()
        except ValueError:
            raise ApiError(Code.UNAUTHORIZED, "the token is wrong") from None
    return request.cookies.get(cookie_name(request), "")


class Callers:
    """Each method raises ApiError."""

    def __init__(self, auth: HttpAuthConfig, backend: Backend) -> None:
        self.auth, self._backend = auth, backend

    def is_vouched_for(self, request: Request) -> bool:
        """A proxy may add a bearer token of its own, so only one of ours outranks its word."""
        proxy = self.auth.proxy
        return bool(
            proxy
            and proxy.addresses.is_trusted(address_of(request))
            and request.headers.get(proxy.user_header)
            and not _bearer(request).startswith(PREFIX)
        )

    async def identify(self, request: Request) -> Identity:
        if self.is_vouched_for(request):
            return await self._by_proxy(request)
        if token := _token(request):
            return await self.by_token(token)
        cause = NO_TOKEN if request.method in READS else "changes need the operator's token"
        raise ApiError(Code.UNAUTHORIZED, cause)

    async def by_token(self, token: str) -> Identity:
        try:
            identity = await self.auth.authenticator.identify(token)
        except TokenError as error:
            raise ApiError(Code.UNAUTHORIZED, str(error)) from None
        except UndecidedError as error:
            raise ApiError(Code.UNAVAILABLE, str(error)) from None
        if identity.role is not Role.TEAM or identity.namespaces:
            return identity
        space, _, name = identity.name.partition("/")  # a service account
        groups = "system:serviceaccounts", f"system:serviceaccounts:{space}"
        allowed = await self._by_rbac(f"system:serviceaccount:{space}:{name}", groups)
        return _team(identity.name, allowed)

    async def _by_proxy(self, request: Request) -> Identity:
        proxy, headers = self.auth.proxy, request.headers
        assert proxy
        user, *more = map(_text, headers.getlist(proxy.user_header))
        if more or not (0 < len(user) <= MAX_NAME and user.isprintable()):
            raise ApiError(Code.FORBIDDEN, f"the proxy's {proxy.user_header} is not one name")
        listed = _text(",".join(headers.getlist(proxy.groups_header))).split(",")
        groups = sorted(set(map(str.strip, listed)) - {""})
        if not (grants := proxy.grants_of(user, groups)):
            raise ApiError(Code.FORBIDDEN, f"proxy_roles gives {user} no role")
        for role in (Role.OPERATOR, Role.VIEWER):
            if any(grant.role is role for grant in grants):
                return Identity(role, user)
        namespaces = [grant.namespace for grant in grants if grant.namespace]
        # Names under `system:` are Kubernetes' own, and no identity provider's to give.
        if any(grant.asks_rbac for grant in grants) and not user.startswith("system:"):
            namespaces += await self._by_rbac(user, [g for g in groups if g[:7] != "system:"])
        return _team(user, namespaces)

    async def _by_rbac(self, user: str, groups: Sequence[str]) -> tuple[str, ...]:
        if not (rights := self.auth.authenticator.rights):
            raise ApiError(Code.UNAVAILABLE, "the server has not reached the cluster yet")
        try:
            among = partial(self._backend.read_all, sight.namespaces)
            return await rights.namespaces(user, (*groups, _SIGNED_IN), among)
        except (UndecidedError, StoreError) as error:
            raise ApiError(Code.UNAVAILABLE, str(error)) from None


def _team(name: str, namespaces: Sequence[str]) -> Identity:
    if not namespaces:  # an empty list of incidents would read as all is well
        raise ApiError(Code.FORBIDDEN, f"{name} may get pods/log in no namespace that has a job")
    return Identity(Role.TEAM, name, tuple(sorted(set(namespaces))))
