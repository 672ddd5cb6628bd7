"""Makes one incident of the faults of one kind that start together on many nodes.

A node is in it while its record names it. `summarise` rewrites it once a step, not once a node.
"""

from collections.abc import Iterator, Sequence

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.faults import FLAPPING, Finding
from clusterd.core.model.incidents import TOGETHER, Evidence, Incident, Outcome
from clusterd.core.model.nodes import AgentState, NodePhase
from clusterd.core.model.state import Node
from clusterd.core.nodes.incidents import needs, ticket
from clusterd.core.prose import listing
from clusterd.core.safety import limits

MANY = 3
LATECOMERS = 60  # a node still joins this long after the last one did
_FULL_TICKETS = 3
_NEED = "many nodes broke together, which points to one cause"


def note_onsets(cx: Context, node: Node, fresh: Sequence[Finding]) -> None:
    """A job's own bug can cause the milder faults on all of its nodes at once."""
    onsets = cx.world.onsets
    while onsets and cx.now >= onsets[oldest := next(iter(onsets))] + TOGETHER:
        del onsets[oldest]
    for fault in (finding.fault for finding in fresh):
        if not (fault.level.is_transient or fault.ambiguous or fault.unit == FLAPPING):
            onsets.pop((fault.kind, node.name), None)
            onsets[fault.kind, node.name] = cx.now


def _beside(cx: Context, node: Node, kind: str) -> list[Node]:
    """Returns the other nodes on which that kind of fault has just begun, and is still open."""
    names = (name for its_kind, name in cx.world.onsets if its_kind == kind and name != node.name)
    others = filter(None, map(cx.world.nodes.get, names))
    return [other for other in others if _findings(other, kind)]


def _findings(node: Node, kind: str) -> list[Finding]:
    return [f for f in needs.serious(node.findings) if f.fault.kind == kind]


def _takes(cx: Context, incident: Incident, node: Node, kind: str) -> bool:
    is_in_time = cx.now < incident.joined + LATECOMERS
    return incident.kind == kind and (is_in_time or node.name in incident.nodes)


def find(cx: Context, node: Node, finding: Finding, evidence: Evidence) -> int | None:
    """Returns the incident that the fault shares with others. The third node makes it so."""
    world, kind = cx.world, finding.fault.kind
    if (kind, node.name) not in world.onsets:
        return None
    if found := next(
        (one for one in world.incidents.values() if _takes(cx, one, node, kind)), None
    ):
        return found.id
    others = _beside(cx, node, kind)
    if len(others) + 1 < MANY:
        return None
    theirs = (world.incidents[one.record.incident] for one in others if one.record.incident)
    number = next((one.id for one in theirs if not one.kind), None)
    number = number or incident_log.open_incident(cx, evidence)
    incident_log.amend(cx, number, kind=kind, joined=cx.now, needs_person="", ticket=())
    for other in others:
        cx.enqueue_node(other.name)
    return number


def may_yet_share(cx: Context, node: Node, findings: Sequence[Finding]) -> bool:
    """The second node waits for a third before it opens an incident of its own."""
    for kind in {finding.fault.kind for finding in findings}:
        onset = cx.world.onsets.get((kind, node.name))
        if onset and any(other.record.incident for other in _beside(cx, node, kind)):
            return not cx.reached(onset + TOGETHER)
    return False


def _in_common(nodes: Sequence[Node]) -> tuple[str, ...]:
    first, *others = (node.facts.topology if node.facts else () for node in nodes)
    common = set(first).intersection(*others)
    return tuple(label for label in first if label in common)


def _cause(cx: Context, incident: Incident, count: int, shared: Sequence[str]) -> str:
    faults = (piece.fault for piece in incident.evidence if piece.fault)
    fault = next((one for one in faults if one.kind == incident.kind), None)
    what = "the same fault"
    if fault:
        words = cx.config.wording(fault)
        told = words.meaning if fault.code else fault.message
        what = (words.code if fault.code else what) + (f" ({told})" if told else "")
    where = f"they share {shared[0]}" if shared else "they share no topology label"
    return f"{count} nodes have {what}; {where}"


def _ticket(cx: Context, incident: Incident, members: Sequence[Node]) -> Iterator[str]:
    yield f"Still broken: {listing('node', (node.name for node in members))}"
    if incident.shared:
        yield f"They share {', '.join(incident.shared)}"
    yield f"It touches {listing('job', incident.jobs.values())}"
    serials = [f"{serial} ({node.name})" for node in members if (serial := ticket.serial_of(node))]
    if serials:
        yield f"They have {listing('serial number', serials)}"
    given_up = [one for one in members if one.record.lifecycle.phase is NodePhase.NEEDS_OPERATOR]
    for node in given_up[:_FULL_TICKETS]:
        yield from ticket.write(cx, node, _findings(node, incident.kind))
    if not given_up:
        first = members[0]
        yield from (ticket.evidence(cx, first, one) for one in _findings(first, incident.kind)[:1])
        yield from ticket.tried(cx, first)
    if refused := [node for node in members if node.refusal]:
        verb = "are not" if limits.acts_on(cx, refused[0]) else "would not be"
        yield f"Of them, {len(refused)} {verb} isolated, because {refused[0].refusal}"
    yield f"Next, mend the cause, and then run `clusterd release --incident {incident.id}`"


def _needs_person(incident: Incident, members: Sequence[Node]) -> bool:
    """Once it has asked, it goes on asking, so that it pages once."""
    left = [
        node
        for node in members
        if node.view and needs.unattended(node, needs.serious(node.view.findings, excused=True))
    ]
    if incident.needs_person:
        return bool(left) or not any(_findings(node, incident.kind) for node in members)
    return any(not (needs.repair_is_coming(n) or n.agent is AgentState.AWAITED) for n in left)


def _rewrite(cx: Context, incident: Incident, members: Sequence[Node]) -> None:
    names = tuple(sorted({*incident.nodes, *(node.name for node in members)}))
    if names != incident.nodes:
        shared = _in_common([cx.world.nodes[name] for name in names if name in cx.world.nodes])
        incident_log.amend(
            cx,
            incident.id,
            cause=_cause(cx, incident, len(names), shared),
            nodes=names,
            shared=shared,
            joined=cx.now,
            rule="one-cause",
            reason="The faults began together, so they are one incident.",
        )
    incident = cx.world.incidents[incident.id]
    asks = _needs_person(incident, members)
    lines = tuple(_ticket(cx, incident, members)) if asks else ()
    incident_log.amend(cx, incident.id, needs_person=_NEED * asks, ticket=lines)


def summarise(cx: Context) -> None:
    """Brings up to date the shared incidents whose nodes were reconciled in this step."""
    dirty, cx.dirty_incidents = cx.dirty_incidents, {}
    for number, outcome in dirty.items():
        if (incident := cx.world.incidents.get(number)) is None or not incident.kind:
            continue
        members = [node for node in cx.world.nodes.values() if node.record.incident == number]
        if members:
            _rewrite(cx, incident, sorted(members, key=lambda node: node.name))
        else:
            how = {Outcome.RELEASED: "was released", Outcome.CANCELLED: "is gone"}
            outcome = Outcome.CLEARED if outcome is Outcome.OPEN else outcome
            text = f"the last of its nodes {how.get(outcome, 'has cleared')}"
            incident_log.close(cx, number, outcome, text)
