"""Gives a run its own block of loopback addresses, so that several runs can coexist."""

import contextlib
import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass

GRPC_PORT = 8899  # MindIO's and TaskD's clients dial no other
HTTP_PORT = 8080


@dataclass(frozen=True)
class Network:
    prefix: str  # the first three bytes of every address
    grpc_port: int
    http_port: int
    leader_port: int

    @property
    def server(self) -> str:
        return f"{self.prefix}.1"

    def node_address(self, index: int) -> str:
        return f"{self.prefix}.{10 + index}"

    def pod_address(self, index: int) -> str:
        """A pod's successors keep it, as they would keep their Service's."""
        return f"{self.prefix}.{100 + index}"


@contextlib.contextmanager
def reserve_network(leader_port: int, http_port: int | None) -> Iterator[Network]:
    """Picks a free port if a default one is taken. A port that the user chose is kept."""
    with contextlib.ExitStack() as claims:
        blocks = (f"127.{random.randint(16, 254)}.{random.randint(0, 254)}" for _ in range(1000))
        prefix = next(block for block in blocks if _claim(block, claims))
        server = f"{prefix}.1"
        # Frameworks listen on every address, so the leader's port needs a lock of its own.
        ours = _claim(f"port-{leader_port}", claims)
        yield Network(
            prefix,
            grpc_port=_free_port(server, GRPC_PORT),
            http_port=http_port or _free_port(server, HTTP_PORT),
            leader_port=_free_port("", leader_port if ours else 0),
        )


def _claim(name: str, claims: contextlib.ExitStack) -> bool:
    """Locks `name` with an abstract socket, which needs no file and dies with its holder."""
    lock = claims.enter_context(socket.socket(socket.AF_UNIX))
    try:
        lock.bind(f"\0clusterd-run-{name}")
    except OSError:
        return False
    return True


def _free_port(address: str, preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((address, preferred))
        except OSError:
            probe.bind((address, 0))
        return int(probe.getsockname()[1])
