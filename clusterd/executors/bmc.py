"""Sends requests to one BMC. Its credentials go to no other address, whatever it answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from ssl import SSLContext
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from clusterd.bounds import clean_text
from clusterd.executors.base import StepError

_TRIES, _TIMEOUT, _LARGEST = 4, 30, 2**20
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600))


class NoAnswerError(StepError):
    """The request may have been carried out even so."""


def dig(value: Any, *keys: str) -> Any:
    """Returns what lies under the keys, or None. BMCs leave out, or null, whatever they like."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class Bmc:
    def __init__(self, session: aiohttp.ClientSession, url: URL, pause: float) -> None:
        self._session, self._origin, self._pause = session, url.origin(), pause
        self.name = f"the BMC at {url.host}"

    async def get(self, link: Any) -> Any:
        """Tries again if it is busy, but not if it refuses: that could lock the account."""
        for left in reversed(range(_TRIES)):
            try:
                status, moved_to, body = await self._send("GET", link)
            except NoAnswerError:
                if not left:
                    raise
            else:
                if status == HTTPStatus.OK:
                    return body
                if moved_to:
                    link = moved_to
                    continue
                if status not in _BUSY:
                    break
            await asyncio.sleep(self._pause)
        raise self._refusal(status, body)

    async def post(self, link: Any, body: object) -> None:
        """Sends it once."""
        status, _, answer = await self._send("POST", link, body)
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._refusal(status, answer)

    def _url(self, link: Any) -> URL:
        with suppress(ValueError, TypeError):
            url = self._origin.join(URL(link))
            if (url.scheme, url.host, url.port) == ("https", self._origin.host, self._origin.port):
                return url.with_user(None)
        raise StepError(f"{self.name} gives a link that is not its own: {str(link)[:100]!r}")

    async def _send(self, method: str, link: Any, body: object = None) -> tuple[int, str, Any]:
        """Returns the status, where a redirect leads, and the body if that is JSON."""
        request = self._session.request(method, self._url(link), json=body, allow_redirects=False)
        try:
            async with request as response:
                text = b""
                while len(text) < _LARGEST and (more := await response.content.read(_LARGEST)):
                    text += more
        except aiohttp.ClientSSLError as error:
            raise StepError(f"TLS with {self.name} has failed: {error.__cause__}") from None
        except (aiohttp.ClientError, OSError) as error:
            is_unsent = isinstance(error, aiohttp.ClientConnectorError) and method == "POST"
            kind = StepError if is_unsent else NoAnswerError
            raise kind(f"{self.name} does not answer: {str(error) or 'it timed out'}") from None
        moved_to = response.headers.get("Location", "") if response.status // 100 == 3 else ""
        try:
            return response.status, moved_to, msgspec.json.decode(text.decode(errors="replace"))
        except (msgspec.DecodeError, RecursionError):
            return response.status, moved_to, None

    def _refusal(self, status: int, body: Any) -> StepError:
        details = as_list(dig(body, "error", "@Message.ExtendedInfo"))
        texts = [dig(one, key) for one in details for key in ("Message", "MessageId")]
        why = next(filter(None, (*texts, dig(body, "error", "message"))), "")
        return StepError(clean_text(f"{self.name} answers {status} {why}".strip(), 400))


@asynccontextmanager
async def connect(
    url: URL, authorization: str, tls: SSLContext | bool, pause: float
) -> AsyncIterator[Bmc]:
    """It opens no Redfish session, of which a BMC has only a few. `pause` is between tries."""
    async with aiohttp.ClientSession(
        # A BMC drops idle connections unannounced, and a POST must not be the one to find out.
        connector=aiohttp.TCPConnector(ssl=tls, force_close=True),
        headers={"Authorization": authorization, "Accept": "application/json"},
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT),
    ) as session:
        yield Bmc(session, url, pause)
