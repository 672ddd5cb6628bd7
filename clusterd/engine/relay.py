"""A standby passes operators' requests to the leader through the database.

So replicas need no way to reach one another, and no trust in one another beyond the database's.
"""

import asyncio
import contextlib
from typing import Protocol

from clusterd.core.model.events import OperatorRequest, Reply, Status
from clusterd.engine.port import PendingError, Port, StoreError, UnavailableError

PERIOD = 0.25
PATIENCE = 5

_LOOK = "the journal will tell whether it was carried out"


class ForwardedRequests(Protocol):
    """The table of forwarded requests. Its methods block, and may raise StoreError."""

    def put(self, request: OperatorRequest) -> int:
        """Raises PendingError if it cannot tell whether the request is there."""

    def withdraw(self, number: int) -> bool:
        """Returns False if the leader has taken the request."""

    def take(self, max_age: float) -> list[tuple[int, OperatorRequest]]:
        """Returns the requests that wait. Each is given out only once."""

    def answer(self, number: int, reply: Reply) -> None: ...

    def reply(self, number: int) -> Reply | None: ...


async def pass_on(forwarded: ForwardedRequests, request: OperatorRequest) -> Reply:
    """Forwards a request, and fails only if the leader can no longer take it."""
    try:
        async with asyncio.timeout(PATIENCE):
            number = await asyncio.to_thread(forwarded.put, request)
    except StoreError as error:
        raise UnavailableError(str(error)) from None
    except TimeoutError:
        raise PendingError(f"the database does not answer; {_LOOK}") from None
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE + 1):
            return await _reply(forwarded, number)
    with contextlib.suppress(StoreError, TimeoutError):
        async with asyncio.timeout(PATIENCE):
            is_withdrawn = await asyncio.to_thread(forwarded.withdraw, number)
        if is_withdrawn:
            raise UnavailableError("the leading server did not answer")
    raise PendingError(f"the leading server may have taken it, but has not answered; {_LOOK}")


async def _reply(forwarded: ForwardedRequests, number: int) -> Reply:
    while True:
        await asyncio.sleep(PERIOD)
        with contextlib.suppress(StoreError):
            if reply := await asyncio.to_thread(forwarded.reply, number):
                return reply


async def _carry_out(
    forwarded: ForwardedRequests, engine: Port, number: int, request: OperatorRequest
) -> None:
    try:
        reply = await engine.ask(request)
    except PendingError:
        return  # the standby says so in time
    except UnavailableError as error:
        reply = Reply(Status.LOADING, str(error))
    with contextlib.suppress(StoreError):
        await asyncio.to_thread(forwarded.answer, number, reply)


async def serve(forwarded: ForwardedRequests, engine: Port) -> None:
    while True:
        await asyncio.sleep(PERIOD)
        with contextlib.suppress(StoreError):
            taken = await asyncio.to_thread(forwarded.take, PATIENCE)
            await asyncio.gather(*(_carry_out(forwarded, engine, *one) for one in taken))
