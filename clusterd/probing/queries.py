"""Makes a probe's queries side by side, so that one that hangs or fails holds up no other."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Generic, TypeVar

from clusterd.probing.readings import ProbeError

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def start_thread(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a daemon thread. A hung executor thread would keep the process alive."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class NoAnswerYetError(ProbeError):
    """The query is still running."""


class Queries(Generic[K, T]):
    """A query that is late is not made again. A later call gets its answer, without waiting."""

    def __init__(self, query: Callable[[K], T], limit: float) -> None:
        self._query = query
        self._limit = limit
        self._late: dict[K, Future[T]] = {}

    def ask(self, keys: Iterable[K]) -> dict[K, T | ProbeError]:
        wanted = dict.fromkeys(keys)
        self._late = {k: late for k, late in self._late.items() if k in wanted or not late.done()}
        started = {k: start_thread(partial(self._query, k)) for k in wanted if k not in self._late}
        wait(started.values(), self._limit)
        self._late |= started
        return {key: self._answer(key) for key in wanted}

    def _answer(self, key: K) -> T | ProbeError:
        if not self._late[key].done():
            return NoAnswerYetError(f"no answer within {self._limit:g} s")
        try:
            return self._late.pop(key).result()
        except ProbeError as error:
            return error
        except OSError as error:
            return ProbeError(str(error))
