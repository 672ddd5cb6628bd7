"""Options and credentials for gRPC clients. An unusable file raises ValueError."""

from types import ModuleType
from typing import Any

import grpc

from clusterd.access.credentials import Credentials

OPTIONS = (
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A server whose machine has died closes nothing, so only a ping can tell.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),  # internal, but it is what times an unanswered ping
    ("grpc.http2.max_pings_without_data", 0),
    # Our messages are small, and the probe would cost the server a ping for each order.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_http_proxy", 0),
)


def connect(address: str, credentials: Credentials, api: ModuleType = grpc) -> Any:
    """Opens a channel, with TLS if the credentials ask for it. `api` is `grpc` or `grpc.aio`."""
    if not credentials.uses_tls:
        return api.insecure_channel(address, OPTIONS)
    files, name = credentials.certificates(), credentials.server_name
    tls = grpc.ssl_channel_credentials(files.authorities, files.key, files.chain)
    override = [("grpc.ssl_target_name_override", name)] if name else []
    return api.secure_channel(address, tls, [*OPTIONS, *override])


def metadata(credentials: Credentials) -> tuple[tuple[str, str], ...]:
    token = credentials.token()
    return (("authorization", f"Bearer {token}"),) if token else ()
