"""Names a caller in the journal."""

from typing import Any

import grpc

from clusterd.rpc.rates import address_of


def origin_of(context: grpc.aio.ServicerContext[Any, Any]) -> str:
    """As in `agent n1 (10.0.0.7)`. The guard puts a token's owner on the context."""
    address, identity = address_of(context.peer()), getattr(context, "identity", None)
    return f"{identity} ({address})" if identity else address
