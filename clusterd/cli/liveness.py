"""Serves the port that MindCluster's liveness probe calls."""

import asyncio
import contextlib
import os
import ssl

from clusterd.cli.listeners import bind
from clusterd.cli.wiring import StartError, Wiring

_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
_PROBE_TIMEOUT = 3


async def _answer_probe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    gone = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)
    with contextlib.closing(writer), contextlib.suppress(*gone):
        async with asyncio.timeout(_PROBE_TIMEOUT):
            await reader.readuntil(b"\r\n\r\n")
        writer.write(_OK)


def serve_liveness(wiring: Wiring) -> None:
    settings, tls = wiring.settings, None
    if settings.liveness_port is None:
        return
    if settings.liveness_cert_file:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            tls.load_cert_chain(settings.liveness_cert_file, settings.liveness_key_file)
        except OSError as error:
            files = f"{settings.liveness_cert_file} and {settings.liveness_key_file}"
            raise StartError(f"cannot use {files}: {error.strerror}") from None
    # The kubelet asks the pod's address, even when gRPC is on loopback behind a proxy.
    address = os.environ.get("POD_IP") or settings.address
    listener = bind(address, settings.liveness_port, "the liveness probe")

    async def serve() -> None:
        async with await asyncio.start_server(_answer_probe, sock=listener, ssl=tls) as server:
            await server.serve_forever()

    wiring.standby_work.append(serve())
