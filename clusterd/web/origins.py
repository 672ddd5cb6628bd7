"""Where an order may come from."""

import ipaddress
from urllib.parse import urlsplit

from starlette.requests import Request

from clusterd.web.errors import ApiError, Code

_FORWARDED = ("forwarded", "x-forwarded-for", "x-real-ip")


def _address(text: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text or "")
    except ValueError:
        return None


def _is_from_this_machine(request: Request) -> bool:
    if request.client is None or any(name in request.headers for name in _FORWARDED):
        return False
    peer = _address(request.client.host)
    return bool(peer and (peer.is_loopback or peer == _address(request.scope["server"][0])))


def _is_from_another_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _names_an_address(request: Request) -> bool:
    """A site can point its own name at this machine, and is then of the same origin."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname
    except ValueError:
        return False
    return host == "localhost" or _address(host) is not None


def check_write(request: Request, asks_token: bool) -> None:
    if _is_from_another_site(request):
        raise ApiError(Code.FORBIDDEN, "another web site cannot make changes here")
    if not asks_token and not (_is_from_this_machine(request) and _names_an_address(request)):
        raise ApiError(
            Code.FORBIDDEN,
            "until operator_token or other tokens are set, "
            "changes are taken only from the server's own machine, "
            "addressed by IP or as localhost",
        )
