"""Opens, adds to and closes incidents."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.effects import IncidentChanged
from clusterd.core.model.incidents import (
    Action,
    Diagnosis,
    EntryKind,
    Evidence,
    Incident,
    Outcome,
    PassedOver,
)
from clusterd.core.model.records import Trial
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, from_origin

# An incident keeps the first pieces; its timeline has them all.
MAX_EVIDENCE = 16
# Closed incidents that a late diagnosis can still be added to.
REMEMBERED = 1000
# One that comes later than this is of some other failure.
DIAGNOSIS_DELAY = 60


def save(cx: Context, incident: Incident) -> None:
    world = cx.world
    if incident.outcome is Outcome.OPEN:
        cx.put(world.incidents, incident.id, incident)
    else:
        cx.drop(world.incidents, incident.id)
        cx.put(world.closed_incidents, incident.id, incident)
        if len(world.closed_incidents) > REMEMBERED:
            del world.closed_incidents[next(iter(world.closed_incidents))]
    cx.put(cx.changes.incidents, incident.id, incident)
    cx.changes.urgent = True
    cx.effects.append(IncidentChanged(incident))


def recall(cx: Context, number: int) -> Incident | None:
    return cx.world.incidents.get(number) or cx.world.closed_incidents.get(number)


def amend(cx: Context, number: int, **fields: Any) -> None:
    before = cx.world.incidents[number]
    after = replace(before, **fields)
    if after.needs_person and after.needs_person != before.needs_person:
        after = replace(after, acknowledged_by="")
    if after != before:
        save(cx, after)


def open_incident(cx: Context, first: Evidence, job: Job | None = None, **fields: Any) -> int:
    cx.world.last_incident += 1
    # Only a job's outage starts before its incident does.
    began = min(first.fault.since, cx.now) if job and first.fault and first.fault.since else None
    incident = Incident(
        cx.world.last_incident, cx.now, first.text, node=first.node, began=began, evidence=(first,)
    )
    if job:
        # The other replicas of a job that is no gang go on working.
        idle = job.roster.devices // (1 if job.policy.is_gang else max(job.roster.members, 1))
        incident = replace(incident, job=job.id, job_name=job.spec.full_name, devices=idle)
    save(cx, replace(incident, **fields))
    cx.log(EntryKind.EVIDENCE, first.text + from_origin(first.origin), job, first.node, incident.id)
    return incident.id


def add_evidence(cx: Context, number: int, evidence: Evidence, job: Job | None = None) -> None:
    held = cx.world.incidents[number].evidence
    # An earlier release may have put the same fault in other words.
    same = evidence.fault and (evidence.node, evidence.pod, evidence.fault)
    if any(one.text == evidence.text or (one.node, one.pod, one.fault) == same for one in held):
        return
    if len(held) < MAX_EVIDENCE:
        amend(cx, number, evidence=(*held, evidence))
    cx.log(
        EntryKind.EVIDENCE, evidence.text + from_origin(evidence.origin), job, evidence.node, number
    )


def is_owners(job: Job, incident: Incident) -> bool:
    """Returns whether only its owner need care: it has no labels, and no node is at fault."""
    of_nodes = any(one.fault or one.planned for one in incident.evidence)
    return job.policy.protected is not None and not of_nodes


def close(cx: Context, number: int, outcome: Outcome, text: str, job: Job | None = None) -> None:
    incident = cx.world.incidents[number]
    resumed = incident.resumed or (cx.now if outcome is Outcome.RECOVERED else None)
    failed = outcome is Outcome.UNKNOWN or (
        outcome is Outcome.FAILED and not (job and is_owners(job, incident))
    )
    cx.log(EntryKind.OUTCOME, text, job, "" if job else incident.node, number)
    amend(
        cx,
        number,
        outcome=outcome,
        closed=cx.now,
        resumed=resumed,
        reason=incident.reason or text,
        needs_person=text if failed else "",
        ticket=(),
    )


def incident_of(cx: Context, job: Job) -> Incident | None:
    return cx.world.incidents[job.record.incident] if job.record.incident else None


def note_relapse(cx: Context, job: Job, text: str) -> None:
    """Notes another round of a crash loop, in which the job has got nowhere."""
    if incident := incident_of(cx, job):
        cx.log(EntryKind.EVIDENCE, text, job)
        amend(cx, incident.id, resumed=None, relapses=incident.relapses + 1, relapsed=cx.now)


def _fail_trial(cx: Context, job: Job, trial: Trial, evidence: Evidence) -> None:
    """A crash after a crash is the same incident. Any other cause gets one of its own."""
    incident, ran = cx.world.incidents[trial.incident], duration(max(cx.now - trial.since, 0))
    is_same = job.policy.is_gang or any(one.pod == evidence.pod for one in incident.evidence)
    if is_same and incident.is_crash and evidence.is_crash:
        job.record.incident, job.record.trial = incident.id, None
        note_relapse(cx, job, f"it failed again after it had run for {ran}")
    else:
        conclude(cx, job, Outcome.RELAPSED, f"it had run for only {ran} when {evidence.text}")


def attach_evidence(cx: Context, job: Job, evidence: Evidence) -> None:
    """Adds evidence to the job's incident, once, and opens one if there is none."""
    if evidence.text in job.attached_evidence:
        return
    if job.record.trial:
        _fail_trial(cx, job, job.record.trial, evidence)
    job.attached_evidence.add(evidence.text)
    if job.record.incident is None:
        job.record.incident = job.record.last_incident = open_incident(cx, evidence, job)
    else:
        add_evidence(cx, job.record.incident, evidence, job)


def decide(
    cx: Context,
    job: Job,
    action: Action,
    rule: str,
    reason: str,
    passed_over: Sequence[PassedOver] = (),
) -> None:
    """Logs a decision, and makes it the incident's action unless that has a weightier one."""
    cx.log(EntryKind.REFUSAL if action is Action.NONE else EntryKind.DECISION, reason, job)
    incident = incident_of(cx, job)
    if incident is None:
        return
    minor = action in (Action.NONE, Action.RESCHEDULE_POD)
    if minor and incident.action not in (Action.NONE, action):
        if incident.relapses and action is Action.NONE:  # why the crash loop goes no further
            amend(cx, incident.id, notes=(*incident.notes, reason)[-MAX_EVIDENCE:])
        return
    earlier = {passed.option: passed for passed in (*incident.passed_over, *passed_over)}
    earlier.pop(action, None)
    amend(
        cx,
        incident.id,
        action=action,
        rule=rule,
        reason=reason,
        passed_over=tuple(earlier.values()),
        decided=incident.decided if incident.action is not Action.NONE else cx.now,
        needs_person="",
    )


def ask_for_person(cx: Context, job: Job, why: str) -> None:
    if job.record.incident:
        amend(cx, job.record.incident, needs_person=why)


def add_note(cx: Context, job: Job, text: str) -> None:
    cx.log(EntryKind.REPORT, text, job)
    if (incident := incident_of(cx, job)) and text not in incident.notes:
        amend(cx, incident.id, notes=(*incident.notes, text)[-MAX_EVIDENCE:])


def note_stopped(cx: Context, job: Job, switch_began: float) -> None:
    """Notes that a hot switch has stopped training, unless the outage began earlier."""
    incident = incident_of(cx, job)
    if incident and not incident.resumed and (incident.decided or 0) >= switch_began:
        amend(cx, incident.id, training_stopped_at=cx.now)


def note_resumed(cx: Context, job: Job) -> None:
    if job.record.incident:
        amend(cx, job.record.incident, resumed=cx.now)


def conclude(
    cx: Context, job: Job, outcome: Outcome, text: str, resumed: float | None = None
) -> None:
    if number := job.open_incident:
        if resumed:
            amend(cx, number, resumed=resumed)
        close(cx, number, outcome, text, job)
    if outcome is not Outcome.FAILED:
        job.record.diagnosed = ""
    job.record.incident, job.record.trial, job.record.refusal = None, None, ""
    job.attached_evidence.clear()


def add_diagnosis(cx: Context, job: Job, diagnosis: Diagnosis) -> None:
    incident = recall(cx, job.record.last_incident or 0)
    if incident is None or len(incident.diagnoses) >= MAX_EVIDENCE:
        return
    if incident.closed and cx.now - incident.closed > DIAGNOSIS_DELAY:
        return
    node = cx.world.nodes.get(diagnosis.node)
    findings = node.findings[:MAX_EVIDENCE] if node else ()
    diagnosis = replace(diagnosis, node_faults=tuple(finding.fault for finding in findings))
    if diagnosis not in incident.diagnoses:
        save(cx, incident := replace(incident, diagnoses=(*incident.diagnoses, diagnosis)))
        if incident.outcome in (Outcome.OPEN, Outcome.FAILED):
            job.record.diagnosed = incident.diagnosed
        text = f"the log of {diagnosis.pod} points to {diagnosis.cause}"
        text += f": {diagnosis.summary}" if diagnosis.summary else ""
        cx.log(EntryKind.EVIDENCE, text, job, diagnosis.node, incident.id)
