"""Refuses orders from another web site, and proxied ones if the server asks for no token."""

import ipaddress
from urllib.parse import urlsplit

from starlette.requests import Request

from clusterd.web.errors import ApiError, Code

_FORWARDED = ("forwarded", "x-forwarded-for", "x-real-ip")


def _is_from_another_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _names_an_address(request: Request) -> bool:
    """Returns whether Host is an IP address or localhost. Other names allow DNS rebinding."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        return host == "localhost" or bool(ipaddress.ip_address(host or ""))
    except ValueError:
        return False


def check_write(request: Request, asks_token: bool) -> None:
    if _is_from_another_site(request):
        raise ApiError(Code.FORBIDDEN, "another web site cannot make changes here")
    # A server that asks for no token listens on loopback only, but a proxy may stand before it.
    is_proxied = any(name in request.headers for name in _FORWARDED)
    if not asks_token and (is_proxied or not _names_an_address(request)):
        raise ApiError(
            Code.FORBIDDEN,
            "until operator_token or other tokens are set, "
            "changes are taken only from the server's own machine, "
            "addressed by IP or as localhost",
        )
