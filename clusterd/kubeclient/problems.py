"""Tracks what cannot be read or written at present."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from clusterd.core.model.events import Event, ProblemSeen

log = logging.getLogger(__name__)
_LONGEST_CAUSE = 500


class Problems:
    """Reports the start and the end of each problem once, to the status view and the log."""

    def __init__(self, post: Callable[[Event], None]) -> None:
        self._post = post
        self._open: dict[str, str] = {}

    def set(self, subject: str, cause: str) -> None:
        """An empty cause withdraws the problem."""
        cause = cause[:_LONGEST_CAUSE]
        if self._open.get(subject, "") == cause:
            return
        if cause:
            self._open[subject] = cause
            log.warning("%s: %r", subject, cause)
        else:
            del self._open[subject]
            log.info("%s: the problem is over", subject)
        self._post(ProblemSeen(subject, cause))

    @contextmanager
    def reading(self, subject: str) -> Iterator[None]:
        """Reports a ValueError in the block as the subject's problem. Success withdraws it."""
        try:
            yield
        except ValueError as error:
            self.set(subject, str(error))
        else:
            self.set(subject, "")
