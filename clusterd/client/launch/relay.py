"""Lets a job's other launchers reach this launcher's own server, which stays on loopback."""

import contextlib
import hmac
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from clusterd.access.addresses import join_host_port

_SERVICE, _METHOD = "clusterd.v1.Launchers", "Attend"
_SPARE_STREAMS = 32
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # of several launchers on one host, only one may get the port
    ("grpc.http2.min_ping_interval_without_data_ms", 2_000),
    ("grpc.http2.max_ping_strikes", 0),
]


class Relay:
    """Passes on one method, with the job's token. Raises OSError if it cannot have the port."""

    def __init__(self, host: str, port: int, pods: int, secret: str) -> None:
        self._expected = f"Bearer {secret}".encode() if secret else b""
        # gRPC would only say that it failed, not why.
        socket.create_server((host, port), family=_family(host)).close()
        most = 2 * pods + _SPARE_STREAMS
        self._server = grpc.server(
            ThreadPoolExecutor(most), options=_OPTIONS, maximum_concurrent_rpcs=most
        )
        try:
            self._server.add_insecure_port(join_host_port(host, port))
        except RuntimeError:
            raise OSError("another process took it first") from None

    def start(self, upstream: grpc.Channel) -> None:
        self._upstream = upstream
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            _METHOD: grpc.stream_stream_rpc_method_handler(self._pass_on)
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(_SERVICE, methods)]
        )
        self._server.start()

    def _pass_on(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        given = str(dict(context.invocation_metadata()).get("authorization", "")).encode()
        if self._expected and not hmac.compare_digest(given, self._expected):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "CLUSTERD_JOB_SECRET is not the host's")
        attend: Any = self._upstream.stream_stream(f"/{_SERVICE}/{_METHOD}")
        call = attend(_until_lost(messages))
        context.add_callback(call.cancel)
        try:
            yield from call
        except grpc.RpcError as error:
            context.abort(error.code(), error.details() or "")

    def stop(self, grace: float) -> threading.Event:
        """Admits no more. The event is set once the others have left, or after `grace`."""
        return self._server.stop(grace)


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _until_lost(messages: Iterator[bytes]) -> Iterator[bytes]:
    with contextlib.suppress(grpc.RpcError):
        yield from messages
