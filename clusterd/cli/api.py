"""A client of the REST API. Its errors end the command."""

import getpass
import http.client
import json
import os
import socket
import ssl
from collections.abc import Callable
from typing import Any, NoReturn
from urllib.parse import urlencode, urlsplit

from clusterd.access.credentials import Credentials
from clusterd.cli.exits import FAILURE, WRONG_USE, fail
from clusterd.cli.output import plain

TIMEOUT = 30
# The server's own setting, so that a command in its pod needs nothing more.
TOKEN_VARIABLE = "CLUSTERD_OPERATOR_TOKEN"
_PAGE = 500
_KEYS = {"items", "headline", "sentences", "message"}  # each answer that we ask for has one


def _default_place() -> str:
    host = os.environ.get("POD_IP") or "127.0.0.1"
    port = os.environ.get("CLUSTERD_HTTP_PORT", "")
    return f"{f'[{host}]' if ':' in host else host}:{port if port.isdigit() else 8080}"


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


class _SecureConnection(http.client.HTTPConnection):
    """The standard one cannot expect another name than the one that it dials."""

    default_port = 443

    def __init__(self, place: str, context: ssl.SSLContext, name: str) -> None:
        super().__init__(place, timeout=TIMEOUT)
        self._tls, self._name = context, name

    def connect(self) -> None:
        plain_socket = socket.create_connection((self.host, self.port), TIMEOUT)
        self.sock = self._tls.wrap_socket(plain_socket, server_hostname=self._name or self.host)


def _authorization(credentials: Credentials) -> dict[str, str]:
    token = credentials.token() or os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token.isprintable():
        raise ValueError(f"{TOKEN_VARIABLE} holds a character that no token has")
    return {"Authorization": f"Bearer {token.encode().decode('latin-1')}"} if token else {}


class Api:
    def __init__(self, url: str | None) -> None:
        try:
            credentials = Credentials.from_environment()
            self._headers = _authorization(credentials)
        except ValueError as error:
            fail(error, WRONG_USE)
        url, scheme = (url or _default_place()).strip(), "https" if credentials.uses_tls else "http"
        kinds: dict[str, Callable[[str], http.client.HTTPConnection]] = {
            "http": lambda place: http.client.HTTPConnection(place, timeout=TIMEOUT),
            "https": lambda place: _SecureConnection(
                place, credentials.certificates().context, credentials.server_name
            ),
        }
        try:
            parts = urlsplit(url if "://" in url else f"{scheme}://{url}")
            if not parts.hostname or parts.username or parts.port == 0:
                raise ValueError(url)
            self._connection = kinds[parts.scheme](parts.netloc)
        except (KeyError, ValueError, http.client.InvalidURL):
            fail("the server's URL must be like http://HOST:8080", WRONG_USE)
        self._url, self._prefix = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")

    def get(self, path: str, **query: object) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self._call("GET", f"{path}?{urlencode(given, errors='replace')}", None, {})

    def listed(self, path: str, limit: int, **query: object) -> dict[str, Any]:
        """Up to `limit` items, from as many pages as that takes."""
        items: list[Any] = []
        cursor = None
        while True:
            page = self.get(path, **query, limit=min(_PAGE, limit - len(items)), cursor=cursor)
            items, cursor = items + page["items"], page["next"]
            if cursor is None or len(items) >= limit:
                return {"items": items, "next": cursor}

    def order(self, name: str, reason: str, **fields: object) -> Any:
        headers = {"Content-Type": "application/json"}
        body = json.dumps({"who": _user(), "reason": reason, **fields})
        return self._call("POST", name, body, headers)

    def _call(self, method: str, path: str, body: str | None, headers: dict[str, str]) -> Any:
        headers = headers | self._headers
        try:
            self._connection.request(method, f"{self._prefix}/api/v1/{path}", body, headers)
            response = self._connection.getresponse()
            data = response.read()
        except http.client.BadStatusLine as error:
            what = "hung up" if isinstance(error, OSError) else "does not speak HTTP"
            fail(f"{self._url} {what}; is that the server's HTTP port, with the right scheme?")
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = plain(getattr(error, "strerror", None) or error)
            fail(f"cannot reach the server at {self._url}: {cause}; --url names another")
        try:
            answer = json.loads(data)
            if response.status == 200 and _KEYS & answer.keys():
                return answer
            self._refused(answer["error"]["code"], answer["error"]["message"])
        except (ValueError, KeyError, TypeError, AttributeError):
            fail(f"{self._url} answered {response.status}, and not as clusterd does")

    def _refused(self, code: str, message: str) -> NoReturn:
        hint = f"; set {TOKEN_VARIABLE} or CLUSTERD_TOKEN" if code == "unauthorized" else ""
        if code == "not-found" and self._prefix.endswith("/api/v1"):
            hint = "; give the server's URL without /api/v1"
        fail(plain(message) + hint, WRONG_USE if code == "invalid" else FAILURE)
