"""Reconciles one job: records evidence, runs its driver, and then its rescheduling."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import DriverStatus, driver_status, drivers_of
from clusterd.core.health import damping, related, repeats
from clusterd.core.jobs import crash_loops, ending, lost_workers, trial
from clusterd.core.jobs.rescheduling import spares
from clusterd.core.jobs.rescheduling.attempt import reschedule
from clusterd.core.model.faults import OPERATOR, REPAIR, Finding, Level, Suppression
from clusterd.core.model.incidents import Action, EntryKind, Evidence, Incident, Outcome
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.slowdowns import TIMINGS
from clusterd.core.model.state import Job
from clusterd.core.prose import duration
from clusterd.core.tenancy import describe_for, origin_of

MAX_STORED_PREDECESSORS = 64


def _fault_evidence(cx: Context, pod: Pod, finding: Finding) -> Evidence:
    node = cx.world.nodes[pod.node]
    text = describe_for(cx, node, pod, finding.fault)
    if finding.source in (OPERATOR, REPAIR, TIMINGS):  # a move is a trial, and proves no fault
        return Evidence(cx.now, text, pod.node, pod.name, disruption=True, planned=True)
    return Evidence(cx.now, text, pod.node, pod.name, finding.fault, origin_of(node, finding))


def _evidence(cx: Context, job: Job, status: DriverStatus) -> list[Evidence]:
    """Returns what is wrong with the job now."""
    found = []
    switching = {pod.uid for pod in status.sub_healthy_pods}
    for affected in job.live_pod_faults():
        pod = affected.pod
        for finding in affected.findings if pod.phase is not PodPhase.SUCCEEDED else ():
            is_sub_healthy = finding.fault.level is Level.SUB_HEALTH and (
                job.leaves(pod, finding.fault, cx.config.slowness) or pod.uid in switching
            )
            retried = finding.suppression is Suppression.RETRY and status.in_flow
            if retried or (finding.known_to_job and (finding.stops_jobs or is_sub_healthy)):
                found.append(_fault_evidence(cx, pod, finding))
    for pod in job.roster.crashed.values():
        found.append(Evidence(cx.now, lost_workers.crash_of(pod), pod.node, pod.name))
    return found


def _forget_old_pods(cx: Context, job: Job) -> None:
    record, roster = job.record, job.roster
    record.leaving = {uid: at for uid, at in record.leaving.items() if uid in roster.pods}
    record.related_findings = {
        uid: f for uid, f in record.related_findings.items() if uid in roster.pods
    }
    record.switched_out = {uid for uid in record.switched_out if uid in roster.pods}
    if roster.predecessors and not driver_status(cx, job).needs_predecessors:
        delay = cx.waits.original_pod_delay
        roster.predecessors = {
            rank: earlier
            for rank, earlier in roster.predecessors.items()
            if earlier.succeeded_at is None or not cx.reached(earlier.succeeded_at + delay)
        }


def _has_replaced_pods(job: Job, incident: Incident) -> bool:
    """The roster may still remember the pods that an earlier incident replaced."""
    return any(
        earlier.succeeded_at is None or earlier.succeeded_at >= incident.opened
        for earlier in job.roster.predecessors.values()
    )


def _close_incident_if_over(cx: Context, job: Job, has_faults: bool) -> None:
    record, waits, incident = job.record, cx.waits, incident_log.incident_of(cx, job)
    if incident is None:
        return
    if record.kill_ordered_at is not None:
        if cx.overdue(record.kill_ordered_at + waits.reschedule_wait):
            record.kill_ordered_at = None
            text = f"the job's leader is still there {duration(waits.reschedule_wait)} later"
            incident_log.conclude(cx, job, Outcome.FAILED, text)
            cx.enqueue(job)
        return
    status = driver_status(cx, job)
    busy = status.recovering or record.attempt or record.lost_worker
    if has_faults or busy or not job.is_back:
        limit = waits.grace_over_time + waits.replacement_wait
        seen_to = incident.resumed or incident.needs_person or incident_log.is_owners(job, incident)
        if not (seen_to or job.spec.is_queued) and cx.reached(
            max(incident.opened, incident.relapsed) + limit
        ):
            incident_log.ask_for_person(cx, job, f"not resolved after {duration(limit)}")
        return
    replaced = _has_replaced_pods(job, incident)
    if status.client and replaced and incident.action in (Action.NONE, Action.RESCHEDULE_POD):
        if incident.resumed is None:
            incident_log.note_resumed(cx, job)
        return  # the client's report on the old pod may still come
    restarted = any(one.pod and not (one.fault or one.planned) for one in incident.evidence)
    stood_still = replaced or restarted or incident.resumed or incident.action is not Action.NONE
    if record.unverified:
        incident_log.conclude(cx, job, Outcome.UNKNOWN, record.unverified)
        record.unverified = ""
    elif incident.action is Action.HOT_SWITCH and not incident.resumed:
        incident_log.conclude(cx, job, Outcome.CANCELLED, "the job runs on where it is")
    elif not stood_still:
        if damping.has_settled(cx, incident):
            text = "its cause has cleared or was released, and the job ran on"
            incident_log.conclude(cx, job, Outcome.CLEARED, text)
    else:
        trial.begin(cx, job, incident)


def reconcile_job(cx: Context, job: Job) -> None:
    _advance(cx, job)
    spares.offer(cx, job)
    # Only a client's late report asks for them, and it does not outlive a restart of many pods.
    earlier = job.roster.predecessors
    is_worth_storing = 0 < len(earlier) <= MAX_STORED_PREDECESSORS and driver_status(cx, job).client
    job.record.predecessors = {r: p.pod for r, p in earlier.items()} if is_worth_storing else {}
    # Last, since the failure that was diagnosed may have opened its incident only now.
    while job.diagnoses:
        incident_log.add_diagnosis(cx, job, job.diagnoses.pop(0))


def _advance(cx: Context, job: Job) -> None:
    record = job.record
    _forget_old_pods(cx, job)
    repeats.count_strikes(cx, job)
    related.judge(cx, job)
    if job.spec.controller.halt:
        lost_workers.forget(job)
        ending.follow_controller(cx, job)
        return
    status = driver_status(cx, job)
    evidence = _evidence(cx, job, status)
    has_faults = bool(evidence)
    if record.ending:
        # Where the job has a controller of its own, that one has the last word.
        revived = job.is_running and not evidence and job.roster.succeeded < job.roster.members
        if not cx.config.platform.has_controllers or status.supervises or not revived:
            return
        ending.revive(cx, job)
    if record.started is None and job.is_running:
        record.started = cx.now
        cx.log(EntryKind.JOB, "the job is running", job)
    if lost := lost_workers.settled(cx, job):
        where = lost.pod.node, lost.pod.name
        evidence.append(Evidence(lost.at, lost.text, *where, disruption=not lost.crashed))
        lost_workers.forget_if_over(cx, job, lost)
    elif not (evidence or record.incident or record.lost_worker):
        job.roster.up_when_well = job.roster.up
    looping = crash_loops.restarted_lately(cx, job)
    for piece in evidence:
        incident_log.attach_evidence(cx, job, piece)
    crash_loops.explain(cx, job, looping)
    for driver in drivers_of(cx, job):
        driver.reconcile(cx, job)
    if not driver_status(cx, job).keeps_pods:
        reschedule(cx, job)
    if record.ending is None and job.id not in cx.dirty_jobs:
        _close_incident_if_over(cx, job, has_faults)
        trial.follow(cx, job)
        ending.end_if_succeeded(cx, job)
