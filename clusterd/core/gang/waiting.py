"""Waits for launchers, in which the server's own delay does not count."""

from clusterd.core.context import Context
from clusterd.core.gang.tally import Tally

_LOOKS = 10
_LATE = 1


def _note_lateness(cx: Context, tally: Tally) -> None:
    if cx.now > tally.look_due + _LATE:
        tally.quiet_since = cx.now


def watch(cx: Context, tally: Tally, quiet: float) -> None:
    """Between two spells of one wait, so that the gap is not taken for the server's delay."""
    _note_lateness(cx, tally)
    tally.look_due = cx.now + quiet / _LOOKS
    cx.reached(tally.look_due)


def note_return(cx: Context, tally: Tally, seat: int) -> None:
    """It may only now get its orders. That counts once, or it could put off a wait for ever."""
    if seat not in tally.returned:
        tally.returned.add(seat)
        tally.quiet_since = cx.now


def is_over(cx: Context, tally: Tally, deadline: float, quiet: float) -> bool:
    """Only once there has also been no news for `quiet` seconds, with the server on time.

    While launchers answer, the rest may be in a queue, and so may their orders. A server that is
    held up hears nothing at all, so it looks at the job now and then to see whether it is.
    """
    if not cx.reached(deadline - quiet):
        return False
    _note_lateness(cx, tally)
    end = max(deadline, tally.quiet_since + quiet)
    tally.look_due = max(cx.now, min(end, cx.now + quiet / _LOOKS))
    cx.reached(tally.look_due)
    return cx.reached(end)


def is_overdue(cx: Context, tally: Tally, deadline: float) -> bool:
    """For a deadline that harms the job, as `Context.overdue` is."""
    quiet = min(cx.waits.client_return_wait, cx.waits.report_timeout)
    return not cx.world.platform_lost and is_over(cx, tally, deadline, quiet)


def mind_the_missing(cx: Context, tally: Tally) -> None:
    if tally.awaits_missing and not cx.world.platform_lost:
        wait = cx.waits.client_return_wait
        end = tally.awake_since + wait
        is_up = is_over(cx, tally, end, wait) if tally.missing else cx.reached(end)
        tally.awaits_missing = not is_up
