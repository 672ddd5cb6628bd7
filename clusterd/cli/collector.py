"""Keeps Python's cycle collector from walking the whole cluster again and again."""

import gc

from clusterd.core.effects import CaughtUp, Effect

_YOUNG = 700, 10
# A full collection stops the server for up to a second, so it waits for 350,000 new objects.
_SELDOM = 50
_NEVER = 10**9


def expect_growth() -> None:
    """While a cluster is read in, full collections would take a quarter of the time for nothing."""
    gc.set_threshold(*_YOUNG, _NEVER)


def settle() -> None:
    """What is there now is freed by its reference count, or lives for good."""
    gc.freeze()
    gc.set_threshold(*_YOUNG, _SELDOM)


def settle_when_caught_up(effect: Effect) -> None:
    if isinstance(effect, CaughtUp):
        settle()
