"""Makes a probe's queries side by side, so that one that hangs or fails holds up no other."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from clusterd.probing.readings import ProbeError

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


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
        started = {key: self._start(key) for key in wanted if key not in self._late}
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

    def _start(self, key: K) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(self._query(key))
            except Exception as error:
                future.set_exception(error)

        # An executor's thread would keep the process alive while it hangs.
        threading.Thread(target=run, daemon=True).start()
        return future
