"""Sends requests to the API server. Callers decode only the fields that they need."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Generic, TypeVar

import aiohttp
import msgspec

from clusterd import __version__
from clusterd.access.allowances import TokenBucket
from clusterd.bounds import clean_text
from clusterd.kubeclient.credentials import Credentials, CredentialsError
from clusterd.kubeclient.objects import Resource

T = TypeVar("T")

UNREACHABLE = 0
_TRANSIENT = (
    UNREACHABLE,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_MANY_REQUESTS,
)
_CONNECT_TIMEOUT = 5
_REQUEST_TIMEOUT = 30
_PROMPT_LINES = 1, 30  # the rate and burst of single lines that are read without a pause


NODES = Resource("Node", "/api/v1", "nodes")
PODS = Resource("Pod", "/api/v1", "pods")
CONFIG_MAPS = Resource("ConfigMap", "/api/v1", "configmaps")


class ApiError(Exception):
    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status  # an HTTP status, or UNREACHABLE
        self.retry_after = retry_after

    @property
    def may_pass(self) -> bool:
        return self.status in _TRANSIENT or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR


class NotFoundError(ApiError):
    pass


class _List(msgspec.Struct, Generic[T]):
    items: list[T] = []


class Status(msgspec.Struct):
    """The body of an error response."""

    code: int = 0
    message: str = ""

    def __post_init__(self) -> None:
        self.message = clean_text(self.message)  # an admission webhook may say anything


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._session = aiohttp.ClientSession(
            # The write queue bounds the requests, and a watch must never wait for a connection.
            connector=aiohttp.TCPConnector(ssl=credentials.tls, limit=0, keepalive_timeout=60),
            headers={
                "User-Agent": f"clusterd/{__version__}",
                "Accept": "application/json",
                "Accept-Encoding": "identity",  # inside a cluster, gzip costs more than it saves
            },
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, body: object = None, query: Mapping[str, str] | None = None
    ) -> bytes:
        """Raises ApiError. A PATCH is a JSON merge patch, but strategic on a pod or a status."""
        timeout = aiohttp.ClientTimeout(total=_REQUEST_TIMEOUT, connect=_CONNECT_TIMEOUT)
        async with self._exchange(method, path, body, query, timeout) as response:
            return await response.read()

    async def get(self, path: str, kind: type[T]) -> T:
        return msgspec.json.decode(await self.request("GET", path), type=kind)

    async def select(self, path: str, kind: type[T], **query: str) -> list[T]:
        """Lists a few objects in one request. Unlike `get`, it needs only the right to list."""
        body = await self.request("GET", path, query=query)
        return msgspec.json.decode(body, type=_List[kind]).items  # type: ignore[valid-type]

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], silence: float, may_lag: float = 0
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """Yields the lines of a response in the batches that they arrive in."""
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT, sock_read=silence)
        async with self._exchange("GET", path, None, query, timeout) as response:
            yield _lines(response, may_lag)

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        is_strategic = path.endswith("/status") or path.rpartition("/")[0].endswith("/pods")
        patch = "strategic-merge-patch" if is_strategic else "merge-patch"
        media = f"application/{patch}+json" if method == "PATCH" else "application/json"
        try:
            async with self._session.request(
                method,
                credentials.server + path,
                params=query,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": media, **await credentials.headers()},
                timeout=timeout,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
            ) as response:
                if response.status == HTTPStatus.UNAUTHORIZED:
                    credentials.rejected()
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise await _failure(response)
                yield response
        except (aiohttp.ClientError, OSError, CredentialsError) as error:
            cause = str(error) or "it timed out"
            raise ApiError(UNREACHABLE, f"cannot reach {credentials.server}: {cause}") from None


async def _failure(response: aiohttp.ClientResponse) -> ApiError:
    try:
        message = msgspec.json.decode(await response.read(), type=Status).message
    except msgspec.DecodeError:
        message = ""
    wait = response.headers.get("Retry-After", "")
    retry_after = min(float(wait), 60) if wait.isdecimal() else 0
    kind = NotFoundError if response.status == HTTPStatus.NOT_FOUND else ApiError
    return kind(response.status, message or f"{response.status} {response.reason}", retry_after)


async def _lines(response: aiohttp.ClientResponse, may_lag: float) -> AsyncIterator[list[bytes]]:
    unfinished: list[bytes] = []
    lone_lines = TokenBucket(*_PROMPT_LINES)
    async for chunk in response.content.iter_any():
        unfinished.append(chunk)
        if b"\n" in chunk:
            *lines, rest = b"".join(unfinished).split(b"\n")
            unfinished = [rest]
            yield lines
            if may_lag and len(lines) == 1 and not lone_lines.take():
                await _pause_reading(response, may_lag)


async def _pause_reading(response: aiohttp.ClientResponse, seconds: float) -> None:
    """Lets lines pile up. Waking for one line costs several times as much as reading it in bulk."""
    transport = response.connection.transport if response.connection else None
    if transport and not transport.is_closing():
        transport.pause_reading()
        try:
            await asyncio.sleep(seconds)
        finally:
            if not transport.is_closing():
                transport.resume_reading()
