"""Treats a fault that keeps coming back as one fault, which stays open until it stays away."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import OPERATOR, SERVER, Finding
from clusterd.core.model.incidents import Incident
from clusterd.core.model.state import Node, Recurrence

RETURNS = 3  # in a row, and the fault is flapping
# Returns are in a row while no gap is longer. A job's own software can cause the milder faults.
LONGEST_GAP, LONGEST_MILD_GAP = 600, 60
LEAST_QUIET = 60
# An incident waits this long for its fault to return, so that the first few flaps share it.
INCIDENT_QUIET = 1


def identity(finding: Finding) -> tuple[str, str, str]:
    return finding.source, finding.fault.key, finding.fault.level


def _patience(recurrence: Recurrence) -> float:
    """Returns how long the fault must stay away to be forgotten."""
    if recurrence.finding.flapping:
        return max(LEAST_QUIET, 2 * recurrence.longest_gap)
    level = recurrence.finding.fault.level
    return LONGEST_GAP if level.withholds and not level.is_transient else LONGEST_MILD_GAP


def _returned(cx: Context, node: Node, known: Recurrence, finding: Finding) -> Recurrence:
    gap = max(known.longest_gap, min(cx.now - known.cleared, LONGEST_GAP))
    if known.finding.flapping:
        return Recurrence(known.finding, longest_gap=gap)
    earlier = (*known.earlier, known.finding.received)
    if len(earlier) < RETURNS:
        return Recurrence(finding, earlier, gap)
    # The history keeps the row of the first time, for them all.
    for received in set(earlier) - {earlier[0]}:
        cx.put(cx.changes.spans, (node.name, finding.source, finding.fault.key, received), None)
    return Recurrence(replace(finding, received=earlier[0], flapping=True), longest_gap=gap)


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    reported = (f for f in findings if f.source not in (OPERATOR, SERVER))
    present = {identity(f): f for f in reported if not f.excused}
    recurrences = {}
    for key, known in node.recurrences.items() if not node.gone else ():
        cleared = known.cleared or cx.now
        if key in present and not known.cleared:
            recurrences[key] = known
        elif key in present and cx.now < cleared + _patience(known):
            recurrences[key] = _returned(cx, node, known, present[key])
        elif key not in present and not cx.reached(cleared + _patience(known)):
            recurrences[key] = replace(known, cleared=cleared)
    node.recurrences = {key: Recurrence(finding) for key, finding in present.items()} | recurrences
    flapping = [each.finding for each in recurrences.values() if each.finding.flapping]
    if not flapping:
        return findings
    # Its level may flap too, and then the worst stands.
    mildest_first = sorted([*findings, *flapping], key=lambda f: f.fault.level.severity)
    return list({(f.source, f.fault.key): f for f in mildest_first}.values())


def is_quiet(cx: Context, node: Node) -> bool:
    """Returns whether none of the node's faults has cleared just now."""
    latest = max((each.cleared for each in node.recurrences.values()), default=0)
    return cx.reached(latest + INCIDENT_QUIET)


def has_settled(cx: Context, incident: Incident) -> bool:
    """Returns whether the nodes in a job's incident are all quiet."""
    nodes = (cx.world.nodes.get(evidence.node) for evidence in incident.evidence)
    return all(is_quiet(cx, node) for node in nodes if node)
