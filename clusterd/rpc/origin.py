"""Names a caller in the journal."""

from typing import Any

import grpc

from clusterd.rpc.rates import address_of


def origin_of(context: grpc.aio.ServicerContext[Any, Any]) -> str:
    return address_of(context.peer())
