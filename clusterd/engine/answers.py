"""Holds replies until their commit. A request that the core has taken is never refused."""

import asyncio

from clusterd.core.model.events import Reply
from clusterd.engine.port import PendingError

# Within this the commit is tried again several times, and no caller has given up.
PENDING_WAIT = 2


class Unanswered:
    def __init__(self) -> None:
        self._replies: dict[asyncio.Future[Reply], Reply] = {}

    def add(self, future: asyncio.Future[Reply], reply: Reply, why: str) -> None:
        self._replies[future] = reply
        asyncio.get_running_loop().call_later(PENDING_WAIT, self._give_up, future, why)

    def answer_all(self) -> None:
        replies, self._replies = self._replies, {}
        for future, reply in replies.items():
            if not future.done():
                future.set_result(reply)

    def _give_up(self, future: asyncio.Future[Reply], why: str) -> None:
        if self._replies.pop(future, None) and not future.done():
            outlook = "it takes effect once that is over, unless this server stops leading first"
            future.set_exception(PendingError(f"{why}; {outlook}"))
