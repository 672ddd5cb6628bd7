"""Signals and reaps child processes. Scripts that must start fast use it, so it imports little."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Container

CAUGHT = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)

_SET_PDEATHSIG = 1
_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def catch_signals() -> None:
    """Makes the `CAUGHT` signals do nothing but wake a `signal_pipe`."""
    for number in CAUGHT:
        signal.signal(number, lambda *_: None)


def signal_pipe() -> int:
    """Returns a descriptor from which the number of each caught signal can be read."""
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    return signals


def signal_group(group: int, number: int) -> bool:
    """Returns whether any process got the signal."""
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def reap(with_groups: Container[int] = ()) -> dict[int, int]:
    """Returns the exit codes of ended children by pid. It kills the groups of `with_groups`."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid in with_groups:  # before the wait, after which the id may be reused
                signal_group(ended.si_pid, signal.SIGKILL)
            codes[ended.si_pid] = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
    return codes
