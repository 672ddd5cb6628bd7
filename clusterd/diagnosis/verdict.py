"""Turns the scans of one job's logs into a verdict for the user."""

from collections.abc import Sequence

import msgspec

from clusterd.diagnosis import origin
from clusterd.diagnosis.ranking import Ranking, rank_hits
from clusterd.diagnosis.rules import HEALTHY, UNKNOWN, Possibility, Role, Rules
from clusterd.diagnosis.scan import Hit, Scan

_MOST_EVIDENCE = 5
_MOST_NAMES = 5
_CONFIDENCE = {Role.HINT: "low", Role.EXCEPTION: "medium", Role.ECHO: "medium"}


class Evidence(msgspec.Struct, frozen=True):
    file: str
    line: int
    text: str
    rule: str
    cause: str
    node: str | None
    rank: int | None


class Verdict(msgspec.Struct, frozen=True):
    cause: str
    blames: str
    summary: str
    confidence: str
    node: str | None = None
    rank: int | None = None
    peer: str | None = None  # the far end, where the line names one
    evidence: tuple[Evidence, ...] = ()
    remedies: tuple[str, ...] = ()
    possibilities: tuple[Possibility, ...] = ()
    stopgap: str | None = None
    also_seen: tuple[Evidence, ...] = ()  # a line for each other cause
    notes: tuple[str, ...] = ()


def judge(scans: Sequence[Scan], rules: Rules, *, failed: bool = False) -> Verdict:
    """`failed` says that the job is known to have failed, whatever its logs end with."""
    ranking = rank_hits(scans, rules, failed)
    notes = [f"{scan.file} was not read in full: {scan.error}" for scan in scans if scan.error]
    first = ranking.first
    if first is None:
        return _without_failure(scans, ranking, rules, notes)
    cause, rule = rules.causes[first.rule.cause], first.rule.text
    node, rank = _locate(first, ranking.unresolved, notes)
    if first.frame:
        notes.append(f"It was raised at {first.frame}.")
    if first.rule.role in (Role.SYMPTOM, Role.ECHO):
        notes += _leads(scans, ranking.unresolved)
    agreeing = [hit for hit in ranking.unresolved if hit.rule.cause == first.rule.cause]
    lines: dict[tuple[str, str], Hit] = {}
    for hit in (first, *agreeing):
        lines.setdefault((hit.file, hit.text), hit)
    return Verdict(
        cause=first.rule.cause,
        blames=cause.blames,
        summary=rule.summary or cause.summary,
        confidence="none" if rule.cause == UNKNOWN else _CONFIDENCE.get(rule.role, "high"),
        node=node or None,
        rank=rank,
        peer=origin.peer_of(first.text) or None,
        evidence=tuple(map(_evidence, list(lines.values())[:_MOST_EVIDENCE])),
        remedies=(*(p.remedy for p in cause.possibilities), *rule.remedies, *cause.remedies),
        possibilities=cause.possibilities,
        stopgap=cause.stopgap or None,
        also_seen=_one_for_each_cause(ranking.unresolved + ranking.survived, first.rule.cause),
        notes=tuple(notes),
    )


def _without_failure(
    scans: Sequence[Scan], ranking: Ranking, rules: Rules, notes: list[str]
) -> Verdict:
    if all(scan.is_empty for scan in scans):
        name, summary = UNKNOWN, "The cause is not known: the log is empty."
    elif any(scan.error and not scan.is_empty for scan in scans):
        name, summary = UNKNOWN, "The cause is not known: what could be read shows no failure."
    else:
        name, summary = HEALTHY, rules.causes[HEALTHY].summary
    survived = _one_for_each_cause(ranking.survived, name)
    if survived:
        notes.append("There were errors, but the job went on after them.")
    confidence = "none" if name == UNKNOWN else "medium"
    blames = rules.causes[name].blames
    return Verdict(name, blames, summary, confidence, also_seen=survived, notes=tuple(notes))


def _locate(first: Hit, hits: list[Hit], notes: list[str]) -> tuple[str, int | None]:
    """A launcher's report fills in what the line leaves out, unless the two disagree."""
    node, rank = first.node, first.rank
    named = next((h.named_first for h in hits if h.named_first and h.file == first.file), None)
    if named and rank in (None, named[1]) and (not node or named[0] in ("", node)):
        if rank is None:
            notes.append("The line names no rank; this is the one that the launcher saw end first.")
        return node or named[0], named[1]
    return node, rank


def _leads(scans: Sequence[Scan], hits: list[Hit]) -> list[str]:
    """Suggests where to look when the logs show only the victims of a failure."""
    leads = ["The rank and node shown are those that complained, which may be innocent."]
    named = next((hit.named_first for hit in hits if hit.named_first), None)
    victims = {hit.rank for hit in hits if hit.rule.role in (Role.SYMPTOM, Role.ECHO)}
    if named and None not in victims and named[1] not in victims:
        leads.append(f"The launcher saw rank {named[1]} end first: look there.")
    with_errors = {hit.file for hit in hits}
    if silent := [scan.file for scan in scans if scan.file not in with_errors and not scan.error]:
        more = f" and {len(silent) - _MOST_NAMES} more" if len(silent) > _MOST_NAMES else ""
        names = ", ".join(silent[:_MOST_NAMES]) + more
        leads.append(f"A rank that hung or was killed prints no error. There is none in {names}.")
    return leads


def _one_for_each_cause(hits: list[Hit], besides: str) -> tuple[Evidence, ...]:
    others: dict[str, Hit] = {}
    for hit in hits:
        if hit.rule.cause not in (besides, UNKNOWN):
            others.setdefault(hit.rule.cause, hit)
    return tuple(map(_evidence, others.values()))


def _evidence(hit: Hit) -> Evidence:
    rule = hit.rule
    return Evidence(hit.file, hit.line, hit.text, rule.name, rule.cause, hit.node or None, hit.rank)
