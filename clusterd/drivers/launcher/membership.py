"""Handles launchers that join and leave. With no platform, it also derives their job and pods."""

from clusterd.core import observations
from clusterd.core.context import Context
from clusterd.core.jobs import ending
from clusterd.core.model import events
from clusterd.core.model.events import Reply, Status
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.pods import JobSpec, Pod, PodPhase, RoleSize
from clusterd.core.model.policy import Policy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, from_origin

from . import evidence, protocol, size, waiting
from .index import Connections, GroupIndex, connections
from .indexing import refresh
from .reconcile import is_called_off
from .state import NAME, ConnectedLauncher, GroupPhase, WorkerGroup, group_of

MAX_ANNOUNCED = 10_000
_NAMESPACE = "default"
_NAMED_DISPLACEMENTS = 4


def _announce_job(cx: Context, job_id: str, launcher: protocol.Launcher) -> Job:
    policy = Policy("pytorch", process_recovery=True, strategies=launcher.strategies)
    roles = (RoleSize(launcher.pods, launcher.ranks_per_pod),)
    spec = JobSpec(
        job_id, _NAMESPACE, launcher.job_name, "launch", launcher.pods, policy, roles=roles
    )
    observations.job_seen(cx, events.JobSeen(spec))
    return cx.world.jobs[job_id]


def _announce_pod(cx: Context, job: Job, launcher: protocol.Launcher) -> None:
    uid, name = f"{job.id}/{launcher.id}", f"{job.spec.name}-{launcher.pod_rank}"
    while (earlier := job.roster.at(launcher.pod_rank)) and earlier.uid != uid:
        observations.pod_gone(cx, events.PodGone(earlier.uid))
    pod = Pod(
        uid,
        job.id,
        _NAMESPACE,
        name,
        launcher.pod_rank,
        launcher.node,
        PodPhase.RUNNING,
        launcher.devices,
        len(launcher.devices),
    )
    observations.pod_seen(cx, events.PodSeen(pod))


def _forget(cx: Context, job: Job) -> None:
    for uid in list(job.roster.pods):
        observations.pod_gone(cx, events.PodGone(uid))
    observations.job_gone(cx, events.JobGone(job.id))


def _tries_again(cx: Context, job: Job, group: WorkerGroup, launcher: protocol.Launcher) -> bool:
    """Returns whether this is a new launcher of an ended job, which is being run again."""
    over = size.is_over(job, group)
    return (
        over
        and cx.config.platform.has_controllers
        and launcher.id != group.launcher_ids.get(launcher.pod_rank)
    )


def _index(cx: Context, job: Job, group: WorkerGroup) -> GroupIndex:
    """Returns the index as of the last pass."""
    return connections(job).index or refresh(cx, job, group)


def is_routine(cx: Context, request: protocol.LauncherJoined) -> bool:
    """Returns whether the launcher displaces no other, so that many can share one pass."""
    job, launcher = cx.world.jobs.get(request.job), request.launcher
    group = group_of(job)
    if group is None or not size.agrees(group, launcher):
        return False
    return group.launcher_ids.get(launcher.pod_rank, launcher.id) == launcher.id


def _start_group(
    cx: Context, job: Job | None, request: protocol.LauncherJoined
) -> tuple[Job, WorkerGroup]:
    """Starts the job's worker group, or a new one, in the launcher's size."""
    launcher, standalone = request.launcher, not cx.config.platform.runs_pods
    group = WorkerGroup(launcher.pods, launcher.ranks_per_pod, standalone, entered=cx.now)
    if job and (earlier := group_of(job)):
        displaced = earlier.launcher_ids.get(launcher.pod_rank, launcher.id)
        group.retired = [one for one in (*earlier.retired, displaced) if one != launcher.id]
        del group.retired[: -2 * group.pods]
        if earlier.standalone:
            _forget(cx, job)
            job = None
        else:
            job.record.ending = None
    job = job or _announce_job(cx, request.job, launcher)
    job.record.drivers[NAME], job.connections[NAME] = group, Connections()
    text = f"a launcher starts the job with {size.flags(group)}"
    cx.log(EntryKind.JOB, text + from_origin(request.origin), job)
    return job, group


def _displace(cx: Context, job: Job, group: WorkerGroup, request: protocol.LauncherJoined) -> None:
    pod_rank, index = request.launcher.pod_rank, _index(cx, job, group)
    group.retired.append(group.launcher_ids[pod_rank])
    index.retired.add(group.launcher_ids[pod_rank])
    while len(group.retired) > 2 * group.pods:
        index.retired.discard(group.retired.pop(0))
    earlier = connections(job).launchers.get(pod_rank)
    is_there = earlier is not None and earlier.left is None
    # A whole job's new pods must neither fill the journal nor use up the lines for a takeover.
    if group.displacements < _NAMED_DISPLACEMENTS * (2 if is_there else 1):
        group.displacements += 1
        is_under_way = group.phase not in (GroupPhase.GATHERING, GroupPhase.DONE)
        if is_under_way and not job.record.ending and pod_rank not in index.vacant:
            evidence.of_a_takeover(cx, job, pod_rank, request.origin)
        else:
            text = evidence.takeover(job, pod_rank, is_there=is_there)
            cx.log(EntryKind.JOB, text + from_origin(request.origin), job)


def _turn_away(cx: Context, job: Job, request: protocol.LauncherJoined, why: str) -> Reply:
    """Refuses a launcher, and tells those that wait, since they may have the wrong size."""
    group = group_of(job)
    if group and group.phase is GroupPhase.GATHERING and not (group.reason or job.record.ending):
        group.reason = f"a launcher with {size.flags(request.launcher)} was turned away: {why}"
        if group.standalone:
            evidence.of_a_wrong_size(cx, job, group.reason, request.origin)
        else:
            cx.log(EntryKind.JOB, group.reason + from_origin(request.origin), job)
        cx.enqueue(job)
    # It may be right a moment later, so it is to try again.
    return Reply(Status.NOT_REGISTERED, why)


def _admit(cx: Context, job: Job, group: WorkerGroup, request: protocol.LauncherJoined) -> None:
    launcher, index = request.launcher, _index(cx, job, group)
    pod_rank, status = launcher.pod_rank, request.status
    if group.launcher_ids.get(pod_rank, launcher.id) != launcher.id:
        _displace(cx, job, group, request)
    if pod_rank not in connections(job).launchers or pod_rank in index.missing:
        index.quiet_since = cx.now
    elif not status.halted:
        waiting.note_return(cx, index, pod_rank)
    group.launcher_ids[pod_rank], group.strategies = launcher.id, launcher.strategies
    connections(job).launchers[pod_rank] = ConnectedLauncher(
        launcher, status, request.stream, cx.now, request.origin
    )
    index.dirty.add(pod_rank)
    if group.standalone:
        _announce_pod(cx, job, launcher)
    cx.enqueue(job)


def join(cx: Context, request: protocol.LauncherJoined) -> Reply:
    launcher, job = request.launcher, cx.world.jobs.get(request.job)
    if not cx.world.synced:
        return Reply(Status.LOADING, "the server is still loading its jobs")
    if job is None and cx.config.platform.runs_pods:
        return Reply(Status.UNKNOWN_JOB, f"the platform has no job with the id {request.job}")
    if job is None and len(cx.world.jobs) >= MAX_ANNOUNCED:
        return Reply(Status.TOO_MANY, f"{MAX_ANNOUNCED} jobs are running already")
    group = group_of(job)
    if job and group and launcher.id in _index(cx, job, group).retired:
        return Reply(Status.BUSY, f"a newer launcher has pod rank {launcher.pod_rank}")
    if job and group and _tries_again(cx, job, group, launcher):
        group = None
    if not (job and group and size.agrees(group, launcher)):
        if job and (why := size.objection(cx, job, group, launcher)):
            return _turn_away(cx, job, request, why)
        job, group = _start_group(cx, job, request)
    _admit(cx, job, group, request)
    return Reply()


def _connected(
    cx: Context, event: protocol.LauncherStated | protocol.LauncherLeft
) -> ConnectedLauncher | None:
    job = cx.world.jobs.get(event.job)
    connected = connections(job).launchers.get(event.pod_rank) if job else None
    if job is None or connected is None or connected.stream != event.stream:
        return None
    if index := connections(job).index:
        index.dirty.add(event.pod_rank)
        if isinstance(event, protocol.LauncherStated):
            index.quiet_since = cx.now
    cx.enqueue(job)
    return connected


def stated(cx: Context, event: protocol.LauncherStated) -> None:
    if connected := _connected(cx, event):
        connected.status = event.status


def left(cx: Context, event: protocol.LauncherLeft) -> None:
    if connected := _connected(cx, event):
        connected.left = cx.now


def forget_if_over(cx: Context, job: Job, group: WorkerGroup) -> None:
    """Forgets a standalone job, since no platform will say that it has gone."""
    ended = job.record.ending
    index = refresh(cx, job, group)
    all_left = len(index.gone) == len(group.launcher_ids)
    if ended:
        if all_left or cx.overdue(ended.at + cx.waits.client_return_wait):
            _forget(cx, job)
    elif all_left and is_called_off(group, index):
        _forget(cx, job)
    elif len(index.gone) == len(connections(job).launchers):
        since = index.last_left or cx.world.awake_since
        if cx.overdue(since + cx.waits.replacement_wait):
            reason = f"no launcher was heard of for {duration(cx.waits.replacement_wait)}"
            ending.end(cx, job, succeeded=False, reason=reason)
            cx.enqueue(job)
