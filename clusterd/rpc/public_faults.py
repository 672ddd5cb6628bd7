"""`PubFault`: faults that outside systems report."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import grpc

from clusterd.core.model.events import PublicFaultsSent, Status
from clusterd.core.model.faults import Level
from clusterd.engine.port import Port, UnavailableError
from clusterd.mindcluster.public_fault_config import PublicFaultConfig
from clusterd.mindcluster.public_faults import Asserted, Claim, Influence, Message, check
from clusterd.rpc.callers import BucketsByAddress, origin_of
from clusterd.rpc.directory import Directory, until_loaded
from clusterd.rpc.subscriptions import Context
from clusterd.wire import public_fault_pb2 as wire
from clusterd.wire import public_fault_pb2_grpc

T = TypeVar("T")

log = logging.getLogger(__name__)
_SLICE = 128  # how many pairs of a fault and a node go to the core at once


class PublicFaultService(public_fault_pb2_grpc.PubFaultServicer):
    """Senders wait for `ready`, so that no withdrawal overtakes the fault that it ends."""

    def __init__(
        self,
        engine: Port,
        directory: Directory,
        config: Callable[[], PublicFaultConfig],
        ready: asyncio.Event,
    ) -> None:
        self._engine, self._directory, self._config, self._ready = engine, directory, config, ready
        self._buckets = BucketsByAddress(rate=1, burst=100)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by sender

    async def SendPublicFault(
        self, request: wire.PublicFaultRequest, context: Context
    ) -> wire.RespStatus:
        sender = request.resource
        if not (sender in self._config().senders and self._buckets.of(context, sender).take()):
            return wire.RespStatus(code=410, info="limiter work by resource failed")
        await until_loaded(self._ready, context)
        try:
            message = await _offload(_size(request), partial(_message, request))
            dropped = await self.accept(message, origin_of(context))
        except ValueError as error:
            return wire.RespStatus(code=409, info=f"check public fault info failed, error: {error}")
        except UnavailableError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        if dropped:
            log.warning("dropped from message %s of %s: %s", request.id, sender, "; ".join(dropped))
        return wire.RespStatus(code=0, info="public fault send successfully")

    async def accept(self, message: Message, origin: str) -> list[str]:
        config = self._config()
        if message.resource not in config.senders:
            raise ValueError(f"{message.resource!r} is not a configured sender")
        serials = self._directory.nodes_by_serial
        # A sender's next message must not overtake the slices of this one.
        async with self._turns[message.resource]:
            slices, dropped = await _offload(
                _size(message), partial(_checked, message, config.levels, serials)
            )
            refusal = ""
            for asserted in slices:
                reply = await self._engine.ask(PublicFaultsSent(tuple(asserted), origin=origin))
                if reply.status in (Status.LOADING, Status.BUSY):
                    raise UnavailableError(reply.text or "the server is still loading")
                if reply.status is not Status.OK:
                    refusal = reply.text or reply.status
        return [*dropped, refusal] if refusal else dropped


def _size(message: Message | wire.PublicFaultRequest) -> int:
    return sum(len(fault.influence) for fault in message.faults[:101])


async def _offload(size: int, work: Callable[[], T]) -> T:
    """Runs large work on a thread: it can take most of a second, and no recovery should wait."""
    return await asyncio.to_thread(work) if size > _SLICE else work()


def _checked(
    message: Message, levels: Mapping[str, Level], nodes_by_serial: Mapping[str, str]
) -> tuple[list[list[Asserted]], list[str]]:
    """Validates a message and slices it. A node is in one slice, so the core judges it once."""
    asserted, dropped = check(message, levels, nodes_by_serial)
    if len(asserted) <= _SLICE:
        return [asserted], dropped
    by_node: defaultdict[str, list[Asserted]] = defaultdict(list)
    for each in asserted:
        by_node[each[0]].append(each)
    slices: list[list[Asserted]] = [[]]
    for of_node in by_node.values():
        if len(slices[-1]) >= _SLICE:
            slices.append([])
        slices[-1] += of_node
    return slices, dropped


def _message(request: wire.PublicFaultRequest) -> Message:
    # One more than is valid is enough for the checks to refuse it.
    claims = [
        Claim(
            fault.faultId,
            fault.faultType,
            fault.faultCode,
            fault.faultTime,
            fault.assertion,
            dict(fault.faultLocation),
            [Influence(on.nodeName, on.nodeSN, on.deviceIds[:33]) for on in fault.influence[:1001]],
            fault.description,
        )
        for fault in request.faults[:101]
    ]
    return Message(request.id, request.timestamp, request.version, request.resource, claims)
