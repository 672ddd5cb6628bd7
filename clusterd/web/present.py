"""Turns the core's records into the API's models."""

from typing import Any

from sqlalchemy import Connection

from clusterd.codes import Explanation, explain
from clusterd.core.model import faults, incidents, nodes, pods
from clusterd.core.model.faults import Health, Level
from clusterd.core.model.policy import Strategy
from clusterd.core.model.views import JobView
from clusterd.store import derived, queries
from clusterd.times import moment
from clusterd.web import models

_HELD = Explanation("", "Release it when the work on it is done.")


def _copied(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _fault(node: str, fault: faults.Fault, source: str = "") -> dict[str, Any]:
    told = _copied(fault, "part", "unit", "subject", "code", "level", "message")
    explained = _HELD if source == faults.OPERATOR else explain(fault)
    return {"node": node, **told, **_copied(explained, "meaning", "remedy")}


def fault_record(span: incidents.FaultSpan) -> models.FaultRecord:
    return models.FaultRecord(
        **_fault(span.node, span.fault, span.source),
        source=span.source,
        opened=moment(span.opened),
        closed=moment(span.closed),
    )


def operator_order(order: nodes.OperatorOrder) -> models.StandingOrder:
    return models.StandingOrder(
        who=order.who, reason=order.why, since=moment(order.since), until=moment(order.until)
    )


def _by_number(text: str) -> tuple[int, str]:
    return len(text), text


def node(view: nodes.NodeView) -> models.Node:
    facts, devices = view.facts, view.devices
    return models.Node(
        **_copied(view, "name", "health", "takes_pods", "agent"),
        reason=view.reason.removeprefix(f"{view.name}: "),
        withheld_devices=sorted(view.withheld_devices, key=_by_number),
        needs_person=derived.needs_person(view) or None,
        ready=facts.ready if facts else None,
        address=(facts.address or None) if facts else None,
        virtual=bool(facts and facts.virtual) or any(device.virtual for device in devices),
        device_count=len(devices),
        fault_count=len(view.findings),
    )


def _device_health(view: nodes.NodeView, device: str) -> Health:
    own = [f for f in view.findings if f.fault.device == device and f.source != faults.OPERATOR]
    if any(finding.stops_jobs for finding in own):
        return Health.FAULTY
    if any(finding.fault.level is not Level.NOT_HANDLE for finding in own):
        return Health.DEGRADED
    unheard = view.agent in (nodes.AgentState.SILENT, nodes.AgentState.AWAITED)
    return Health.UNKNOWN if unheard or view.health is Health.UNKNOWN else Health.HEALTHY


def _devices(view: nodes.NodeView) -> list[models.Device]:
    withheld, takes_pods = view.withheld_devices, view.takes_pods
    return [
        models.Device(
            **_copied(device, "id", "model", "bus", "resource", "virtual"),
            health=_device_health(view, device.id),
            in_use=device.id in view.in_use,
            withheld=device.id in withheld or not takes_pods,
        )
        for device in sorted(view.devices, key=lambda device: _by_number(device.id))
    ]


def node_detail(view: nodes.NodeView, its_pods: list[models.Pod]) -> models.NodeDetail:
    lifecycle = view.lifecycle
    return models.NodeDetail(
        **dict(node(view)),
        devices=_devices(view),
        faults=[
            models.OpenFault(
                **_fault(view.name, finding.fault, finding.source),
                **_copied(finding, "source", "stops_jobs"),
                opened=moment(finding.received),
                hidden_by=finding.suppression,
            )
            for finding in sorted(view.findings, key=lambda f: -f.fault.level.severity)
        ],
        probe_errors=[
            models.ProbeError(probe=probe, cause=cause)
            for report in view.reports.values()
            for probe, cause in report.probe_errors
        ],
        holds=[
            models.Hold(**dict(operator_order(hold.order)), device=hold.device, evict=hold.evicts)
            for hold in view.holds
        ],
        releases=[operator_order(override.order) for override in view.overrides],
        device_isolations=[
            models.DeviceIsolation(device=each.device, code=each.code, since=moment(each.since))
            for each in view.isolations
        ],
        isolation=models.Isolation(
            **_copied(lifecycle, "reason", "relapses"),
            flapping=lifecycle.phase is nodes.NodePhase.NEEDS_OPERATOR,
            since=moment(lifecycle.since),
            probation_ends=moment(lifecycle.deadline),
        )
        if not lifecycle.in_service
        else None,
        pods=its_pods,
    )


def _ranks(pod: pods.Pod) -> list[int]:
    each = len(pod.devices) or pod.wants or 1
    return [] if pod.rank is None else list(range(pod.rank * each, (pod.rank + 1) * each))


def pod_list(connection: Connection, found: list[pods.Pod]) -> list[models.Pod]:
    health = queries.health_of(connection, {pod.node for pod in found})
    return [
        models.Pod(
            **_copied(pod, "uid", "namespace", "name", "rank", "devices", "phase"),
            **_copied(pod, "restarts", "exit_code", "terminating"),
            job=pod.job or None,
            ranks=_ranks(pod),
            node=pod.node or None,
            node_health=health.get(pod.node),
        )
        for pod in found
    ]


def job(view: JobView) -> models.Job:
    client = view.client
    return models.Job(
        **_copied(view.spec, "id", "namespace", "name", "kind"),
        pod_count=view.spec.size,
        **_copied(view, "status", "reason", "pods_up", "reschedulings", "incident"),
        phase=view.phase or None,
        created=moment(view.created),
        started=moment(view.started),
        finished=moment(view.finished),
        device_count=view.devices,
        budget_left=None if view.budget is None else max(0, view.budget - view.reschedulings),
        client=models.Client(
            role=client.role, registered=moment(client.registered), connected=client.connected
        )
        if client
        else None,
    )


def job_detail(view: JobView, its_pods: models.Page[models.Pod]) -> models.JobDetail:
    policy = view.spec.policy
    return models.JobDetail(
        **dict(job(view)),
        policy=models.Policy(
            **_copied(policy, "framework", "process_recovery", "sub_health", "platform_driven"),
            **_copied(policy, "eviction", "pod_rescheduling", "retries", "restart_limit"),
            strategies=[strategy for strategy in Strategy if policy.uses(strategy)],
            replacement_timeout_seconds=policy.replacement_timeout,
        ),
        findings=[
            models.Finding(**_copied(a, "rule", "level", "message")) for a in view.spec.advice
        ],
        pods=its_pods.items,
        pods_next=its_pods.next,
    )


def entry(line: incidents.Entry) -> models.Entry:
    return models.Entry(
        **_copied(line, "id", "kind", "text", "incident"),
        at=moment(line.at),
        job=line.job or None,
        node=line.node or None,
    )


def phases(case: incidents.Incident, now: float) -> models.Phases:
    times = derived.outage(case)
    decided = max(times.decided or now, times.opened)
    return models.Phases(
        detect=round(times.opened - times.began, 3),
        decide=round(decided - times.opened, 3),
        repair=round(max((times.ended or now) - decided, 0), 3),
    )


def incident(case: incidents.Incident, now: float) -> models.Incident:
    seconds = phases(case, now)
    idle = case.devices if derived.stopped_job(case) else 0
    return models.Incident(
        **_copied(case, "id", "cause", "action", "rule", "reason", "outcome", "redone_steps"),
        category=derived.category(case),
        job=case.job or None,
        job_name=case.job_name or None,
        node=case.node or None,
        needs_person=case.needs_person or None,
        acknowledged_by=case.acknowledged_by or None,
        began=moment(derived.outage(case).began),
        opened=moment(case.opened),
        decided=moment(case.decided),
        resumed=moment(case.resumed),
        closed=moment(case.closed),
        seconds=seconds,
        device_count=case.devices,
        accelerator_hours_lost=round(idle * seconds.total / 3600, 6),
    )


def incident_detail(
    case: incidents.Incident, timeline: list[incidents.Entry], complete: bool, now: float
) -> models.IncidentDetail:
    return models.IncidentDetail(
        **dict(incident(case, now)),
        evidence=[
            models.Evidence(
                at=moment(piece.at),
                text=piece.text,
                node=piece.node or None,
                pod=piece.pod or None,
                fault=models.Fault(**_fault(piece.node, piece.fault)) if piece.fault else None,
            )
            for piece in case.evidence
        ],
        passed_over=[models.PassedOver(option=p.option, reason=p.why) for p in case.passed_over],
        diagnoses=[
            models.Diagnosis(
                **_copied(found, "pod", "node", "cause", "blames", "summary", "lines", "remedies"),
                node_faults=[models.Fault(**_fault(found.node, f)) for f in found.node_faults],
            )
            for found in case.diagnoses
        ],
        timeline=[entry(line) for line in timeline],
        timeline_complete=complete,
    )
