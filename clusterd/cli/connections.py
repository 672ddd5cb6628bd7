"""Keeps one address from holding all of the server's connections.

gRPC can limit connections only in all, and tells of none. So when the process has come to hold
many more descriptors than at the last look, its sockets are counted by peer, and the excess cut.
"""

import asyncio
import contextlib
import logging
import os
import resource
import socket
import time
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from clusterd.access.addresses import Addresses, canonical

log = logging.getLogger(__name__)

LOOK_PERIOD = 0.5
RECOUNT_PERIOD = 60
_SLICE = 64
_RESERVE = 256  # descriptors for the database, files and Kubernetes


def make_room(wanted: int, ports: int, others: int) -> int:
    """Raises the limit on descriptors. Returns how many connections each port can then have."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted * ports + others + _RESERVE
    if soft != resource.RLIM_INFINITY and soft < needed:
        soft = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return min(wanted, max(soft // 4, soft - others - _RESERVE) // ports)
    return wanted


def _descriptors_held() -> int | None:
    """Linux gives the count since 6.2."""
    try:
        return Path("/proc/self/fd").stat().st_size or None
    except OSError:
        return None


def _lowest_free_descriptor() -> float:
    """It tells how many are held, unless it is in a gap."""
    try:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    except OSError:
        return float("inf")
    os.close(descriptor)
    return descriptor


@contextlib.contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """No copy is made: closing a copy of SQLite's descriptor would drop its locks."""
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()


class ConnectionLimit:
    def __init__(self, ports: Collection[int], most: int, addresses: Addresses) -> None:
        self._ports, self._most, self._addresses = ports, most, addresses

    async def run(self) -> None:
        held, cut, counted = 0, 0, time.monotonic()
        while True:
            await asyncio.sleep(LOOK_PERIOD)
            exactly = _descriptors_held()
            now_held = exactly or _lowest_free_descriptor()
            held = min(held, exactly or held)
            is_due = held > self._most and time.monotonic() - counted > RECOUNT_PERIOD
            # A cut frees low descriptors, which hide those that were opened meanwhile.
            if cut or is_due or now_held > max(self._most, held + self._most // 8):
                (held, cut), counted = await self._sweep(), time.monotonic()

    async def _sweep(self) -> tuple[int, int]:
        """Returns how many descriptors are left, and how many were cut."""
        try:
            descriptors = sorted(map(int, await asyncio.to_thread(os.listdir, "/proc/self/fd")))
        except OSError:
            return 0, 0
        counts: Counter[str] = Counter()
        for start in range(0, len(descriptors), _SLICE):
            for descriptor in descriptors[start : start + _SLICE]:
                with contextlib.suppress(OSError), _borrowed(descriptor) as connection:
                    self._count(connection, counts)
            await asyncio.sleep(0)
        excess = {address: n - self._most for address, n in counts.items() if n > self._most}
        for address, count in list(excess.items())[:5]:
            log.warning("cut %d connections of %s, which may have %d", count, address, self._most)
        cut = sum(excess.values())
        return len(descriptors) - cut, cut

    def _count(self, connection: socket.socket, counts: Counter[str]) -> None:
        if connection.family not in (socket.AF_INET, socket.AF_INET6):
            return
        peer = connection.getpeername()
        address = canonical(peer[0])
        if connection.getsockname()[1] not in self._ports or self._addresses.is_shared(address):
            return
        counts[address] += 1
        # gRPC's threads may have closed the descriptor meanwhile, and used its number again.
        if counts[address] > self._most and connection.getpeername() == peer:
            connection.shutdown(socket.SHUT_RDWR)
