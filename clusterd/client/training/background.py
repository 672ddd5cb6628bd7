"""Work beside the training loop."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class Background:
    """One thread. Unlike an executor's, it cannot keep a process alive by waiting for a peer."""

    def __init__(self, name: str) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._queue = queue.SimpleQueue()
        threading.Thread(target=self._run, name=f"clusterd-{name}", daemon=True).start()

    def _run(self) -> None:
        while job := self._queue.get():
            work, future = job
            del job
            try:
                answer = partial(future.set_result, work())
            except Exception as error:
                answer = partial(future.set_exception, error)
            # Once answered, the script may end. A thread that then frees a tensor aborts it.
            del work
            answer()
            del answer, future

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((work, future))
        return future

    def close(self) -> None:
        self._queue.put(None)


def done(result: object = None) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future
