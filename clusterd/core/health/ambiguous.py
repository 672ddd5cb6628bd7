"""Blames a device for a fault that programs cause too, once the fault keeps to that device."""

from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import AGENT, Fault, Level
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.records import AmbiguousFault
from clusterd.core.model.state import Node
from clusterd.core.tenancy import has_several_holders, holders

JOBS = 3
WINDOW = 7 * 86400
REMEMBERED = 256


def _jobs_hit_only_there(recent: list[AmbiguousFault], node: str, fault: Fault) -> int:
    """Returns 0 if as many jobs met it elsewhere: a sweep of one faulty program hits any device."""
    alike = [one for one in recent if one.code == fault.code]
    elsewhere = {one.job for one in alike if (one.node, one.device) != (node, fault.unit)}
    here = {one.job for one in alike} - elsewhere
    return len(here) if len(here) > len(elsewhere) else 0


def note_new_faults(cx: Context, node: Node, before: NodeView | None, after: NodeView) -> None:
    for finding in after.findings:
        fault = finding.fault
        if not fault.ambiguous or (before and any(f.fault == fault for f in before.findings)):
            continue
        job = next((job for job, _ in holders(cx, node, fault)), None)
        if job is None or has_several_holders(node, fault):
            continue
        name, cluster = job.spec.full_name, cx.world.cluster
        recent = [one for one in cluster.ambiguous_faults if cx.now - one.received < WINDOW]
        # Two places show that a job is at fault, and a large one must not crowd out the others.
        known = {(o.node, o.device) for o in recent if (o.job, o.code) == (name, fault.code)}
        if len(known) > 1 or (node.name, fault.unit) in known:
            continue
        recent.append(AmbiguousFault(fault.code, name, node.name, fault.unit, cx.now))
        cx.set_cluster(replace(cluster, ambiguous_faults=tuple(recent[-REMEMBERED:])))
        if (jobs := _jobs_hit_only_there(recent, node.name, fault)) >= JOBS:
            message = f"{jobs} different jobs met it on this device alone: {fault.message}"
            node.record.blamed[fault.unit] = Fault(
                fault.code, Level.RESTART, fault.part, fault.unit, "", fault.since, message
            )
            cx.enqueue_node(node.name)


def with_blame(node: Node, found: Iterator[tuple[str, Fault]]) -> Iterator[tuple[str, Fault]]:
    """Puts the faults of the blamed devices in place of the milder ones that the agent reports."""
    blamed = {fault.key: fault for fault in node.record.blamed.values()}
    yield from ((source, f) for source, f in found if source != AGENT or f.key not in blamed)
    yield from ((AGENT, fault) for fault in blamed.values())
