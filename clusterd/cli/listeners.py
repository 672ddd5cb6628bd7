"""Binds the server's sockets."""

import contextlib
import logging
import os
import resource
import socket

import grpc

from clusterd.access.addresses import is_loopback, join_host_port
from clusterd.access.http_auth import MAX_CONNECTIONS as HTTP_CONNECTIONS
from clusterd.cli.wiring import StartError
from clusterd.cli.wiring.security import Security
from clusterd.rpc.server import credentials_following, make_server
from clusterd.settings import Settings

log = logging.getLogger(__name__)

_RESERVED_FILES = 256 + HTTP_CONNECTIONS  # 256 for the database, other files and Kubernetes


def _raise_file_limit(connections: int, ports: int) -> int:
    """Raises the limit on open files. Returns how many connections each gRPC port can then have."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = connections * ports + _RESERVED_FILES
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return connections
    soft = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return min(connections, max(soft // 4, soft - _RESERVED_FILES) // ports)


def bind(address: str, port: int, purpose: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise StartError(
            f"cannot serve {purpose} on {join_host_port(address, port)}: {cause}"
        ) from None


class Listeners:
    """Binds the gRPC and HTTP ports, but does not yet serve them."""

    def __init__(self, settings: Settings, security: Security) -> None:
        self._settings, self._security = settings, security
        ports: list[tuple[int, grpc.ServerCredentials | None]] = []
        if settings.cleartext != "off":
            ports.append((settings.grpc_port, None))
        if security.certificates:
            ports.append((settings.grpc_tls_port, credentials_following(security.certificates)))
        most = _raise_file_limit(settings.max_connections, len(ports))
        self.grpc = make_server([security.guard], most)
        self._grpc_ports = [self._listen(*port) for port in ports]
        self.grpc_endpoint = join_host_port(settings.address, self._grpc_ports[0])
        http = bind(settings.address, settings.http_port, "HTTP")
        self.http_sockets = [http]
        if not is_loopback(settings.address):
            # `kubectl port-forward` dials loopback inside the pod.
            with contextlib.suppress(StartError):
                self.http_sockets.append(bind("127.0.0.1", http.getsockname()[1], "HTTP"))
        if most < settings.max_connections:
            log.info("the limit on open files leaves %d connections for each gRPC port", most)

    def _listen(self, port: int, credentials: grpc.ServerCredentials | None) -> int:
        address = self._settings.address
        # gRPC would only say that it failed, not why.
        bind(address, port, "gRPC").close()
        try:
            if credentials:
                return self.grpc.add_secure_port(join_host_port(address, port), credentials)
            return self.grpc.add_insecure_port(join_host_port(address, port))
        except RuntimeError:
            raise StartError(f"cannot serve gRPC on {join_host_port(address, port)}") from None

    def __str__(self) -> str:
        settings, has_tls = self._settings, bool(self._security.certificates)
        scheme = "https" if has_tls and settings.http_tls else "http"
        places = [
            f"{scheme}://{join_host_port(*one.getsockname()[:2])}" for one in self.http_sockets
        ]
        if settings.cleartext != "off":
            places.insert(0, f"gRPC on {self.grpc_endpoint}")
        if has_tls:
            places.append(
                f"gRPC over TLS on {join_host_port(settings.address, self._grpc_ports[-1])}"
            )
        return ", ".join(places)
