"""The gRPC server, with the transport settings that MindCluster's clients count on."""

import logging
from collections.abc import Sequence

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from clusterd.access.certificates import Certificates
from clusterd.access.watched import Watched
from clusterd.rpc.permissions import RULES

_MIB = 1024 * 1024
_MOST_WAITING_CALLS = 16_384
_OPTIONS = {
    "grpc.max_receive_message_length": 4 * _MIB,
    "grpc.max_send_message_length": 8 * _MIB,
    "grpc.max_concurrent_streams": 1024,
    # What a stream may send ahead of our reading. Probing would let it grow to many MiB.
    "grpc.http2.lookahead_bytes": 64 * 1024,
    "grpc.http2.bdp_probe": 0,
    # After a restart all agents call at once. Past 1,000, gRPC would have them start over.
    "grpc.server.max_pending_requests": _MOST_WAITING_CALLS,
    "grpc.server.max_pending_requests_hard_limit": _MOST_WAITING_CALLS,
    "grpc.enable_channelz": 0,  # it keeps records on each connection that nobody reads
    "grpc.server_handshake_timeout_ms": 20_000,
    # Closes a connection that has had no call open for so long. A call that starts at that very
    # moment could fail, so this is well past the 30 minutes after which gRPC clients hang up.
    "grpc.max_connection_idle_ms": 3_600_000,
    # Otherwise a second server would share the port instead of failing.
    "grpc.so_reuseport": 0,
    "grpc.keepalive_time_ms": 60_000,
    "grpc.keepalive_timeout_ms": 5_000,
    "grpc.http2.ping_timeout_ms": 10_000,  # internal, but it is what times an unanswered ping
    # Some clients ping every 3 s, even with no call open.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 2_000,
    "grpc.http2.max_ping_strikes": 0,
    "grpc.http2.max_pings_without_data": 0,
}


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops the traceback that gRPC logs when a caller hangs up during its answer."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


def make_server(
    interceptors: Sequence[grpc.aio.ServerInterceptor] = (), max_connections: int = 1024
) -> grpc.aio.Server:
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    options = _OPTIONS | {"grpc.max_allowed_incoming_connections": max_connections}
    server = grpc.aio.server(options=list(options.items()), interceptors=interceptors)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    reflection.enable_server_reflection({method.split("/")[1] for method in RULES}, server)
    return server


def credentials_following(watched: Watched[Certificates]) -> grpc.ServerCredentials:
    """Returns credentials that use the newest certificates for each handshake."""
    in_use = watched.value

    def configuration() -> grpc.ServerCertificateConfiguration:
        assert in_use.key and in_use.chain
        pairs = [(in_use.key, in_use.chain)]
        return grpc.ssl_server_certificate_configuration(pairs, in_use.authorities)

    def newer() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        if in_use is watched.value:
            return None
        in_use = watched.value
        return configuration()

    is_mutual = in_use.authorities is not None
    return grpc.dynamic_ssl_server_credentials(configuration(), newer, is_mutual)  # type: ignore[arg-type]
