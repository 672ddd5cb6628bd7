"""Launchers come and go. With no platform, they are also all that is known of their job."""

from clusterd.core import ending, events, observations
from clusterd.core.context import Context
from clusterd.core.events import Reply, Status
from clusterd.core.gang import evidence, size, waiting
from clusterd.core.gang.conduct import is_called_off
from clusterd.core.gang.model import Gang, GangPhase, Launcher, Presence
from clusterd.core.gang.survey import take
from clusterd.core.gang.tally import Tally
from clusterd.core.incidents import EntryKind
from clusterd.core.pods import JobSpec, Pod, PodPhase
from clusterd.core.policy import Policy
from clusterd.core.prose import duration, from_origin
from clusterd.core.state import Job

MAX_ANNOUNCED = 10_000
_NAMESPACE = "default"
_NAMED_DISPLACEMENTS = 4


def _announce_job(cx: Context, job_id: str, launcher: Launcher) -> Job:
    policy = Policy("pytorch", process_recovery=True, strategies=launcher.strategies)
    spec = JobSpec(job_id, _NAMESPACE, launcher.job_name, "launch", launcher.pods, policy)
    observations.job_seen(cx, events.JobSeen(spec))
    return cx.world.jobs[job_id]


def _announce_pod(cx: Context, job: Job, launcher: Launcher) -> None:
    uid, name = f"{job.id}/{launcher.id}", f"{job.spec.name}-{launcher.seat}"
    while (earlier := job.roster.at(launcher.seat)) and earlier.uid != uid:
        observations.pod_gone(cx, events.PodGone(earlier.uid))
    pod = Pod(
        uid,
        job.id,
        _NAMESPACE,
        name,
        launcher.seat,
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


def _tries_again(cx: Context, job: Job, gang: Gang, launcher: Launcher) -> bool:
    """A new launcher of a job that has ended: its user or its controller tries again."""
    over = size.is_over(job, gang)
    return over and not cx.config.controls_jobs and launcher.id != gang.seats.get(launcher.seat)


def _tally(cx: Context, job: Job, gang: Gang) -> Tally:
    """As of the last look."""
    return job.tally or take(cx, job, gang)


def is_routine(cx: Context, request: events.LauncherJoined) -> bool:
    """It displaces nobody, so many such can share one look at their job."""
    job, launcher = cx.world.jobs.get(request.job), request.launcher
    gang = job.record.gang if job else None
    if gang is None or not size.agrees(gang, launcher):
        return False
    return gang.seats.get(launcher.seat, launcher.id) == launcher.id


def _found(cx: Context, job: Job | None, request: events.LauncherJoined) -> tuple[Job, Gang]:
    """The job begins, or begins anew, in the launcher's size."""
    launcher, announced = request.launcher, not cx.config.has_platform
    gang = Gang(launcher.pods, launcher.ranks_per_pod, announced, entered=cx.now)
    if job and (earlier := job.record.gang):
        displaced = earlier.seats.get(launcher.seat, launcher.id)
        gang.retired = [one for one in (*earlier.retired, displaced) if one != launcher.id]
        del gang.retired[: -2 * gang.pods]
        if earlier.announced:
            _forget(cx, job)
            job = None
        else:
            job.record.ending = None
    job = job or _announce_job(cx, request.job, launcher)
    job.record.gang, job.launchers, job.tally, job.orders = gang, {}, None, None
    text = f"a launcher starts the job with {size.flags(gang)}"
    cx.log(EntryKind.JOB, text + from_origin(request.origin), job)
    return job, gang


def _displace(cx: Context, job: Job, gang: Gang, request: events.LauncherJoined) -> None:
    seat, tally = request.launcher.seat, _tally(cx, job, gang)
    gang.retired.append(gang.seats[seat])
    tally.retired.add(gang.seats[seat])
    while len(gang.retired) > 2 * gang.pods:
        tally.retired.discard(gang.retired.pop(0))
    earlier = job.launchers.get(seat)
    is_there = earlier is not None and earlier.left is None
    # A whole job's new pods must neither fill the journal nor use up the lines for a takeover.
    if gang.displacements < _NAMED_DISPLACEMENTS * (2 if is_there else 1):
        gang.displacements += 1
        is_under_way = gang.phase not in (GangPhase.GATHERING, GangPhase.DONE)
        if is_under_way and not job.record.ending and seat not in tally.vacant:
            evidence.of_a_takeover(cx, job, seat, request.origin)
        else:
            text = evidence.takeover(job, seat, is_there=is_there)
            cx.log(EntryKind.JOB, text + from_origin(request.origin), job)


def _turn_away(cx: Context, job: Job, request: events.LauncherJoined, why: str) -> Reply:
    """The first launcher may be the one that is wrong, so those that wait are told, once."""
    gang = job.record.gang
    if gang and gang.phase is GangPhase.GATHERING and not (gang.reason or job.record.ending):
        gang.reason = f"a launcher with {size.flags(request.launcher)} was turned away: {why}"
        if gang.announced:
            evidence.of_a_misfit(cx, job, gang.reason, request.origin)
        else:
            cx.log(EntryKind.JOB, gang.reason + from_origin(request.origin), job)
        cx.touch(job)
    # It may be right a moment later, so it is to try again.
    return Reply(Status.NOT_REGISTERED, why)


def _seat(cx: Context, job: Job, gang: Gang, request: events.LauncherJoined) -> None:
    launcher, tally = request.launcher, _tally(cx, job, gang)
    seat, standing = launcher.seat, request.standing
    if gang.seats.get(seat, launcher.id) != launcher.id:
        _displace(cx, job, gang, request)
    if seat not in job.launchers or seat in tally.missing:
        tally.quiet_since = cx.now
    elif not standing.halted:
        waiting.note_return(cx, tally, seat)
    gang.seats[seat] = launcher.id
    job.launchers[seat] = Presence(launcher, standing, request.stream, cx.now, request.origin)
    tally.stale.add(seat)
    if gang.announced:
        _announce_pod(cx, job, launcher)
    cx.touch(job)


def join(cx: Context, request: events.LauncherJoined) -> Reply:
    launcher, job = request.launcher, cx.world.jobs.get(request.job)
    if not cx.world.synced:
        return Reply(Status.LOADING, "the server is still loading its jobs")
    if job is None and cx.config.has_platform:
        return Reply(Status.UNKNOWN_JOB, f"the platform has no job with the id {request.job}")
    if job is None and len(cx.world.jobs) >= MAX_ANNOUNCED:
        return Reply(Status.TOO_MANY, f"{MAX_ANNOUNCED} jobs are running already")
    gang = job.record.gang if job else None
    if job and gang and launcher.id in _tally(cx, job, gang).retired:
        return Reply(Status.BUSY, f"a newer launcher has pod rank {launcher.seat}")
    if job and gang and _tries_again(cx, job, gang, launcher):
        gang = None
    if not (job and gang and size.agrees(gang, launcher)):
        if job and (why := size.objection(cx, job, gang, launcher)):
            return _turn_away(cx, job, request, why)
        job, gang = _found(cx, job, request)
    _seat(cx, job, gang, request)
    return Reply()


def _presence(cx: Context, event: events.LauncherStated | events.LauncherLeft) -> Presence | None:
    job = cx.world.jobs.get(event.job)
    presence = job.launchers.get(event.seat) if job else None
    if job is None or presence is None or presence.stream != event.stream:
        return None
    if tally := job.tally:
        tally.stale.add(event.seat)
        if isinstance(event, events.LauncherStated):
            tally.quiet_since = cx.now
    cx.touch(job)
    return presence


def stated(cx: Context, event: events.LauncherStated) -> None:
    if presence := _presence(cx, event):
        presence.standing = event.standing


def left(cx: Context, event: events.LauncherLeft) -> None:
    if presence := _presence(cx, event):
        presence.left = cx.now


def forget_if_over(cx: Context, job: Job) -> None:
    """No platform will say that an announced job has gone."""
    gang, ended = job.record.gang, job.record.ending
    if gang is None or not gang.announced:
        return
    tally = take(cx, job, gang)
    all_left = len(tally.gone) == len(gang.seats)
    if ended:
        if all_left or cx.overdue(ended.at + cx.waits.client_return_wait):
            _forget(cx, job)
    elif all_left and is_called_off(gang, tally):
        _forget(cx, job)
    elif len(tally.gone) == len(job.launchers):
        since = tally.last_left or cx.world.awake_since
        if cx.overdue(since + cx.waits.replacement_wait):
            reason = f"no launcher was heard of for {duration(cx.waits.replacement_wait)}"
            ending.end(cx, job, succeeded=False, reason=reason)
            cx.touch(job)
