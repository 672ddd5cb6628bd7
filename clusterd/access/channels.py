"""Options and credentials for gRPC clients. An unusable file raises ValueError."""

import grpc

from clusterd.access.credentials import Credentials

Pairs = tuple[tuple[str, str], ...]

OPTIONS = (
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A server whose machine has died closes nothing, so only a ping can tell.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),  # internal, but it is what times an unanswered ping
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
)


def tls(credentials: Credentials) -> grpc.ChannelCredentials:
    files = credentials.certificates()
    return grpc.ssl_channel_credentials(files.authorities, files.key, files.chain)


def tls_options(credentials: Credentials) -> Pairs:
    name = credentials.server_name
    return (("grpc.ssl_target_name_override", name),) if name else ()


def metadata(credentials: Credentials) -> Pairs:
    token = credentials.token()
    return (("authorization", f"Bearer {token}"),) if token else ()
