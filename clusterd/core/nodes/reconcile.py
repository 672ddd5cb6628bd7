"""Reconciles one node: gathers its faults, runs the rules, and passes findings to its jobs."""

from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.health import (
    ambiguous,
    damping,
    inventory,
    not_ready,
    planned_work,
    pre_separation,
    presence,
    public,
    repeats,
    rules,
    slowness,
)
from clusterd.core.model.faults import (
    NODE_STATUS,
    OPERATOR,
    Fault,
    Finding,
    Health,
    Level,
    PublicFault,
    Suppression,
)
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import SILENCE, AgentState, NodePhase, NodeView
from clusterd.core.model.pods import Pod
from clusterd.core.model.state import Node, PodFaults
from clusterd.core.nodes import history, lifecycle, operators, spares
from clusterd.core.nodes.incidents.follow import follow
from clusterd.core.nodes.repair import drain
from clusterd.core.safety import enforcement
from clusterd.core.tenancy import affects, devices_in_use

# An operator's release comes before any rule, and the limits on harm have the last word.
RULES: tuple[rules.Rule, ...] = (
    operators.apply_overrides,
    *rules.in_order(),
    pre_separation.apply,
    lifecycle.apply,
)


def _open_faults(
    cx: Context, node: Node, public_faults: tuple[PublicFault, ...]
) -> Iterator[tuple[str, Fault]]:
    for source, report in node.reports.items():
        for fault in report.faults:
            yield source, fault
    yield from inventory.faults(cx, node)
    yield from public.per_device(node, public_faults)
    yield from repeats.isolation_faults(cx, node)
    yield from slowness.faults(node)
    yield from presence.faults(cx, node)
    yield from operators.held_faults(cx, node)
    yield from lifecycle.flapping_fault(node)


def _stops_jobs(node: Node, fault: Fault) -> bool:
    if fault.level is Level.FREE_RESTART:
        return any(fault.unit in report.broken for report in node.reports.values())
    return fault.level.withholds and not fault.level.waits_for_idle


def _is_in_our_hands(node: Node) -> bool:
    """What a reset or reboot of ours does to a node is no new fault."""
    return node.record.lifecycle.phase in (NodePhase.REPAIRING, NodePhase.VERIFYING)


def _findings(cx: Context, node: Node, public_faults: tuple[PublicFault, ...]) -> list[Finding]:
    received = {(f.source, f.fault.key): f.received for f in node.findings}
    found = _open_faults(cx, node, public_faults)
    findings = [
        Finding(fault, source, received.get((source, fault.key), cx.now), _stops_jobs(node, fault))
        for source, fault in (ambiguous.with_blame(node, found) if node.record.blamed else found)
    ]
    if node.facts and not node.facts.ready:
        findings = not_ready.apply(cx, node, findings)
    if node.record.planned_work or _is_in_our_hands(node):
        findings = planned_work.apply(cx, node, findings)
    if findings or node.recurrences:
        findings = damping.apply(cx, node, findings)
    record = node.record
    if (
        findings
        or record.delayed
        or record.memory_faults
        or node.refusal
        or not record.lifecycle.in_service
        or record.overrides
        or record.returned
        or record.repair_request
    ):
        for rule in RULES:
            findings = rule(cx, node, findings)
    return findings


def _describe(cx: Context, node: Node, finding: Finding) -> str:
    return cx.describe(node, finding.fault) + ", which comes and goes" * finding.flapping


def _health(cx: Context, node: Node, findings: list[Finding]) -> tuple[Health, str]:
    planned = node.record.lifecycle.planned
    counted = [
        f
        for f in findings
        if f.suppression is not Suppression.OVERRIDE
        and f.source != OPERATOR
        and not (planned and f.excused)
    ]
    down = next((f for f in counted if f.excused and presence.is_down(f)), None)
    counted = [finding for finding in counted if finding is not down]
    worst = max(counted, key=lambda f: (f.stops_jobs, f.fault.level.severity), default=None)
    if worst and worst.stops_jobs:
        return Health.FAULTY, _describe(cx, node, worst)
    if down:
        return Health.UNKNOWN, down.fault.message
    if node.agent is AgentState.SILENT:
        return Health.UNKNOWN, SILENCE
    if worst and worst.fault.level is not Level.NOT_HANDLE:
        return Health.DEGRADED, _describe(cx, node, worst)
    if doubt := inventory.doubt(cx, node):
        return Health.UNKNOWN, doubt
    if node.record.repair and (not planned or _is_in_our_hands(node)):
        return Health.UNKNOWN, "it has yet to be verified"
    if not (node.record.lifecycle.in_service or planned):
        return Health.DEGRADED, "it has healed, and is on probation"
    if node.agent is AgentState.AWAITED:
        return Health.UNKNOWN, "its agent has not reported since the server started"
    for report in node.reports.values():
        for probe, error in report.probe_errors:
            return Health.UNKNOWN, f"probe {probe} cannot look: {error}"
    if node.reports.keys() <= {NODE_STATUS}:
        return Health.UNKNOWN, "nothing reports on its devices"
    return Health.HEALTHY, ""


def set_pod_faults(cx: Context, pod: Pod, findings: tuple[Finding, ...]) -> None:
    job = cx.world.jobs.get(pod.job)
    affected = PodFaults(pod, findings) if findings else None
    if job is None or job.pod_faults.get(pod.uid) == affected:
        return
    if affected:
        job.pod_faults[pod.uid] = affected
    else:
        del job.pod_faults[pod.uid]
    job.faults_changed = True
    cx.enqueue(job)
    if pod.rank == 0 and job.policy.process_recovery:
        cx.enqueue_faulty_nodes(job)  # the others stay in place only if the leader does


def assess(cx: Context, node: Node) -> NodeView:
    node.repair_status = None
    presence.watch_agent(cx, node)
    planned_work.follow(cx, node)
    public_faults = public.open_faults(cx, node)
    findings = _findings(cx, node, public_faults)
    health, reason = _health(cx, node, findings)
    if not findings or node.was_released:
        node.record.acknowledged = None
    return NodeView(
        node.name,
        health,
        reason,
        node.facts,
        node.agent,
        dict(node.reports),
        tuple(findings),
        devices_in_use(node),
        public_faults,
        node.record.isolations,
        node.record.holds,
        node.record.overrides,
        node.record.lifecycle,
        node.refusal,
        enforcement.closed_because(cx, node),
        node.record.planned_work is not None or node.record.lifecycle.planned,
        enforcement.why_unenforced(cx, node) if lifecycle.should_be_out(node, findings) else "",
        node.has_joined,
        node.record.repair,
        node.record.repairs,
        node.repair_status,
        repair_request=node.record.repair_request,
        incident=node.record.incident,
        acknowledged=node.record.acknowledged,
    )


def reconcile_node(cx: Context, node: Node) -> None:
    before, view = node.view, assess(cx, node)
    if node.record.offer or node.name in cx.world.spares or (node.facts and node.facts.placeholder):
        view = replace(view, spare=spares.assess(cx, node, view))
    is_changed = view != before
    if is_changed:
        node.view = view
        history.record(cx, node.name, before, view)
    if is_changed or view.findings or node.record.incident or node.was_released:
        follow(cx, node, before, view.findings)
        if node.record.incident != view.incident:
            node.view = replace(view, incident=node.record.incident)
    repeats.note_new_faults(cx, node, before, view)
    ambiguous.note_new_faults(cx, node, before, view)
    status = view.repair_status
    if status and not view.repair and status != (before.repair_status if before else None):
        cx.log(EntryKind.NODE, status.text, node=node.name, incident=node.record.incident)
    notices = drain.notices(cx, node)
    for pod in node.pods.values():
        findings = tuple(f for f in view.findings if affects(node, pod, f.fault))
        if pod.tied_to_node:  # it stays through a drain, and a planned reboot is no fault of its
            findings = tuple(finding for finding in findings if not finding.excused)
        if pod.uid in notices and not any(finding.stops_jobs for finding in findings):
            findings += (notices[pod.uid],)
        set_pod_faults(cx, pod, findings)
