"""Excuses the faults of a node that someone has cordoned, until the work on it is over."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.health import presence
from clusterd.core.model.faults import OPERATOR, SERVER, Finding
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import AgentState, PlannedWork
from clusterd.core.model.state import Node
from clusterd.core.tenancy import holders


def _is_back(node: Node) -> bool:
    """Until its agent has spoken in this boot, what we know is from before the shutdown."""
    inventory = node.record.inventory
    heard = node.agent is AgentState.REPORTING and (inventory is None or inventory.reported)
    return bool(node.facts and node.facts.ready) and (heard or node.agent is AgentState.ABSENT)


def follow(cx: Context, node: Node) -> None:
    """A node is often uncordoned while it still boots, so the work may outlast the cordon."""
    record, work = node.record, node.record.planned_work
    if node.facts and node.facts.cordoned:
        record.planned_work = PlannedWork()
        if work is None:
            cx.log(EntryKind.NODE, "it is cordoned, so it is in planned work", node=node.name)
    elif work:
        uncordoned = work.uncordoned or cx.now
        record.planned_work = PlannedWork(uncordoned)
        if node.facts is None or _is_back(node) or cx.reached(uncordoned + cx.waits.boot_wait):
            record.planned_work = None
            cx.log(EntryKind.NODE, "its planned work is over", node=node.name)


def _is_part_of_the_work(cx: Context, node: Node, finding: Finding) -> bool:
    """A fault under a pod that is to run on is not, since deleting that pod needs the limits."""
    fault = finding.fault
    if finding.source in (OPERATOR, SERVER):
        return presence.is_down(finding)
    may_evict = finding.stops_jobs or not fault.level.withholds
    return not may_evict or all(pod.terminating for _, pod in holders(cx, node, fault))


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    """A fault that has counted once goes on counting: a cordon for its repair mends nothing."""
    counted = {(f.source, f.fault.key) for f in node.findings if not f.excused}
    return [
        replace(f, excused=True)
        if (f.source, f.fault.key) not in counted and _is_part_of_the_work(cx, node, f)
        else f
        for f in findings
    ]
