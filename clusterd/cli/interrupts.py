"""Lets Ctrl-C kill the process at once, while there is nothing to clean up."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


def make_abrupt() -> bool:
    """Restores SIGINT's default action. Returns False if it is ignored or has another handler."""
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if usual:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return usual


@contextmanager
def abrupt() -> Iterator[None]:
    """Makes Ctrl-C abrupt in a block. An import can print a KeyboardInterrupt and then drop it."""
    changed = make_abrupt()
    try:
        yield
    finally:
        if changed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
