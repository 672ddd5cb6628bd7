"""Applies observations, and queues the affected nodes and jobs for reconciliation."""

from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status, drivers_of
from clusterd.core.health import inventory, presence, repeats
from clusterd.core.jobs import lost_workers, views
from clusterd.core.jobs.rescheduling import recheck
from clusterd.core.model import events
from clusterd.core.model.effects import DeletePod, JobChanged, JobForgotten
from clusterd.core.model.faults import AGENT
from clusterd.core.model.incidents import EntryKind, Outcome
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.records import JobRecord, Problem, StoredJob
from clusterd.core.model.repairs import Executor
from clusterd.core.model.roster import Roster
from clusterd.core.model.state import Job
from clusterd.core.model.views import JobStatus
from clusterd.core.nodes import absence, operators
from clusterd.core.nodes.reconcile import set_pod_faults
from clusterd.core.nodes.repair import steps as repair_steps
from clusterd.core.safety import limits
from clusterd.core.slow import slowdowns

MAX_PROBLEMS = 1000


def _confirm(cx: Context, *key: str) -> None:
    if cx.world.unconfirmed:
        cx.world.unconfirmed.discard(key)


def _enqueue_if_synced(cx: Context, job: Job) -> None:
    """Before `Synced`, which queues every job, each pod would make us store the job again."""
    if cx.world.synced:
        cx.enqueue(job)


def node_seen(cx: Context, event: events.NodeSeen) -> None:
    _confirm(cx, "node", event.name)
    node = cx.enqueue_node(event.name)
    absence.end(cx, node, event.facts)
    if node.facts is None or node.facts.boot != event.facts.boot:  # else it may lag the agent
        inventory.note_boot(cx, node, event.facts.boot)
    if node.facts is None and cx.world.synced:
        cx.enqueue_jobs_on(node)  # their pods were held back until it could be isolated
    node.facts, node.gone = event.facts, False
    node.has_joined |= event.facts.ready
    if node.name not in cx.world.fleet:
        cx.world.fleet.add(node.name)
        limits.offer_room(cx)


def node_gone(cx: Context, event: events.NodeGone) -> None:
    if event.name in cx.world.nodes:
        node = cx.enqueue_node(event.name)
        absence.begin(cx, node)
        node.facts, node.gone, node.agent = None, True, AgentState.ABSENT
        node.reports.pop(AGENT, None)
        cx.world.fleet.discard(node.name)


def faults_reported(cx: Context, event: events.FaultsReported) -> None:
    _confirm(cx, "report", event.node, event.source)
    if event.report is not None:
        cx.enqueue_node(event.node).reports[event.source] = event.report
    elif event.node in cx.world.nodes:
        cx.enqueue_node(event.node).reports.pop(event.source, None)


def report_unreadable(cx: Context, event: events.ReportUnreadable) -> None:
    _confirm(cx, "report", event.node, event.source)


def agent_reported(cx: Context, event: events.AgentReported) -> None:
    node = cx.enqueue_node(event.node)
    node.reports[AGENT], node.agent_origin = event.report, event.origin
    if not cx.config.platform.runs_pods:
        node.record.absence = None
    if event.answers and event.answers == node.reading_serial:
        node.read_at = node.reading_asked
        cx.enqueue_jobs_on(node)
    inventory.update(cx, node, event.report)
    operators.tell_agent(cx, node)  # again, in case it was away
    presence.hear(cx, node)
    repair_steps.repeat_order(cx, node, Executor.AGENT)


def agent_beat(cx: Context, event: events.AgentBeat) -> None:
    node = cx.world.nodes.get(event.node)
    if node and AGENT in node.reports:
        presence.hear(cx, node)
        repair_steps.repeat_order(cx, node, Executor.AGENT)


def job_seen(cx: Context, event: events.JobSeen) -> None:
    spec, world = event.spec, cx.world
    _confirm(cx, "job", spec.id)
    job = world.jobs.get(spec.id)
    for driver in drivers_of(cx, job) if job else ():
        spec = driver.revise_spec(world.jobs[spec.id], spec)
    if job is None:
        roster = world.rosters.setdefault(spec.id, Roster())
        job = world.jobs[spec.id] = Job(JobRecord(spec, cx.now), roster)
        for pod in roster.pods.values():
            if pod.node:
                cx.enqueue_node(pod.node)
    elif (spec.policy, spec.other_rescheduler) != (job.policy, job.spec.other_rescheduler):
        cx.enqueue_faulty_nodes(job)
    job.record.spec = spec if spec.advice else replace(spec, advice=job.spec.advice)
    _enqueue_if_synced(cx, job)


def job_advised(cx: Context, event: events.JobAdvised) -> None:
    if job := cx.enqueue_job(event.job):
        job.record.spec = replace(job.spec, advice=event.advice)


def job_gone(cx: Context, event: events.JobGone) -> None:
    world = cx.world
    job = world.jobs.pop(event.job, None)
    if job is None:
        return
    cx.dirty_jobs.pop(job.id, None)
    cx.enqueue_faulty_nodes(job)
    for pod in world.departed.pop(job.id, {}).values():
        _leave_node(cx, pod)
    if not job.roster.pods:
        del world.rosters[job.id]
    for index in (world.refused_jobs, world.jobs_awaiting_room):
        index.discard(job.id)
    for key, pending in list(world.pending_writes.items()):
        if pending.write.job.id == job.id and not pending.write.outlives_job:
            del world.pending_writes[key]
            cx.changes.pending_writes[key] = None
    last_words = "" if job.record.incident else driver_status(cx, job).last_words
    for driver in drivers_of(cx, job):
        driver.forget(cx, job)
    told = "" if job.spec.controller.halt else job.spec.controller.reason
    why = told or "the job was deleted"
    slowdowns.close_all(cx, job, "the job was deleted")
    incident_log.conclude(cx, job, Outcome.CANCELLED, why)
    cx.log(EntryKind.JOB, why, job)
    last = replace(views.view(cx, job), phase="", client=None)
    if job.record.ending is None:
        reason = "; ".join(filter(None, (told, last_words)))
        last = replace(last, status=JobStatus.DELETED, reason=reason, finished=cx.now)
    cx.changes.jobs[job.id] = StoredJob(last, None)
    cx.effects += [JobChanged(last), JobForgotten(job.id)]


def _leave_node(cx: Context, pod: Pod) -> None:
    if pod.node:
        cx.enqueue_node(pod.node).pods.pop(pod.uid, None)
        set_pod_faults(cx, pod, ())


def _update_roster(cx: Context, job_id: str, old: Pod | None, new: Pod | None) -> None:
    if not job_id:
        return
    world = cx.world
    roster = world.rosters.setdefault(job_id, Roster())
    roster.update(old, new, cx.now)
    if job := world.jobs.get(job_id):
        _enqueue_if_synced(cx, job)
    elif not roster.pods:
        del world.rosters[job_id]


def place(cx: Context, pod: Pod) -> None:
    world = cx.world
    old = world.pods.get(pod.uid)
    if old and (old.job, old.node) != (pod.job, pod.node):
        _leave_node(cx, old)
        if old.job != pod.job:
            _update_roster(cx, old.job, old, None)
            old = None
    world.pods[pod.uid] = pod
    _update_roster(cx, pod.job, old, pod)
    if pod.node:
        cx.enqueue_node(pod.node).pods[pod.uid] = pod
    departed = world.departed.get(pod.job, {})
    if pod.is_placed and pod.rank in departed:
        _leave_node(cx, departed.pop(pod.rank))


def pod_seen(cx: Context, event: events.PodSeen) -> None:
    pod = event.pod
    _confirm(cx, "pod", pod.uid)
    if job := cx.world.jobs.get(pod.job):
        for driver in drivers_of(cx, job):
            pod = driver.revise_pod(job, pod)
    old = cx.world.pods.get(pod.uid)
    if pod == old:
        return
    if old:
        lost_workers.note_change(cx, old, pod)
    place(cx, pod)
    cx.changes.pods[pod.uid] = pod
    if old and old.is_live and pod.phase is PodPhase.FAILED and not pod.terminating:
        presence.note_loss(cx, pod.node, pod.uid, "a pod on it has failed")
    elif pod.phase is PodPhase.SUCCEEDED or pod.terminating:
        presence.withdraw_loss(cx, pod.node, presence.client_of(pod.job))


def pod_gone(cx: Context, event: events.PodGone) -> None:
    world = cx.world
    pod = world.pods.pop(event.uid, None)
    if pod is None:
        return
    cx.changes.pods[pod.uid] = None
    lost_workers.note_change(cx, pod, None)
    _update_roster(cx, pod.job, pod, None)
    job = world.jobs.get(pod.job)
    successor = job.roster.at(pod.rank) if job and pod.rank is not None else None
    if job is None or pod.rank is None or not pod.is_placed or (successor and successor.is_placed):
        _leave_node(cx, pod)
        return
    # Its place still counts as the job's, so that subscribers see the fault until it is mended.
    departed = world.departed.setdefault(pod.job, {})
    if pod.rank in departed:
        _leave_node(cx, departed[pod.rank])
    departed[pod.rank] = cx.enqueue_node(pod.node).pods[pod.uid] = replace(pod, phase=PodPhase.GONE)


def problem_seen(cx: Context, event: events.ProblemSeen) -> None:
    _confirm(cx, "problem", event.subject)
    problems, subject = cx.world.problems, event.subject
    known = problems.get(subject)
    if not event.cause:
        if problems.pop(subject, None):
            cx.changes.problems[subject] = None
    elif known.cause != event.cause if known else len(problems) < MAX_PROBLEMS:
        problems[subject] = cx.changes.problems[subject] = Problem(subject, event.cause, cx.now)


def isolations_adopted(cx: Context, event: events.IsolationsAdopted) -> None:
    record = cx.enqueue_node(event.node).record
    merged = {(i.device, i.code): i for i in (*event.isolations, *record.isolations)}
    record.isolations = tuple(merged.values())


def isolation_released(cx: Context, event: events.IsolationReleased) -> None:
    repeats.release(cx, cx.enqueue_node(event.node), event.device)


def repeat_policy_set(cx: Context, event: events.RepeatPolicySet) -> None:
    cluster = cx.world.cluster
    if event.policy != cluster.repeat_policy:
        cx.set_cluster(replace(cluster, repeat_policy=event.policy))
    for node in cx.world.nodes.values():
        if node.record.isolations or node.record.strikes:
            cx.enqueue_node(node.name)
            if event.policy is None:
                node.record.isolations, node.record.strikes = (), {}


def code_rules_set(cx: Context, event: events.CodeRulesSet) -> None:
    cx.config = replace(cx.config, codes=event.codes)
    for job in cx.world.jobs.values():
        if job.pod_faults:
            cx.enqueue(job)
            cx.enqueue_faulty_nodes(job)


def service_watched(cx: Context, event: events.ServiceWatched) -> None:
    watched = cx.world.watched_services
    (watched.add if event.watched else watched.discard)(event.service)
    for job in cx.world.jobs.values():
        if job.spec.service == event.service:
            cx.enqueue_faulty_nodes(job)


def pod_diagnosed(cx: Context, event: events.PodDiagnosed) -> None:
    if job := cx.enqueue_job(event.job):
        job.diagnoses.append(event.diagnosis)


def plugin_seen(cx: Context, event: events.PluginSeen) -> None:
    if event.present != cx.world.plugin_present:
        cx.world.plugin_present = event.present
        for node in cx.world.nodes.values():
            if node.view and (node.view.findings or not node.view.lifecycle.in_service):
                cx.enqueue_node(node.name)


def written(cx: Context, event: events.Written) -> None:
    write, pending = event.write, cx.world.pending_writes.get(event.write.key)
    if pending and pending.write == write:
        del cx.world.pending_writes[write.key]
        cx.changes.pending_writes[write.key] = None
    job = cx.world.jobs.get(write.job.id)
    if job and isinstance(write, DeletePod):
        recheck.note(cx, job, write, event.error)
    if job and event.error:
        cx.enqueue(job)
        if not isinstance(write, DeletePod):
            cx.log(EntryKind.REFUSAL, f"a write to the platform failed: {event.error}", job)
