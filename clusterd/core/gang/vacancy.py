"""With no platform only a person can replace a pod, so one is asked as soon as that is known."""

from collections.abc import Collection

from clusterd.core import casebook
from clusterd.core.context import Context
from clusterd.core.gang.model import Gang, GangPhase
from clusterd.core.gang.tally import Tally
from clusterd.core.state import Job

_START = "start a launcher "
# More are not named, or each launcher that comes would change the orders of all.
_NAMED = 8


def _broken(job: Job, tally: Tally) -> dict[int, str]:
    return {job.roster.pods[uid].rank or 0: text for uid, text in tally.broken.items()}


def _time_of_day(moment: float) -> str:
    minutes, seconds = divmod(int(moment), 60)
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02} UTC"


def _deadline(cx: Context, job: Job, gang: Gang) -> float | None:
    if gang.stop is None:
        return gang.entered + cx.waits.report_timeout
    since = gang.stop.waiting_since
    return None if since is None else since + job.policy.replacement_timeout


def _which(seats: Collection[int]) -> str:
    if len(seats) > _NAMED:
        return "for each --node-rank that lacks one"
    return " and one ".join(f"with --node-rank {seat}" for seat in sorted(seats))


def _asked(cx: Context, job: Job) -> str:
    incident = casebook.incident_of(cx, job)
    return incident.needs_person if incident and incident.needs_person.startswith(_START) else ""


def ask_for_person(cx: Context, job: Job, gang: Gang, tally: Tally) -> None:
    broken = _broken(job, tally)
    # Until every launcher has halted, one that is absent may only be dialling again.
    seats = tally.vacant if gang.stop and gang.stop.strategy else broken.keys()
    if seats and tally.unheard and _asked(cx, job):
        return
    if seats and (gang.stop or gang.phase is GangPhase.GATHERING):
        where = " on another machine" if broken else ""
        deadline = _deadline(cx, job, gang)
        when = f" by {_time_of_day(deadline)}" if deadline else ""
        casebook.ask_for_person(cx, job, f"{_START}{_which(seats)}{where}{when}")
    elif _asked(cx, job):
        casebook.ask_for_person(cx, job, "")


def reasons(cx: Context, job: Job, gang: Gang) -> tuple[str, dict[str, str]]:
    """What launchers that wait are to print: all of them, and by id those on faulty hardware."""
    if not (job.tally and (asked := _asked(cx, job))):
        return gang.reason, {}
    need = f"A person must {asked}."
    own = {
        gang.seats[seat]: f"This launcher's own hardware is faulty: {text}. {need}"
        for seat, text in _broken(job, job.tally).items()
        if seat in gang.seats
    }
    return f"{gang.reason} {need}".lstrip(), own
