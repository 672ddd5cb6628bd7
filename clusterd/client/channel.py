"""Finds the server from inside a training container, and opens a channel to it."""

import contextlib
import os
from typing import Any

import grpc

from clusterd.access import channels
from clusterd.access.addresses import join_host_port
from clusterd.access.credentials import Credentials


class _Bearer(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """Adds the token to each call. gRPC's call credentials refuse a cleartext channel."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._metadata = channels.metadata(credentials)

    def _intercept(self, *call: Any, **_: Any) -> Any:
        continuation, details, request = call
        with contextlib.suppress(ValueError):  # the file is being replaced
            self._metadata = channels.metadata(self._credentials)
        return continuation(details._replace(metadata=self._metadata), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_stream = _intercept


def server_at(host: str) -> str:
    """Returns the server's `HOST:PORT`. Raises ValueError if the credentials cannot be used."""
    credentials, host = Credentials.from_environment(), host.strip("[]")
    variable = "CLUSTERD_GRPC_TLS_PORT" if credentials.uses_tls else "CLUSTERD_GRPC_PORT"
    port = os.environ.get(variable) or credentials.default_grpc_port
    return join_host_port(host, port)


def open_channel(server: str, claim: str = "") -> grpc.Channel:
    """Raises ValueError if the credentials that the environment names cannot be used."""
    credentials = Credentials.from_environment().vouched_for(claim)
    return with_token(channels.connect(server, credentials), credentials)


def with_token(channel: grpc.Channel, credentials: Credentials) -> grpc.Channel:
    if credentials.has_token:
        return grpc.intercept_channel(channel, _Bearer(credentials))
    return channel
