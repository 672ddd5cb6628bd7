"""What operators say. Their word outranks the rules until it expires."""

from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core import casebook, events
from clusterd.core.context import Context
from clusterd.core.events import Reply, Status
from clusterd.core.faults import OPERATOR, SERVER, Fault, Finding, Level, Part, Veil
from clusterd.core.incidents import EntryKind, Outcome
from clusterd.core.nodes import Hold, Pardon, Word
from clusterd.core.prose import duration
from clusterd.core.safety import limits, quarantine
from clusterd.core.state import Node


def _word(cx: Context, request: events.Isolate | events.Release | events.Pause) -> Word:
    until = None if request.seconds is None else cx.now + request.seconds
    return Word(request.who, request.why, cx.now, until)


def _said(word: Word, what: str) -> str:
    length = "" if word.until is None else f" for {duration(word.until - word.since)}"
    return f"{word.who} {what}{length}" + (f": {word.why}" if word.why else "")


def _subject(device: str | None) -> str:
    return "the node" if device is None else f"device {device}"


def _identity(fault: Fault) -> str:
    """A fault that gets worse is not the one that was pardoned."""
    return f"{fault.key}|{fault.level}"


def _isolate(cx: Context, node: Node, request: events.Isolate) -> None:
    hold = Hold(_word(cx, request), request.device, request.evict)
    node.memory.holds = (*(h for h in node.memory.holds if h.device != hold.device), hold)
    what = f"{'isolated and emptied' if hold.evicts else 'isolated'} {_subject(hold.device)}"
    cx.log(EntryKind.OPERATOR, _said(hold.word, what), node=node.name)


def _why_it_cannot_lapse(node: Node, device: str | None, pardoned: list[Finding]) -> str:
    """Only a pardon comes to an end. All else that a release does is for good."""
    if any(device in (None, hold.device) for hold in node.memory.holds):
        return "an operator's hold would not come back"
    if any(device in (None, isolation.device) for isolation in node.memory.isolations):
        return "a device's isolation would not come back"
    return "" if pardoned else "there is no open fault that would count again"


def _release(cx: Context, node: Node, request: events.Release) -> Reply:
    memory, device, word = node.memory, request.device, _word(cx, request)
    findings = node.view.findings if node.view else ()
    reported = [f for f in findings if f.source not in (OPERATOR, SERVER)]
    pardoned = [
        f for f in reported if device in (None, f.fault.device) and f.veil is not Veil.PARDON
    ]
    if word.until is not None and (why := _why_it_cannot_lapse(node, device, pardoned)):
        return Reply(Status.INVALID, f"{node.name} cannot be released for a time, since {why}")
    memory.holds = tuple(h for h in memory.holds if device not in (None, h.device))
    memory.isolations = tuple(i for i in memory.isolations if device not in (None, i.device))
    memory.strikes = {d: times for d, times in memory.strikes.items() if device not in (None, d)}
    if pardoned:
        pardon = Pardon(word, frozenset(_identity(finding.fault) for finding in pardoned))
        memory.pardons = (*memory.pardons, pardon)
    if not any(f.fault.level.withholds and not f.veil and f not in pardoned for f in reported):
        memory.returned = None
        quarantine.lift(cx, node)
    text = _said(word, f"released {_subject(device)}")
    cx.log(EntryKind.OPERATOR, text, node=node.name, incident=memory.incident)
    return Reply()


def _answer_for_node(cx: Context, request: events.Isolate | events.Release) -> Reply:
    node = cx.world.nodes.get(request.node)
    if node is None or node.view is None:
        return Reply(Status.UNKNOWN_NODE, f"there is no node {request.node!r}")
    known = {device.id for device in node.view.devices}
    known |= node.view.in_use | {finding.fault.device or "" for finding in node.view.findings}
    if request.device is not None and request.device not in known - {""}:
        return Reply(Status.UNKNOWN_NODE, f"{node.name} has no device {request.device!r}")
    if isinstance(request, events.Release):
        return _release(cx, cx.node(node.name), request)
    _isolate(cx, cx.node(node.name), request)
    return Reply()


def _acknowledge(cx: Context, request: events.Acknowledge) -> Reply:
    incident = casebook.recall(cx, request.incident.id)
    if incident is None and request.incident.outcome is Outcome.OPEN:
        return Reply(Status.BUSY, "the incident has just closed; try again")
    incident = incident or request.incident
    casebook.save(cx, replace(incident, acknowledged_by=request.who))
    text = _said(Word(request.who, request.why, cx.now), "acknowledged it")
    cx.log(EntryKind.OPERATOR, text, cx.world.jobs.get(incident.job), incident=incident.id)
    return Reply()


def answer(cx: Context, request: events.OperatorRequest) -> Reply:
    cluster = cx.world.cluster
    match request:
        case events.Pause():
            limits.set_pause(cx, pause := _word(cx, request))
            cx.log(EntryKind.OPERATOR, _said(pause, "paused the server"))
        case events.Resume() if cluster.pause:
            limits.end_pause(cx, _said(Word(request.who, request.why, cx.now), "ended the pause"))
        case events.Acknowledge():
            return _acknowledge(cx, request)
        case events.Isolate() | events.Release():
            if not cx.world.synced:
                return Reply(Status.LOADING, "the server is still loading its nodes")
            return _answer_for_node(cx, request)
    return Reply()


def _has_expired(cx: Context, node: Node, word: Word, what: str) -> bool:
    expired = word.until is not None and cx.reached(word.until)
    if expired:
        cx.log(EntryKind.OPERATOR, f"the {what} by {word.who} has expired", node=node.name)
    return expired


def held_faults(cx: Context, node: Node) -> Iterator[tuple[str, Fault]]:
    memory = node.memory
    memory.holds = tuple(h for h in memory.holds if not _has_expired(cx, node, h.word, "hold"))
    for hold in memory.holds:
        since, message = hold.word.since, _said(hold.word, f"isolated {_subject(hold.device)}")
        if hold.device is None:
            level = Level.SEPARATE_NODE if hold.evicts else Level.PRE_SEPARATE_NODE
            yield OPERATOR, Fault("", level, Part.HOST, "", "System", since, message)
        else:
            level = Level.MANUALLY_SEPARATE if hold.evicts else Level.PRE_SEPARATE
            yield OPERATOR, Fault("", level, Part.DEVICE, hold.device, "", since, message)


def apply_pardons(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    present = {_identity(finding.fault) for finding in findings}
    node.memory.pardons = tuple(
        replace(pardon, faults=pardon.faults & present)
        for pardon in node.memory.pardons
        if pardon.faults & present and not _has_expired(cx, node, pardon.word, "release")
    )
    pardoned = {identity for pardon in node.memory.pardons for identity in pardon.faults}
    return [
        replace(f, veil=Veil.PARDON, stops_jobs=False) if _identity(f.fault) in pardoned else f
        for f in findings
    ]
