"""Names the caller of a gRPC method, and limits its rate."""

from typing import Any
from urllib.parse import unquote

import grpc

from clusterd.access.addresses import canonical
from clusterd.access.allowances import IdleCallers, TokenBucket


def address_of(peer: str) -> str:
    """Extracts the address from gRPC's `ipv4:ADDRESS:PORT` or `ipv6:%5BADDRESS%5D:PORT`."""
    return canonical(unquote(peer.partition(":")[2].rpartition(":")[0]))


def origin_of(context: grpc.aio.ServicerContext[Any, Any]) -> str:
    """Names the caller for the journal, as in `agent n1 (10.0.0.7)`. The guard sets `identity`."""
    address, identity = address_of(context.peer()), getattr(context, "identity", None)
    return f"{identity} ({address})" if identity else address


class BucketsByAddress:
    """A token bucket for each address, for a method that has a rate limit of its own."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._buckets: IdleCallers[TokenBucket] = IdleCallers()

    def of(self, context: grpc.aio.ServicerContext[Any, Any], name: str = "") -> TokenBucket:
        key = address_of(context.peer()), name
        bucket = self._buckets.take(key) or TokenBucket(self._rate, self._burst)
        self._buckets.put(key, bucket)
        return bucket
