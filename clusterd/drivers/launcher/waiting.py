"""Waits for launchers, in which the server's own delay does not count."""

from clusterd.core.context import Context
from clusterd.drivers.launcher.index import GroupIndex

_LOOKS = 10
_LATE = 1


def _note_lateness(cx: Context, index: GroupIndex) -> None:
    if cx.now > index.look_due + _LATE:
        index.quiet_since = cx.now


def watch(cx: Context, index: GroupIndex, quiet: float) -> None:
    """Between two spells of one wait, so that the gap is not taken for the server's delay."""
    _note_lateness(cx, index)
    index.look_due = cx.now + quiet / _LOOKS
    cx.reached(index.look_due)


def note_return(cx: Context, index: GroupIndex, pod_rank: int) -> None:
    """It may only now get its orders. That counts once, or it could put off a wait for ever."""
    if pod_rank not in index.returned:
        index.returned.add(pod_rank)
        index.quiet_since = cx.now


def is_over(cx: Context, index: GroupIndex, deadline: float, quiet: float) -> bool:
    """Only once there has also been no news for `quiet` seconds, with the server on time.

    While launchers answer, the rest may be in a queue, and so may their orders. A server that is
    held up hears nothing at all, so it looks at the job now and then to see whether it is.
    """
    if not cx.reached(deadline - quiet):
        return False
    _note_lateness(cx, index)
    end = max(deadline, index.quiet_since + quiet)
    index.look_due = max(cx.now, min(end, cx.now + quiet / _LOOKS))
    cx.reached(index.look_due)
    return cx.reached(end)


def is_overdue(cx: Context, index: GroupIndex, deadline: float) -> bool:
    """For a deadline that harms the job, as `Context.overdue` is."""
    quiet = min(cx.waits.client_return_wait, cx.waits.report_timeout)
    return not cx.world.platform_lost and is_over(cx, index, deadline, quiet)


def mind_the_missing(cx: Context, index: GroupIndex) -> None:
    if index.awaits_missing and not cx.world.platform_lost:
        wait = cx.waits.client_return_wait
        end = index.awake_since + wait
        is_up = is_over(cx, index, end, wait) if index.missing else cx.reached(end)
        index.awaits_missing = not is_up
