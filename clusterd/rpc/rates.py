"""Limits that single methods put on each address."""

from typing import Any
from urllib.parse import unquote

import grpc

from clusterd.access.addresses import canonical
from clusterd.access.allowances import Shelf, TokenBucket


def address_of(peer: str) -> str:
    """From gRPC's `ipv4:ADDRESS:PORT` or `ipv6:%5BADDRESS%5D:PORT`."""
    return canonical(unquote(peer.partition(":")[2].rpartition(":")[0]))


class BucketsByAddress:
    """For a method with a limit of its own."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._buckets: Shelf[TokenBucket] = Shelf()

    def of(self, context: grpc.aio.ServicerContext[Any, Any], name: str = "") -> TokenBucket:
        key = address_of(context.peer()), name
        bucket = self._buckets.take(key) or TokenBucket(self._rate, self._burst)
        self._buckets.put(key, bucket)
        return bucket
