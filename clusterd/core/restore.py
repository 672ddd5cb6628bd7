"""Rebuilds the world from the store, and drops what the platform does not report again."""

import heapq

from msgspec.structs import replace

from clusterd.core import observations
from clusterd.core.context import Context
from clusterd.core.driver import driver_status, drivers_of
from clusterd.core.health import damping, presence
from clusterd.core.jobs import lost_workers
from clusterd.core.model import events
from clusterd.core.model.effects import PauseChanged
from clusterd.core.model.faults import AGENT, Part, Suppression
from clusterd.core.model.nodes import AgentState, NodeView
from clusterd.core.model.records import Snapshot
from clusterd.core.model.repairs import Executor
from clusterd.core.model.roster import Predecessor, Roster
from clusterd.core.model.state import Job, Recurrence
from clusterd.core.nodes import phases
from clusterd.core.nodes.repair.steps import repeat_order


def _restore_node(cx: Context, view: NodeView, unconfirmed: set[tuple[str, ...]]) -> None:
    node = cx.enqueue_node(view.name)
    node.view, node.facts, node.reports = view, view.facts, dict(view.reports)
    node.agent = AgentState.AWAITED if view.agent is AgentState.REPORTING else view.agent
    node.recurrences = {
        damping.identity(f): Recurrence(replace(f, suppression=None, unusable=False))
        for f in view.findings
        if f.flapping and f.suppression is not Suppression.OVERRIDE
    }
    node.heard, node.refusal = cx.now, view.refusal
    node.report_is_stored = AGENT in view.reports
    node.has_joined = view.has_joined or bool(view.facts and (view.facts.ready or view.refusal))
    if view.refusal:
        cx.world.refused_nodes[view.name] = None
    if view.facts:
        cx.world.fleet.add(view.name)
        unconfirmed.add(("node", view.name))
    unconfirmed.update(("report", view.name, source) for source in view.reports if source != AGENT)


def _restore_nodes(cx: Context, snapshot: Snapshot, unconfirmed: set[tuple[str, ...]]) -> None:
    world, absent = cx.world, []
    for view in snapshot.nodes:
        _restore_node(cx, view, unconfirmed)
    for name, record in snapshot.node_records.items():
        if record.absence and name not in world.nodes and not (record.public or record.isolations):
            absent.append((record.absence.since, name))
            continue
        cx.enqueue_node(name).record = record
        # A client that went as the server did says nothing of its node.
        for what in [what for what in record.losses if what.startswith(presence.client_of(""))]:
            del record.losses[what]
        world.public_faults += len(record.public)
        phases.index(cx, world.nodes[name])
    world.absent = {name: snapshot.node_records[name] for _, name in sorted(absent)}
    for view in snapshot.nodes:
        if any(f.fault.part is Part.NODE and f.fault.unit == presence.LOST for f in view.findings):
            text = "something on it was lost before the server restarted"
            world.nodes[view.name].record.losses.setdefault(presence.LOST, (cx.now, text))


def _is_reported_by_driver(cx: Context, job_id: str) -> bool:
    """With no platform, a job's clients confirm it in their own time, and not before `Synced`."""
    job = None if cx.config.platform.runs_pods else cx.world.jobs.get(job_id)
    return job is not None and driver_status(cx, job).reports_pods


def restore(cx: Context, snapshot: Snapshot) -> None:
    world, unconfirmed = cx.world, set[tuple[str, ...]]()
    world.cluster, world.awake_since, world.unconfirmed = snapshot.cluster, cx.now, unconfirmed
    world.last_incident, world.last_entry = snapshot.last_incident, snapshot.last_entry
    world.incidents = {incident.id: incident for incident in snapshot.open_incidents}
    if world.cluster.operator_pause:
        cx.effects.append(PauseChanged(True))
    _restore_nodes(cx, snapshot, unconfirmed)
    for record in snapshot.jobs:
        job = Job(record, world.rosters.setdefault(record.spec.id, Roster()))
        job.roster.predecessors = {r: Predecessor(pod) for r, pod in record.predecessors.items()}
        world.jobs[job.id] = job
        if not _is_reported_by_driver(cx, job.id):
            unconfirmed.add(("job", job.id))
        cx.enqueue(job)
        for driver in drivers_of(cx, job):
            driver.restore(cx, job)
    for view in snapshot.job_views:
        job = world.jobs[view.spec.id]
        job.view = replace(view, spec=job.spec)  # the same, and one copy is enough
    for pod in snapshot.pods:
        observations.place(cx, pod)
        if not _is_reported_by_driver(cx, pod.job):
            unconfirmed.add(("pod", pod.uid))
    for job in world.jobs.values():
        lost_workers.restore(job)
    for problem in snapshot.problems:
        world.problems[problem.subject] = problem
        unconfirmed.add(("problem", problem.subject))
    for pending in snapshot.pending_writes:
        world.pending_writes[pending.write.key] = pending
        heapq.heappush(cx.delayed_writes, (pending.due, pending.write.key))


def _drop(cx: Context, key: tuple[str, ...]) -> None:
    match key:
        case ("pod", uid):
            observations.pod_gone(cx, events.PodGone(uid))
        case ("job", job):
            observations.job_gone(cx, events.JobGone(job))
        case ("node", name):
            observations.node_gone(cx, events.NodeGone(name))
        case ("report", name, source):
            observations.faults_reported(cx, events.FaultsReported(name, source, None))
        case ("problem", subject):
            observations.problem_seen(cx, events.ProblemSeen(subject))


def wake(cx: Context) -> None:
    """Restarts the grace period for clients, after a time in which none could reach us."""
    world = cx.world
    world.awake_since = cx.now
    for job in world.jobs.values():
        status = driver_status(cx, job)
        if job.open_incident or job.record.attempt or status.in_flow or status.supervises:
            cx.enqueue(job)


def synced(cx: Context, event: events.Synced) -> None:
    world = cx.world
    world.platform_lost = False
    wake(cx)
    if world.unconfirmed is None:
        return
    for key in sorted(world.unconfirmed):
        _drop(cx, key)
    world.unconfirmed = None
    cx.dirty_nodes, cx.dirty_jobs = dict(world.nodes), dict(world.jobs)
    for node in world.nodes.values():
        node.gone |= cx.config.platform.runs_pods and node.facts is None and bool(node.pods)
        repeat_order(cx, node, Executor.PLATFORM, Executor.REBOOT_NODE)


def platform_lost(cx: Context, event: events.PlatformLost) -> None:
    cx.world.platform_lost = True


def store_lost(cx: Context, event: events.StoreLost) -> None:
    cx.world.store_lost = True


def stalled(cx: Context, event: events.Stalled) -> None:
    cx.world.store_lost = False
    wake(cx)
