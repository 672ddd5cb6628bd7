"""Looks at one job: gathers the evidence, runs its flows, and says how it stands."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import DriverStatus, driver_status, drivers_of
from clusterd.core.health import damping, related, repeats
from clusterd.core.jobs import crash_loops, ending
from clusterd.core.jobs.rescheduling.attempt import reschedule
from clusterd.core.jobs.rescheduling.causes import crash_of
from clusterd.core.jobs.rescheduling.decision import budget
from clusterd.core.model.faults import Finding, Level, Suppression
from clusterd.core.model.incidents import Action, EntryKind, Evidence, Outcome
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.policy import SubHealth
from clusterd.core.model.state import Job
from clusterd.core.model.views import JobFaults, JobStatus, JobView
from clusterd.core.prose import duration
from clusterd.core.tenancy import describe_for, origin_of

MAX_STORED_PREDECESSORS = 64


def _fault_evidence(cx: Context, pod: Pod, finding: Finding) -> Evidence:
    node = cx.world.nodes[pod.node]
    text = describe_for(node, pod, finding.fault)
    return Evidence(cx.now, text, pod.node, pod.name, finding.fault, origin_of(node, finding))


def _evidence(cx: Context, job: Job, status: DriverStatus) -> list[Evidence]:
    """What is wrong with the job right now."""
    found = []
    leaves = job.policy.sub_health in (SubHealth.GRACE_EXIT, SubHealth.FORCE_EXIT)
    switching = {pod.uid for pod in status.sub_healthy_pods}
    for affected in job.live_pod_faults():
        pod = affected.pod
        for finding in affected.findings if pod.phase is not PodPhase.SUCCEEDED else ():
            ails = finding.fault.level is Level.SUB_HEALTH and (leaves or pod.uid in switching)
            retried = finding.suppression is Suppression.RETRY and status.in_flow
            if retried or (finding.known_to_job and (finding.stops_jobs or ails)):
                found.append(_fault_evidence(cx, pod, finding))
    for pod in job.roster.crashed.values():
        found.append(Evidence(cx.now, crash_of(pod), pod.node, pod.name))
    return found


def _forget_what_has_passed(cx: Context, job: Job) -> None:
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
    if has_faults or status.recovering or record.attempt or not job.is_running:
        limit = waits.grace_over_time + waits.replacement_wait
        if not (incident.resumed or incident.needs_person) and cx.reached(incident.opened + limit):
            incident_log.ask_for_person(cx, job, f"not resolved after {duration(limit)}")
        return
    if crash_loops.is_on_trial(cx, job, incident):
        return
    replaced = bool(job.roster.predecessors)
    if status.client and replaced and incident.action in (Action.NONE, Action.RESCHEDULE_POD):
        if incident.resumed is None:
            incident_log.note_resumed(cx, job)
        return  # the client's report on the old pod may still come
    restarted = any(evidence.pod and not evidence.fault for evidence in incident.evidence)
    stood_still = replaced or restarted or incident.resumed or incident.action is not Action.NONE
    if record.unverified:
        incident_log.conclude(cx, job, Outcome.UNKNOWN, record.unverified)
        record.unverified = ""
    elif incident.action is Action.HOT_SWITCH and not incident.resumed:
        incident_log.conclude(cx, job, Outcome.CANCELLED, "the job runs on where it is")
    elif not stood_still:
        nodes = (cx.world.nodes.get(evidence.node) for evidence in incident.evidence)
        if all(damping.is_quiet(cx, node) for node in nodes if node):
            incident_log.conclude(cx, job, Outcome.CLEARED, "the fault cleared, and the job ran on")
    else:
        crash_loops.note_recovered(cx, job, incident)
        incident_log.conclude(cx, job, Outcome.RECOVERED, "the job runs again")


def reconcile(cx: Context, job: Job) -> None:
    _move_on(cx, job)
    # Only a client's late report asks for them, and it does not outlive a restart of many pods.
    earlier = job.roster.predecessors
    is_worth_storing = 0 < len(earlier) <= MAX_STORED_PREDECESSORS and driver_status(cx, job).client
    job.record.predecessors = {r: p.pod for r, p in earlier.items()} if is_worth_storing else {}
    # Last, since the failure that was diagnosed may have opened its incident only now.
    while job.diagnoses:
        incident_log.add_diagnosis(cx, job, job.diagnoses.pop(0))


def _move_on(cx: Context, job: Job) -> None:
    record = job.record
    _forget_what_has_passed(cx, job)
    repeats.count_strikes(cx, job)
    related.judge(cx, job)
    if job.spec.controller.halt:
        ending.follow_controller(cx, job)
        return
    status = driver_status(cx, job)
    evidence = _evidence(cx, job, status)
    if record.ending:
        # Where the job has a controller of its own, that one has the last word.
        revived = job.is_running and not evidence and job.roster.succeeded < job.roster.members
        if not cx.config.platform.ends_jobs or status.supervises or not revived:
            return
        record.ending = None
        cx.log(EntryKind.JOB, "the job runs again after all", job)
    if record.started is None and job.is_running:
        record.started = cx.now
        cx.log(EntryKind.JOB, "the job is running", job)
    looping = crash_loops.restarted_lately(cx, job)
    for piece in evidence:
        incident_log.attach_evidence(cx, job, piece)
    crash_loops.explain(cx, job, looping, bool(evidence))
    for driver in drivers_of(cx, job):
        driver.reconcile(cx, job)
    if not driver_status(cx, job).keeps_pods:
        reschedule(cx, job)
    if record.ending is None and job.id not in cx.dirty_jobs:
        _close_incident_if_over(cx, job, bool(evidence))
        ending.end_if_succeeded(cx, job)


def _status(cx: Context, job: Job, caveat: str) -> tuple[JobStatus, str]:
    if ended := job.record.ending:
        return JobStatus.SUCCEEDED if ended.succeeded else JobStatus.FAILED, ended.reason
    if job.spec.controller.halt:
        return JobStatus.PENDING, job.spec.controller.reason
    if incident := incident_log.incident_of(cx, job):
        return JobStatus.RECOVERING, incident.cause
    if job.is_running:
        return JobStatus.RUNNING, caveat
    roster, size = job.roster, job.spec.size
    if roster.members < size:
        return JobStatus.PENDING, f"{roster.members} of its {size} pods exist"
    if roster.placed < roster.members:
        return JobStatus.PENDING, f"{roster.placed} of its {roster.members} pods have a node"
    return JobStatus.PENDING, f"{roster.up} of its {roster.members} pods are running"


def view(cx: Context, job: Job) -> JobView:
    record, driver, limit = job.record, driver_status(cx, job), budget(job.policy)
    status, reason = _status(cx, job, driver.caveat)
    return JobView(
        job.spec,
        status,
        record.created,
        reason,
        driver.phase,
        record.started,
        record.ending.at if record.ending else None,
        job.roster.up,
        job.roster.devices,
        record.reschedulings,
        limit[0] if limit else None,
        driver.client,
        record.incident,
    )


def faults(job: Job) -> JobFaults:
    by_node: dict[str, dict[Finding, None]] = {}
    for affected in job.pod_faults.values():
        by_node.setdefault(affected.pod.node, {}).update(dict.fromkeys(affected.findings))
    return JobFaults(job.id, {node: tuple(findings) for node, findings in by_node.items()})
