"""Handles launchers that join and leave."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.jobs import ending
from clusterd.core.model.events import Reply, Status
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, from_origin

from . import absence, allocation, announce, evidence, protocol, size, spares, waiting
from .index import Connections, GroupIndex, connections
from .indexing import refresh
from .reconcile import is_called_off
from .state import NAME, ConnectedLauncher, GroupPhase, WorkerGroup, group_of

MAX_ANNOUNCED = 10_000
_MORE_SPARES = 32  # than the job may have pods
_NAMED_DISPLACEMENTS = 4


def _tries_again(cx: Context, job: Job, group: WorkerGroup, launcher: protocol.Launcher) -> bool:
    """Returns whether this is a new launcher of an ended job, which is being run again."""
    if not (size.is_over(job, group) and cx.config.platform.has_controllers):
        return False
    if launcher.is_movable:
        return spares.pod_rank_of(job, group, launcher) is None
    return launcher.id != group.launcher_ids.get(launcher.pod_rank)


def _index(cx: Context, job: Job, group: WorkerGroup) -> GroupIndex:
    """Returns the index as of the last pass."""
    return connections(job).index or refresh(cx, job, group)


def is_routine(cx: Context, request: protocol.LauncherJoined) -> bool:
    """Returns whether the launcher displaces no other, so that many can share one pass."""
    job, launcher = cx.world.jobs.get(request.job), request.launcher
    group = group_of(job)
    if job is None or group is None or not size.agrees(group, launcher):
        return False
    if group.allocation and (group.pods == 1 or not connections(job).streams):
        return False  # it may start a new group
    return (
        launcher.is_movable or group.launcher_ids.get(launcher.pod_rank, launcher.id) == launcher.id
    )


def _start_group(
    cx: Context, job: Job | None, request: protocol.LauncherJoined
) -> tuple[Job, WorkerGroup]:
    """Starts the job's worker group, or a new one, in the launcher's size."""
    launcher, standalone = request.launcher, not cx.config.platform.runs_pods
    group = WorkerGroup(launcher.sizes[1], launcher.ranks_per_pod, standalone, entered=cx.now)
    group.size_range, group.last_call = launcher.size_range, launcher.last_call
    if (earlier := group_of(job)) and job:
        displaced = earlier.launcher_ids.get(launcher.pod_rank, launcher.id)
        group.retired = [one for one in (*earlier.retired, displaced) if one != launcher.id]
        del group.retired[: -2 * group.pods]
        if earlier.standalone:
            announce.job_gone(cx, job)
            job = None
        else:
            job.record.ending = None
    job = job or announce.job(cx, request.job, launcher, group.pods)
    job.record.drivers[NAME], job.connections[NAME] = group, Connections()
    if launcher.step:
        allocation.begin(cx, job, group, launcher, earlier)
    text = f"a launcher starts the job with {size.flags(group)}"
    cx.log(EntryKind.JOB, text + from_origin(request.origin), job)
    return job, group


def _displace(cx: Context, job: Job, group: WorkerGroup, request: protocol.LauncherJoined) -> None:
    pod_rank, index = request.launcher.pod_rank, _index(cx, job, group)
    group.retired.append(group.launcher_ids[pod_rank])
    index.retired.add(group.launcher_ids[pod_rank])
    while len(group.retired) > 2 * group.pods:
        index.retired.discard(group.retired.pop(0))
    connections(job).pod_ranks = None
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
    known = connections(job)
    if earlier := known.launchers.get(pod_rank):
        known.streams.pop(earlier.stream, None)
    known.launchers[pod_rank] = _connect(cx, job, request)
    index.dirty.add(pod_rank)
    announce.pod(cx, job, group, launcher)
    absence.note_back(cx, job, pod_rank)


def _connect(cx: Context, job: Job, request: protocol.LauncherJoined) -> ConnectedLauncher:
    who = ConnectedLauncher(
        request.launcher, request.status, request.stream, cx.now, request.origin
    )
    connections(job).streams[request.stream] = who
    cx.enqueue(job)
    return who


def _admit_anywhere(
    cx: Context, job: Job, group: WorkerGroup, request: protocol.LauncherJoined
) -> Reply:
    if (pod_rank := spares.pod_rank_of(job, group, request.launcher)) is not None:
        _admit(
            cx, job, group, replace(request, launcher=replace(request.launcher, pod_rank=pod_rank))
        )
    elif len(connections(job).spares) >= group.sizes[1] + _MORE_SPARES:
        return Reply(Status.TOO_MANY, "the job has enough launchers that wait for a place")
    else:
        group.strategies = request.launcher.strategies
        spares.add(cx, job, group, _connect(cx, job, request))
    return Reply()


def _join_allocation(cx: Context, job: Job, request: protocol.LauncherJoined) -> Reply:
    launcher, group = request.launcher, group_of(job)
    if group and allocation.starts_anew(cx, job, group, launcher):
        group = None
    if why := allocation.objection(job, group, launcher):
        return Reply(Status.NOT_REGISTERED, why)
    if group is None:
        job, group = _start_group(cx, job, request)
    elif not size.agrees(group, launcher):
        return _turn_away(cx, job, request, f"the job's other launchers have {size.flags(group)}")
    return _admit_anywhere(cx, job, group, request)


def join(cx: Context, request: protocol.LauncherJoined) -> Reply:
    launcher, job = request.launcher, cx.world.jobs.get(request.job)
    if not cx.world.synced:
        return Reply(Status.LOADING, "the server is still loading its jobs")
    if job is None and cx.config.platform.runs_pods:
        return Reply(Status.UNKNOWN_JOB, f"the platform has no job with the id {request.job}")
    if job is None and len(cx.world.jobs) >= MAX_ANNOUNCED:
        return Reply(Status.TOO_MANY, f"{MAX_ANNOUNCED} jobs are running already")
    if job and job.spec.attempt is not None:
        return _join_allocation(cx, job, request)
    if job and cx.config.platform.runs_pods and launcher.is_movable:
        launcher = size.fixed_by_the_platform(job, launcher)
        if launcher.any_rank or launcher.pod_rank >= launcher.pods:
            text = f"on a platform each launcher needs a --node-rank or RANK below {launcher.pods}"
            return Reply(Status.NOT_REGISTERED, text)
        request = replace(request, launcher=launcher)
    group = group_of(job)
    if job and group and launcher.id in _index(cx, job, group).retired:
        return Reply(Status.BUSY, f"a newer launcher has pod rank {launcher.pod_rank}")
    if job and group and _tries_again(cx, job, group, launcher):
        group = None
    if not (job and group and size.agrees(group, launcher)):
        if job and (why := size.objection(cx, job, group, launcher)):
            return _turn_away(cx, job, request, why)
        job, group = _start_group(cx, job, request)
    if launcher.is_movable:
        return _admit_anywhere(cx, job, group, request)
    _admit(cx, job, group, request)
    return Reply()


def _connected(
    cx: Context, event: protocol.LauncherStated | protocol.LauncherLeft
) -> ConnectedLauncher | None:
    job = cx.world.jobs.get(event.job)
    connected = connections(job).streams.get(event.stream) if job else None
    if job is None or connected is None:
        return None
    if (index := connections(job).index) and connected.launcher.id not in connections(job).spares:
        index.dirty.add(connected.launcher.pod_rank)
        if isinstance(event, protocol.LauncherStated):
            index.quiet_since = cx.now
    cx.enqueue(job)
    return connected


def stated(cx: Context, event: protocol.LauncherStated) -> None:
    if connected := _connected(cx, event):
        connected.status = event.status


def left(cx: Context, event: protocol.LauncherLeft) -> None:
    if connected := _connected(cx, event):
        connected.left, job = cx.now, cx.world.jobs[event.job]
        del connections(job).streams[event.stream]
        if not connections(job).spares.pop(connected.launcher.id, None):
            absence.note_left(cx, job, connected)


def forget_if_over(cx: Context, job: Job, group: WorkerGroup) -> None:
    """Forgets a standalone job, since no platform will say that it has gone."""
    ended = job.record.ending
    index = refresh(cx, job, group)
    all_left = len(index.gone) == len(group.launcher_ids) and not connections(job).spares
    if ended:
        if all_left or cx.overdue(ended.at + cx.waits.client_return_wait):
            announce.job_gone(cx, job)
    elif all_left and is_called_off(group, index):
        announce.job_gone(cx, job)
    elif len(index.gone) == len(connections(job).launchers):
        since = index.last_left or cx.world.awake_since
        if cx.overdue(since + cx.waits.replacement_wait):
            reason = f"no launcher was heard of for {duration(cx.waits.replacement_wait)}"
            ending.end(cx, job, succeeded=False, reason=reason)
            cx.enqueue(job)
