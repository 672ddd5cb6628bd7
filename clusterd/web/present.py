"""Turns the core's records into the API's models."""

import time
from datetime import datetime
from functools import cache
from types import NoneType
from typing import Any, TypeVar, get_args

from pydantic import BaseModel
from sqlalchemy import Connection

from clusterd.codes import explain
from clusterd.codes.wording import wording
from clusterd.core.model import faults, incidents, nodes, pods, repairs
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Health, Level, Suppression
from clusterd.core.model.policy import Strategy
from clusterd.core.model.ranks import RankMap
from clusterd.core.model.views import JobView
from clusterd.core.prose import describe, listing
from clusterd.store import derived, queries
from clusterd.times import moment
from clusterd.web import models, protection
from clusterd.web.words import SUPPRESSIONS, sentence

M = TypeVar("M", bound=BaseModel)

_MAX_PODS = 100_000


def _model(kind: type[M], *records: object, **given: Any) -> M:
    """Fills each field that is not given from the first record that has one of that name.

    Times become dates, and an empty text becomes null where the model allows that.
    """
    for name, types in _field_types(kind).items():
        if name not in given:
            given[name] = getattr(next(one for one in records if hasattr(one, name)), name)
        if datetime in types:
            given[name] = moment(given[name])
        elif given[name] == "" and NoneType in types:
            given[name] = None
    return kind(**given)


@cache
def _field_types(kind: type[BaseModel]) -> dict[str, tuple[Any, ...]]:
    return {name: (f.annotation, *get_args(f.annotation)) for name, f in kind.model_fields.items()}


def _fault(kind: type[M], fault: faults.Fault, *records: object, **given: Any) -> M:
    words = wording(fault)
    given |= {"subject": words.subject, "name": words.code, "need": fault.level.meaning}
    return _model(kind, fault, explain(fault), *records, **given)


def fault_record(span: incidents.FaultSpan) -> models.FaultRecord:
    return _fault(models.FaultRecord, span.fault, span)


def operator_order(order: nodes.OperatorOrder) -> models.StandingOrder:
    return _model(models.StandingOrder, order, reason=order.why)


def _by_number(text: str) -> tuple[int, str]:
    return len(text), text


def _reason(view: nodes.NodeView) -> str:
    holds = [f.fault.message for f in view.findings if f.source == faults.OPERATOR]
    is_broken = view.health in (Health.FAULTY, Health.DEGRADED)
    overruled = [
        f"{describe(view.name, f.fault, wording(f.fault))}, but an operator has overruled that"
        for f in view.faults
        if f.suppression is Suppression.OVERRIDE and f.fault.level is not Level.NOT_HANDLE
    ]
    besides = [] if is_broken else overruled[:1] + holds[:1]
    if view.agent is nodes.AgentState.SILENT and nodes.SILENCE not in view.reason:
        besides.append(nodes.SILENCE)
    return "; ".join(filter(None, (view.reason.removeprefix(f"{view.name}: "), *besides)))


def _new_pods(view: nodes.NodeView) -> str:
    if view.facts and not view.facts.ready:
        return "It gets no new pods, since it is not ready."
    if view.facts and view.facts.cordoned:
        return "It gets no new pods, since it is cordoned."
    if view.unenforced:
        return "New pods can still get all of its devices."
    if not view.takes_pods:
        return "It gets no new pods."
    if view.withheld_devices:
        return f"New pods do not get {listing('device', view.withheld_devices)}."
    return "It can get new pods." if view.facts else ""


def node(view: nodes.NodeView, case: incidents.Incident | None = None) -> models.Node:
    """`case` is its open incident, which may ask for a person on its behalf."""
    facts, devices = view.facts, view.devices
    asks = case.needs_person if case and not case.acknowledged_by else ""
    need = asks or derived.needs_person(view)
    return _model(
        models.Node,
        view,
        reason=_reason(view),
        phase=view.lifecycle.phase,
        deadline=view.lifecycle.deadline,
        repair_status=view.repair_status and view.repair_status.text,
        withheld_devices=sorted(view.withheld_devices, key=_by_number),
        needs_person=need,
        acknowledged_by=None if need else view.acknowledged_by or (case and case.acknowledged_by),
        unseen=derived.is_unseen(view),
        ready=facts and facts.ready,
        address=facts and facts.address,
        virtual=bool(facts and facts.virtual) or any(device.virtual for device in devices),
        device_count=len(devices),
        fault_count=len(view.faults),
    )


def node_list(connection: Connection, found: list[nodes.NodeView]) -> list[models.Node]:
    cases = queries.incidents_by_id(connection, {view.incident for view in found if view.incident})
    return [node(view, cases.get(view.incident or 0)) for view in found]


def _device_health(view: nodes.NodeView, device: str) -> Health:
    own = [f for f in view.faults if f.fault.device == device]
    if any(finding.stops_jobs for finding in own):
        return Health.FAULTY
    if any(finding.fault.level is not Level.NOT_HANDLE for finding in own):
        return Health.DEGRADED
    unheard = view.agent in (nodes.AgentState.SILENT, nodes.AgentState.AWAITED)
    return Health.UNKNOWN if unheard or view.health is Health.UNKNOWN else Health.HEALTHY


def _devices(view: nodes.NodeView) -> list[models.Device]:
    withheld, takes_pods = view.withheld_devices, view.takes_pods
    return [
        _model(
            models.Device,
            device,
            health=_device_health(view, device.id),
            in_use=device.id in view.in_use,
            withheld=device.id in withheld or not takes_pods,
        )
        for device in sorted(view.devices, key=lambda device: _by_number(device.id))
    ]


def _isolation(lifecycle: nodes.Lifecycle) -> models.Isolation | None:
    if lifecycle.in_service or lifecycle.planned:
        return None
    flapping = lifecycle.phase is nodes.NodePhase.NEEDS_OPERATOR and not lifecycle.stays_because
    ends = lifecycle.deadline if lifecycle.phase is nodes.NodePhase.PROBATION else None
    return _model(models.Isolation, lifecycle, flapping=flapping, probation_ends=ends)


def _repair(repair: repairs.Repair) -> models.Repair:
    return _model(
        models.Repair,
        repair,
        ordered_by=repair.request and repair.request.who,
        steps=[_model(models.RepairStep, step) for step in repair.steps],
    )


def node_detail(
    view: nodes.NodeView,
    its_pods: list[models.Pod],
    jobs: list[str],
    case: incidents.Incident | None,
) -> models.NodeDetail:
    told = incident(case) if case else None
    worst_first = sorted(view.faults, key=lambda f: -f.fault.level.severity)
    errors = (error for report in view.reports.values() for error in report.probe_errors)
    return models.NodeDetail(
        **dict(node(view, case)),
        new_pods=_new_pods(view),
        serial=view.serial or None,
        repair=_repair(view.repair) if view.repair else None,
        repair_ordered_by=view.repair_request.who if view.repair_request else None,
        repairs=[_repair(repair) for repair in reversed(view.repairs)],
        incident=told.id if told else None,
        ticket=told.ticket if told else [],
        jobs=jobs,
        devices=_devices(view),
        faults=[
            _fault(
                models.OpenFault,
                f.fault,
                f,
                node=view.name,
                opened=f.received,
                hidden_by=f.suppression,
                hidden_because=f.suppression and SUPPRESSIONS[f.suppression],
            )
            for f in worst_first
        ],
        probe_errors=[models.ProbeError(probe=probe, cause=cause) for probe, cause in errors],
        holds=[
            _model(models.Hold, h, h.order, reason=h.order.why, evict=h.evicts) for h in view.holds
        ],
        releases=[operator_order(override.order) for override in view.overrides],
        device_isolations=[_model(models.DeviceIsolation, each) for each in view.isolations],
        isolation=_isolation(view.lifecycle),
        pods=its_pods,
    )


def _rank_map(
    connection: Connection, job: str, view: JobView | None, listed: list[pods.Pod]
) -> RankMap:
    """Without the job's roles, only all its pods tell where a pod's ranks begin."""
    roles = view.spec.roles if view else ()
    known = listed if roles else queries.pods(job=job).page(connection, _MAX_PODS).items
    sized = (pod for pod in known if pod.job == job and pod.size)
    return RankMap(roles, {pod.rank: pod.size for pod in sized if pod.rank is not None})


def pod_list(connection: Connection, found: list[pods.Pod]) -> list[models.Pod]:
    health = queries.health_of(connection, {pod.node for pod in found})
    jobs = {pod.job for pod in found if pod.rank is not None}
    views = queries.jobs_by_id(connection, jobs)
    maps = {job: _rank_map(connection, job, views.get(job), found) for job in jobs}

    def ranks(pod: pods.Pod) -> list[int]:
        return [] if pod.rank is None else list(maps[pod.job].of_pod(pod.rank))

    return [_model(models.Pod, p, ranks=ranks(p), node_health=health.get(p.node)) for p in found]


def job(view: JobView) -> models.Job:
    return _model(
        models.Job,
        view,
        view.spec,
        pod_count=view.spec.size or view.pods_up,
        device_count=view.devices,
        budget_left=None if view.budget is None else max(0, view.budget - view.reschedulings),
        client=view.client and _model(models.Client, view.client),
    )


def job_detail(
    view: JobView, its_pods: models.Page[models.Pod], mode: Rescheduling
) -> models.JobDetail:
    policy = view.spec.policy
    strategies = [strategy for strategy in Strategy if policy.uses(strategy)]
    timeout, now = policy.replacement_timeout, time.time()
    return models.JobDetail(
        **dict(job(view)),
        slowdowns=[
            _model(
                models.Slowdown,
                each,
                summary=each.text,
                lost_seconds=each.lost_by(now),
                accelerator_hours_lost=round(each.devices * each.lost_by(now) / 3600, 6),
            )
            for each in view.slowdowns
        ],
        # Only the slowest rank holds the others up.
        throughput_lost=max((each.share for each in view.slowdowns), default=0),
        slowed_seconds=view.slowed_seconds
        + sum(each.lost_by(now) - each.lost_seconds for each in view.slowdowns),
        protection=protection.of_job(view.spec, mode),
        policy=_model(
            models.Policy, policy, strategies=strategies, replacement_timeout_seconds=timeout
        ),
        findings=[_model(models.Finding, advice) for advice in view.spec.advice],
        pods=its_pods.items,
        pods_next=its_pods.next,
    )


def entry(line: incidents.Entry) -> models.Entry:
    return _model(models.Entry, line)


def phases(case: incidents.Incident) -> models.Phases:
    times, now = derived.outage(case), time.time()
    decided = max(times.decided or now, times.opened)
    return models.Phases(
        detect=round(times.opened - times.began, 3),
        decide=round(decided - times.opened, 3),
        repair=round(max((times.ended or now) - decided, 0), 3),
    )


def incident(case: incidents.Incident) -> models.Incident:
    seconds = phases(case)
    need = case.needs_person.replace(case.cause, case.headline, 1)
    idle = case.devices if derived.stopped_job(case) else case.slowed or 0
    return _model(
        models.Incident,
        case,
        cause=case.headline,
        needs_person=None if case.acknowledged_by else need,
        stopped_job=derived.stopped_job(case),
        slowed_job=case.slowed is not None,
        category=derived.category(case),
        began=derived.outage(case).began,
        seconds=seconds,
        redone_steps=case.known_redone_steps,
        ticket=[sentence(line) for line in case.ticket],
        shared_labels=case.shared,
        jobs_touched=sorted(case.jobs.values()),
        device_count=case.devices,
        accelerator_hours_lost=round(idle * seconds.total / 3600, 6),
    )


def incident_detail(
    case: incidents.Incident, timeline: list[incidents.Entry], complete: bool
) -> models.IncidentDetail:
    def shown(fault: faults.Fault | None, seen: object) -> models.Fault | None:
        return _fault(models.Fault, fault, seen) if fault else None

    return models.IncidentDetail(
        **dict(incident(case)),
        evidence=[
            _model(models.Evidence, one, fault=shown(one.fault, one)) for one in case.evidence
        ],
        passed_over=[models.PassedOver(option=p.option, reason=p.why) for p in case.passed_over],
        diagnoses=[
            _model(models.Diagnosis, one, node_faults=[shown(f, one) for f in one.node_faults])
            for one in case.diagnoses
        ],
        notes=[sentence(note) for note in case.notes],
        timeline=[entry(line) for line in timeline],
        timeline_complete=complete,
    )
