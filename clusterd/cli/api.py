"""A client of the REST API. Its errors end the command."""

import getpass
import http.client
import json
import os
import socket
import ssl
import time
from typing import Any, NoReturn
from urllib.parse import urlencode, urlsplit

from clusterd.access import local_server
from clusterd.access.addresses import join_host_port
from clusterd.access.credentials import Credentials
from clusterd.access.identity import Identity, Role
from clusterd.cli.exits import FAILURE, WRONG_USE, fail, failing_on
from clusterd.cli.output import plain

TIMEOUT = 30
# The server's own setting, so that a command in its pod needs nothing more.
TOKEN_VARIABLE = "CLUSTERD_OPERATOR_TOKEN"
_TOKEN_HINT = "; set CLUSTERD_TOKEN, or run this on the server's machine as the server's user"
_OWN_TOKEN_LIFE = 600
_PAGE = 500
_UNKNOWN = "the order's outcome is unknown; read the journal before you give it again"
# Each answer that we ask for has one of these.
_KEYS = {"items", "headline", "sentences", "message", "phase", "total"}


def _default_place() -> str:
    # In a pod the server is always on loopback, where a port-forward leads too.
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    host = (not in_pod and os.environ.get("POD_IP")) or "127.0.0.1"
    port = os.environ.get("CLUSTERD_HTTP_PORT", "")
    return join_host_port(host, port if port.isdigit() else 8080)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid-{os.getuid()}"


class _SecureConnection(http.client.HTTPConnection):
    """Checks the certificate against a given name. `HTTPSConnection` only checks the host's."""

    default_port = 443

    def __init__(self, place: str, context: ssl.SSLContext, name: str) -> None:
        super().__init__(place, timeout=TIMEOUT)
        self._tls, self._name = context, name

    def connect(self) -> None:
        plain_socket = socket.create_connection((self.host, self.port), TIMEOUT)
        self.sock = self._tls.wrap_socket(plain_socket, server_hostname=self._name or self.host)


def _given_token(credentials: Credentials) -> str:
    token = credentials.token() or os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token.isprintable():
        raise ValueError(f"{TOKEN_VARIABLE} holds a character that no token has")
    return token


class Api:
    def __init__(self, url: str | None) -> None:
        with failing_on(ValueError, status=WRONG_USE):
            credentials = Credentials.from_environment()
            self._token = _given_token(credentials)
        url = (url or _default_place()).strip()
        try:
            parts = urlsplit(url if "://" in url else f"//{url}")
            if not parts.hostname or parts.username or parts.port == 0:
                raise ValueError(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
            self.local_server = local = local_server.find(parts.hostname, port)
            has_tls = local.has_tls if local else credentials.uses_tls
            scheme = parts.scheme or ("https" if has_tls else "http")
            self._connection = self._connect(scheme, parts.netloc, credentials)
        except (ValueError, http.client.InvalidURL):
            fail("the server's URL must be like http://HOST:8080", WRONG_USE)
        self._url, self._prefix = f"{scheme}://{parts.netloc}", parts.path.rstrip("/")

    def _connect(
        self, scheme: str, place: str, credentials: Credentials
    ) -> http.client.HTTPConnection:
        if scheme == "http":
            return http.client.HTTPConnection(place, timeout=TIMEOUT)
        if scheme != "https":
            raise ValueError(scheme)
        context = credentials.certificates().context
        if self.local_server and not credentials.ca_file:  # its lock file proves who has the port
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return _SecureConnection(place, context, credentials.server_name)

    @property
    def url(self) -> str:
        return self._url + self._prefix

    def own_token(self, role: Role, expiry: int) -> str:
        """Issues a token in this user's name, with the local server's secret."""
        assert self.local_server
        try:
            keyring = self.local_server.keyring()
            return keyring.issue(Identity(role, "-".join(_user().split())), expiry)
        except ValueError as error:
            fail(error)

    def _authorization(self) -> dict[str, str]:
        token = self._token
        if self.local_server and not token:
            token = self.own_token(Role.OPERATOR, int(time.time()) + _OWN_TOKEN_LIFE)
        return {"Authorization": f"Bearer {token.encode().decode('latin-1')}"} if token else {}

    def close(self) -> None:
        """The next request connects again."""
        self._connection.close()

    def asks_for_token(self) -> bool:
        return self._exchange("GET", "summary", None, {})[0] == http.client.UNAUTHORIZED

    def get(self, path: str, **query: object) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self._call("GET", f"{path}?{urlencode(given, errors='replace')}", None, {})

    def listed(self, path: str, limit: int, **query: object) -> dict[str, Any]:
        """Fetches up to `limit` items, from as many pages as that takes."""
        items: list[Any] = []
        cursor = None
        while len(items) < limit:
            page = self.get(path, **query, limit=min(_PAGE, limit - len(items)), cursor=cursor)
            items += page["items"]
            if (cursor := page["next"]) is None:
                break
        for kind in ("job", "node"):
            if query.get(kind) and not items:  # a typing error must not read as all clear
                self.get("why", subject=query[kind], kind=kind)
        return {"items": items, "next": cursor}

    def order(self, name: str, reason: str, **fields: object) -> Any:
        headers = {"Content-Type": "application/json"}
        body = json.dumps({"who": _user(), "reason": reason, **fields})
        return self._call("POST", name, body, headers)

    def _exchange(
        self, method: str, path: str, body: str | None, headers: dict[str, str]
    ) -> tuple[int, bytes]:
        is_sent = False
        try:
            self._connection.request(method, f"{self._prefix}/api/v1/{path}", body, headers)
            is_sent = True
            response = self._connection.getresponse()
            return response.status, response.read()
        except http.client.BadStatusLine as error:
            what = "hung up" if isinstance(error, OSError) else "does not speak HTTP"
            hint = "is that the server's HTTP port, with the right scheme?"
            is_order = method == "POST" and isinstance(error, OSError)
            fail(f"{self._url} {what}; {hint}" + f" If so, {_UNKNOWN}" * is_order)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            if is_sent and method == "POST":
                fail(f"{self._url} did not answer, so {_UNKNOWN}")
            cause = plain(getattr(error, "strerror", None) or error)
            fail(f"cannot reach the server at {self._url}: {cause}; --url names another")

    def _call(self, method: str, path: str, body: str | None, headers: dict[str, str]) -> Any:
        status, data = self._exchange(method, path, body, headers | self._authorization())
        try:
            answer = json.loads(data)
            if status == 200 and _KEYS & answer.keys():
                return answer
            self._refused(answer["error"]["code"], answer["error"]["message"])
        except (ValueError, KeyError, TypeError, AttributeError):
            fail(f"{self._url} answered {status}, and not as clusterd does")

    def _refused(self, code: str, message: str) -> NoReturn:
        hint = _TOKEN_HINT if code == "unauthorized" else ""
        if code == "not-found" and self._prefix.endswith("/api/v1"):
            hint = "; give the server's URL without /api/v1"
        fail(plain(message) + hint, WRONG_USE if code == "invalid" else FAILURE)
