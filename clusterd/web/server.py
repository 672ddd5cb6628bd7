"""Runs the status view on the server's own loop."""

import asyncio
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from clusterd.access.addresses import canonical
from clusterd.access.certificates import following
from clusterd.access.http_auth import MAX_CONNECTIONS, MAX_CONNECTIONS_OF_AN_ADDRESS, HttpAuthConfig

REQUEST_WAIT = 10


def _protocol(auth: HttpAuthConfig) -> type[H11Protocol]:
    held: Counter[str] = Counter()

    class Connection(H11Protocol):
        """Limits an address's connections and the wait for a request, which uvicorn does not."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self.app_state = {"has_certificate": bool(transport.get_extra_info("peercert"))}
            self._address = address = canonical(self.client[0]) if self.client else ""
            self._timer = self.loop.call_later(REQUEST_WAIT, self._check_progress, None)
            held[address] += 1
            is_over = held[address] > MAX_CONNECTIONS_OF_AN_ADDRESS
            if is_over and not auth.is_shared(address):
                transport.abort()

        def _check_progress(self, request_before: object) -> None:
            if self.cycle is request_before and self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
                # An open feed is in the state DONE, so it is never cut here.
                self.transport.abort()
            else:
                self._timer = self.loop.call_later(REQUEST_WAIT, self._check_progress, self.cycle)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._timer.cancel()
            held[self._address] -= 1
            if not held[self._address]:
                del held[self._address]

    return Connection


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the server that embeds this one."""
        yield

    async def main_loop(self) -> None:
        """Only waits. uvicorn's own loop wakes ten times a second, to renew the Date header."""
        await asyncio.Future()


async def serve(app: ASGIApp, listeners: list[socket.socket], auth: HttpAuthConfig) -> None:
    """Serves until it is cancelled."""
    config = uvicorn.Config(
        app,
        http=_protocol(auth),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        # Limits and the journal go by the peer's address, which no header may change.
        proxy_headers=False,
        server_header=False,
        date_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = following(auth.certificates) if auth.certificates else None
    server = _EmbeddedServer(config)
    try:
        await server.serve(listeners)
    finally:
        if server.started:
            await server.shutdown(listeners)
