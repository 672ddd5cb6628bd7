"""Deadlines for launchers, which do not count time in which the server itself was slow."""

from clusterd.core.context import Context

from .index import GroupIndex

_CHECKS = 10
_LATE = 1


def _note_lateness(cx: Context, index: GroupIndex) -> None:
    if cx.now > index.check_due + _LATE:
        index.quiet_since = cx.now


def watch(cx: Context, index: GroupIndex, quiet: float) -> None:
    """Keeps the probe for lateness running between two waits, or the gap would count as late."""
    _note_lateness(cx, index)
    index.check_due = cx.now + quiet / _CHECKS
    cx.reached(index.check_due)


def note_return(cx: Context, index: GroupIndex, pod_rank: int) -> None:
    """Extends the wait for a launcher that has reconnected, but only once per stop."""
    if pod_rank not in index.returned:
        index.returned.add(pod_rank)
        index.quiet_since = cx.now


def is_over(cx: Context, index: GroupIndex, deadline: float, quiet: float) -> bool:
    """Returns whether the deadline has passed, and `quiet` seconds without news too.

    While launchers answer, the rest may be in a queue, and so may their orders. A server that is
    held up hears nothing at all, so short timers check whether it is running on time.
    """
    if not cx.reached(deadline - quiet):
        return False
    _note_lateness(cx, index)
    end = max(deadline, index.quiet_since + quiet)
    index.check_due = max(cx.now, min(end, cx.now + quiet / _CHECKS))
    cx.reached(index.check_due)
    return cx.reached(end)


def is_overdue(cx: Context, index: GroupIndex, deadline: float) -> bool:
    """Like `is_over`, for a deadline that harms the job. See `Context.overdue`."""
    quiet = min(cx.waits.client_return_wait, cx.waits.report_timeout)
    return not cx.world.platform_lost and is_over(cx, index, deadline, quiet)


def await_missing(cx: Context, index: GroupIndex) -> None:
    if index.awaits_missing and not cx.world.platform_lost:
        wait = cx.waits.client_return_wait
        end = index.awake_since + wait
        is_up = is_over(cx, index, end, wait) if index.missing else cx.reached(end)
        index.awaits_missing = not is_up
