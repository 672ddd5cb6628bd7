"""Tells the first cause from its echoes, and from errors that the job survived."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from clusterd.diagnosis.rules import UNKNOWN, Role, Rules
from clusterd.diagnosis.scan import SIGNS_KEPT, Hit, Scan

_TIERS = (
    (Role.CAUSE, Role.EXCEPTION, Role.LINK),
    (Role.SYMPTOM, Role.ECHO),
    (Role.HINT,),
    (Role.VAGUE,),
    (Role.STOP,),  # what follows from it has been dropped by then
    (Role.ENDING,),
)
_BAR = re.compile(r"(?:\||━) *(\d+/\d+) ")
_LONG_AFTER = 120  # seconds: longer than a job's other ranks go on without one of them
_ANOTHER_DAY = 24 * 3600
_DRIVER_LAG = 60  # a program may stumble over a broken device before the driver reports it
_TIMEOUT_LAG = 10  # a rank that times out closes its connections before it says so


@dataclass(frozen=True)
class Ranking:
    first: Hit | None
    unresolved: list[Hit]
    survived: list[Hit]


def rank_hits(scans: Sequence[Scan], rules: Rules, failed: bool) -> Ranking:
    unresolved: list[Hit] = []
    survived: list[Hit] = []
    for scan in scans:
        ended_badly = failed or any(not _survived(hit, scan, False) for hit in scan.hits)
        for hit in scan.hits:
            (survived if _survived(hit, scan, ended_badly) else unresolved).append(hit)
    latest = max((hit.time for hit in unresolved if hit.time), default=0)
    survived += [hit for hit in unresolved if hit.time and hit.time < latest - _ANOTHER_DAY]
    unresolved = [hit for hit in unresolved if not hit.time or hit.time >= latest - _ANOTHER_DAY]
    if not unresolved:
        # A full disk or a broken device is still there, though the job went on.
        unresolved = [
            hit
            for hit in survived
            if hit.rule.role is Role.CAUSE and _blames(hit, rules) == "infrastructure"
        ]
    by_file = defaultdict(list)
    for hit in unresolved:
        by_file[hit.file].append(hit)
    suspects = [
        hit for hit in unresolved if not any(_explains(h, hit, rules) for h in by_file[hit.file])
    ]
    if stops := [hit for hit in suspects if hit.rule.role is Role.STOP]:
        stop = min(stops, key=lambda hit: rules.precedence[hit.rule])
        suspects = [stop, *(hit for hit in suspects if _apart_from_stop(hit, stop))]
    for roles in _TIERS:
        if tier := [hit for hit in suspects if hit.rule.role in roles]:
            return Ranking(_earliest(tier, rules), unresolved, survived)
    return Ranking(None, unresolved, survived)


def _blames(hit: Hit, rules: Rules) -> str:
    return rules.causes[hit.rule.cause].blames


def _apart_from_stop(hit: Hit, stop: Hit) -> bool:
    """Whether a failure stands by itself, rather than following from the scheduler's signals."""
    role = hit.rule.role
    lead = stop.time - hit.time if stop.time and hit.time else None
    above = hit.file == stop.file and hit.offset < stop.offset
    if role is Role.CAUSE:
        return True
    if role is Role.EXCEPTION and hit.rule.cause != UNKNOWN:
        if lead is not None and abs(lead) > _LONG_AFTER:  # long before, or in the job's next run
            return True
        return above if hit.file == stop.file else lead is None or lead > 0
    # The other ranks miss a dead node minutes before the scheduler does.
    if stop.rule.cause == "node_failure" or role in (Role.STOP, Role.HINT, Role.ENDING):
        return False
    if role is Role.SYMPTOM and hit.rule.cause == "collective_timeout":
        return above or (lead or 0) > 0  # it takes minutes, so no signal brings it about at once
    return (lead or 0) > _LONG_AFTER


def _survived(hit: Hit, scan: Scan, ended_badly: bool) -> bool:
    """Whether the job went on. A failed job needs more proof, since other ranks run on briefly."""
    later = [
        sign
        for sign in scan.signs.get(hit.rule.text.cleared_by, ())
        if sign.offset > hit.offset and (sign.line != hit.line or sign.text != hit.text)
    ]
    own = [sign for sign in later if _may_share_process(sign, hit)]
    if hit.rule.role is Role.HINT:
        return bool(own)
    if hit.time and any(sign.time and sign.time > hit.time + _LONG_AFTER for sign in own):
        return True
    if hit.rank is not None and _steps([sign for sign in own if sign.rank == hit.rank]) >= 2:
        return True
    ended_badly = ended_badly or hit.rule.role is Role.STOP
    return len(own) >= SIGNS_KEPT and _steps(own) > 2 if ended_badly else _steps(own) >= 2


def _steps(signs: list[Hit]) -> float:
    """A progress bar counts for less, as each is drawn once more when its program dies."""
    bars = {bar[1] for sign in signs if (bar := _BAR.search(sign.text))}
    return len({sign.text for sign in signs if not _BAR.search(sign.text)}) + len(bars) / 2


def _may_share_process(one: Hit, other: Hit) -> bool:
    same_rank = one.rank is None or other.rank is None or one.rank == other.rank
    return same_rank and (not one.node or not other.node or one.node == other.node)


def _explains(other: Hit, hit: Hit, rules: Rules) -> bool:
    """Whether an exception only follows from another line of the same log."""
    if hit.rule.role is not Role.EXCEPTION or not _may_share_process(other, hit):
        return False
    match other.rule.role:
        case Role.CAUSE:
            return True
        case Role.LINK | Role.SYMPTOM:
            return other.offset < hit.offset
        case Role.ECHO | Role.HINT | Role.VAGUE:
            # In unmarked output the traceback of the peer that died may well come second.
            marked = other.rule.role is Role.ECHO and None not in (other.rank, hit.rank)
            # A driver that only warned at the start is why no device is found later.
            blames = _blames(other, rules), _blames(hit, rules)
            warned = blames == ("infrastructure", "undetermined")
            return other.offset < hit.offset and (hit.chained or marked or warned)
    return False


def _earliest(tier: list[Hit], rules: Rules) -> Hit:
    """The order of the rules decides, except where the logs show what came first."""
    tier.sort(key=lambda hit: (rules.precedence[hit.rule], hit.not_before or float("inf")))
    first = tier[0]
    if first.rule.role is Role.HINT:  # one hint does not bring about another
        return first
    for hit in tier[1:]:
        if _came_before(hit, first):
            first = hit
    return first


def _came_before(one: Hit, other: Hit) -> bool:
    lag = _DRIVER_LAG if other.rule.cause == "device_hardware" != one.rule.cause else 0
    timed_out = other.rule.cause == "collective_timeout" and one.rule.role is Role.ECHO
    if timed_out and not _may_share_process(one, other):
        lag = _TIMEOUT_LAG
    if one.time and other.time and one.time != other.time:
        return one.time < other.time - lag
    if one.text == other.text:  # two rules for one line
        return False
    return not lag and one.file == other.file and one.offset < other.offset
