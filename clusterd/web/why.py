"""Explains a node, a job or an incident in a few plain sentences."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Health, Part, Suppression
from clusterd.core.model.incidents import Action, Outcome
from clusterd.core.model.views import JobStatus
from clusterd.core.prose import listing
from clusterd.store import derived, queries
from clusterd.web import details, filters, models, protection, slowness
from clusterd.web.errors import ApiError, Code
from clusterd.web.words import BLAMES, amount, count, duration, sentence, utc

REPAIRS_TOLD = 3

Kind = Literal["node", "job", "incident"]


class Question(filters.Parameters):
    subject: filters.Name = Field(
        description="An incident's number, a node's name, or a job's id, `namespace/name` or name."
    )
    kind: Kind | None = Field(
        default=None,
        description="For a subject that could be several. Without it, they are "
        "tried in the order above.",
    )


class Explanation(BaseModel):
    kind: Kind
    id: str
    sentences: list[str]


def _fault(fault: models.Fault) -> Iterator[str]:
    if fault.meaning:
        yield f"{fault.name} means: {fault.meaning}"
    yield f"Remedy: {fault.remedy}"


def _by(order: models.StandingOrder) -> str:
    until = f" until {utc(order.until)}" if order.until else ""
    return f"by {order.who}{until}: {order.reason}"


def _of_new_pods(node: models.NodeDetail, mode: Rescheduling) -> Iterator[str]:
    if node.unenforced:
        yield f"It would be isolated, but {node.unenforced}"
    is_closed = node.planned_work or node.withheld_devices or not node.takes_pods
    if node.unenforced or node.faults or is_closed:
        yield node.new_pods
    is_on_a_platform = node.ready is not None
    if node.unenforced and is_on_a_platform and mode is Rescheduling.OFF:
        yield protection.SWITCH


def _of_health(node: models.NodeDetail) -> Iterator[str]:
    health = "of unknown health" if node.health == "unknown" else node.health
    is_broken = node.health in (Health.FAULTY, Health.DEGRADED)
    told_below = node.holds and node.health is Health.HEALTHY and not node.releases
    yield f"Node {node.name} is {health}" + (
        f": {node.reason}" if node.reason and not told_below else ""
    )
    counted = [fault for fault in node.faults if fault.hidden_by is not Suppression.OVERRIDE]
    # The same choice as the core's for the reason.
    worst = max(counted, key=lambda fault: (fault.stops_jobs, fault.level.severity), default=None)
    if worst and not is_broken and worst.code:
        what = f"{worst.subject} has {worst.name} ({worst.need})"
        yield f"Since {utc(worst.opened)}, {what}"
    if worst and (is_broken or worst.code):
        yield from _fault(worst)


def _of_repair(repair: models.Repair) -> str:
    steps = (step.step + (f" ({step.error})" if step.error else "") for step in repair.steps)
    after = f", after a {', then a '.join(steps)}" if repair.steps else ""
    reason = "" if repair.reason in after else f": {repair.reason}"
    return f"The repair of {utc(repair.began)} ended as {repair.outcome}{after}{reason}"


def _of_repairs(node: models.NodeDetail) -> Iterator[str]:
    if node.repair:
        until = f", until {utc(node.deadline)} at the latest" if node.deadline else ""
        yield f"It is {node.phase} (step {node.repair.step}){until}: {node.repair.reason}"
    if node.repair_status and node.repair_status != node.needs_person:
        yield node.repair_status
    if len(node.repairs) > REPAIRS_TOLD:
        yield f"It has {count(len(node.repairs), 'repair')} on record"
    yield from map(_of_repair, node.repairs[:REPAIRS_TOLD])


def _of_node(node: models.NodeDetail, mode: Rescheduling) -> Iterator[str]:
    yield from _of_health(node)
    if node.planned_work:
        yield "It is in planned work, so a new fault counts only if it outlasts that, or hits a job"
    yield from _of_new_pods(node, mode)
    for hold in node.holds:
        state = "is held" if node.unenforced else "was isolated"
        yield f"{f'Device {hold.device}' if hold.device else 'It'} {state} {_by(hold)}"
    for override in node.releases:
        yield f"It was released in spite of open faults {_by(override)}"
    if (isolation := node.isolation) and not (node.unenforced or node.repair):
        ends = isolation.probation_ends
        probation = f"on probation until {utc(ends)}" if ends else "isolated"
        yield f"It is {probation}: {isolation.reason}"
    yield from _of_repairs(node)
    if node.incident:
        yield f"It is in incident {node.incident}"
    if node.needs_person:
        yield f"It needs a person: {node.needs_person}"
    if node.acknowledged_by:
        yield f"It needed a person, and {node.acknowledged_by} has acknowledged that"
    yield from node.ticket


def _unless_told(found: models.Diagnosis, incident: models.Incident) -> str:
    text = found.summary or found.cause
    return "" if text.lower().rstrip(".") in incident.cause.lower() else sentence(text)


def blame(incident: models.IncidentDetail) -> str:
    """Says whose fault it was, as far as the evidence goes."""
    if incident.slowed_job:
        return ""
    for piece in incident.evidence:
        # A host's fault may be a full disk, or its software.
        if piece.fault and (not piece.fault.code or piece.fault.part is Part.HOST):
            return f"The cause lay with node {piece.node}, not with the job's code."
        if piece.fault:
            return f"The cause was a hardware fault on {piece.node}, not the job's code."
    if incident.evidence and incident.evidence[0].planned:
        return "The cause was planned work, and no fault of the hardware or of the job's code."
    if incident.evidence and incident.evidence[0].disruption:
        return "A pod was taken from it, through no fault of the job's code."
    for found in incident.diagnoses:
        if found.blames in BLAMES:
            points = f"The log of {found.pod} points to {BLAMES[found.blames]}."
            return f"{_unless_told(found, incident)} {points}".strip()
    for found in incident.diagnoses:
        return f"{_unless_told(found, incident)} No hardware fault was reported.".strip()
    if incident.category == derived.LAUNCHER_LOST:
        node = f"node {incident.node}" if incident.node else "its node"
        return f"Either {node} failed or was cut off, or the launcher was killed. Look there first."
    return "No hardware fault was reported, so look at the job's own log first."


def _of_incident(incident: models.IncidentDetail) -> Iterator[str]:
    where = f" in job {incident.job_name}" if incident.job else ""
    yield f"Incident {incident.id} opened at {utc(incident.opened)}{where}: {incident.cause}"
    if incident.job:
        yield blame(incident)
    faults = [piece for piece in incident.evidence if piece.fault]
    if not (incident.job or incident.nodes):  # its cause is the fault that is open now
        if faults and faults[0].text != incident.cause:
            yield f"It began with another fault: {faults[0].text}"
        faults = [piece for piece in faults if piece.text == incident.cause]
    if fault := faults[0].fault if faults else None:
        yield from _fault(fault)
    elif remedies := next((found.remedies for found in incident.diagnoses), None):
        yield f"Remedy: {remedies[0]}"
    if incident.action is not Action.NONE:
        yield f"The action was {incident.action}, by rule {incident.rule}"
    yield incident.reason
    if passed := "; ".join(f"{p.option} ({p.reason})" for p in incident.passed_over):
        yield f"Passed over: {passed}"
    yield from incident.notes
    yield from _of_outcome(incident)


def _of_outcome(incident: models.IncidentDetail) -> Iterator[str]:
    lasted = duration(incident.seconds.total)
    if incident.seconds.detect >= 1:
        lasted += f" (counted from the fault at {utc(incident.began)})"
    hours = incident.accelerator_hours_lost
    cost = f", at a cost of {amount(hours)} accelerator-hours" if hours else ""
    if incident.relapses:
        yield f"The job crashed {incident.relapses + 1} times in a row"
    if incident.outcome is Outcome.OPEN:
        again = "; the job ran again" if incident.resumed else ""
        yield f"It is still open{again} after {lasted}{cost * incident.slowed_job}"
    else:
        yield f"It ended as {incident.outcome} after {lasted}{cost}"
    if incident.redone_steps is None and incident.resumed:
        yield "How many steps were trained again is unknown, and their time is not counted"
    if incident.acknowledged_by:
        yield f"It was acknowledged by {incident.acknowledged_by}"
    elif incident.needs_person and incident.outcome in (Outcome.FAILED, Outcome.UNKNOWN):
        yield "It waits for a person to acknowledge it"
    elif incident.needs_person:
        yield f"It needs a person: {incident.needs_person}"
    yield from incident.ticket
    if incident.jobs_touched and not (incident.nodes and incident.ticket):
        yield f"It touches {listing('job', incident.jobs_touched)}"


def _of_job(connection: Connection, job: models.JobDetail) -> Iterator[str]:
    state = {JobStatus.FAILED: "has failed", JobStatus.SUCCEEDED: "has succeeded"}.get(
        job.status, f"is {job.status}"
    )
    spec = details.stored_job(connection, job.id).spec
    # Only Slurm counts attempts, and a job's group there is its partition.
    partition = "" if spec.attempt is None else f" in partition {spec.group}"
    name = f"{job.namespace}/{job.name}{partition}"
    yield f"Job {name} {state}" + (f": {job.reason}" if job.reason else "")
    if job.finished is None:
        yield job.protection
    if job.budget_left is not None and job.reschedulings and job.policy.protected is None:
        done = count(job.reschedulings, "rescheduling")
        yield f"It has had {done}, and may have {job.budget_left or 'no'} more"
    for slowdown in [each for each in job.slowdowns if not each.ended] or job.slowdowns[:1]:
        yield from slowness.sentences(slowdown)
    touching = queries.incidents_touching(job.id).first(connection)
    if touching:
        verb = "touched" if touching.closed else "touches"
        yield f"Incident {touching.id} {verb} it: {touching.cause}"
    if latest := queries.incidents(job=job.id, slowdowns=False).first(connection):
        yield from _of_incident(details.incident(connection, latest.id))
    elif touching:
        yield "The server has not stopped it for that"
    else:
        yield "No fault has stopped it"


def identify(connection: Connection, subject: str, kind: Kind | None = None) -> tuple[Kind, str]:
    if kind is None and queries.jobs(id=subject).first(connection):  # Slurm's ids are numbers
        return "job", subject
    number = re.fullmatch(r"#?([0-9]{1,15})", subject)
    numbered = number and kind in (None, "incident") and queries.incidents(id=int(number[1]))
    if numbered and (incident := numbered.first(connection)):
        return "incident", str(incident.id)
    if kind in (None, "node") and queries.nodes(name=subject).first(connection):
        return "node", subject
    if kind in (None, "job") and (job := queries.find_job(connection, subject)):
        return "job", job.spec.id
    raise ApiError(Code.NOT_FOUND, f"there is no {kind or 'node, job or incident'} {subject!r}")


def answer(connection: Connection, asked: Question, mode: Rescheduling) -> Explanation:
    kind, name = identify(connection, asked.subject, asked.kind)
    if kind == "node":
        parts = _of_node(details.node(connection, name), mode)
    elif kind == "job":
        parts = _of_job(connection, details.job(connection, name, mode))
    else:
        parts = _of_incident(details.incident(connection, int(name)))
    return Explanation(kind=kind, id=name, sentences=[sentence(part) for part in parts if part])
