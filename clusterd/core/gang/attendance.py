"""Launchers come and go. With no platform, they are also all that is known of their job."""

from clusterd.core import ending, events, observations
from clusterd.core.context import Context
from clusterd.core.events import Reply, Status
from clusterd.core.gang.conduct import is_called_off
from clusterd.core.gang.model import Gang, GangPhase, Launcher, Presence
from clusterd.core.pods import JobSpec, Pod, PodPhase
from clusterd.core.policy import Policy
from clusterd.core.prose import duration
from clusterd.core.state import Job

MAX_ANNOUNCED = 10_000
_NAMESPACE = "default"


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


def _starts_over(cx: Context, job: Job, gang: Gang, launcher: Launcher) -> bool:
    """A new launcher of a job that has ended: its user or its controller tries again."""
    over = job.record.ending is not None or gang.phase is GangPhase.DONE
    return over and not cx.config.controls_jobs and launcher.id != gang.seats.get(launcher.seat)


def _refusal(gang: Gang, launcher: Launcher) -> Reply | None:
    if launcher.id in gang.retired:
        return Reply(Status.BUSY, f"a newer launcher has pod rank {launcher.seat}")
    if (launcher.pods, launcher.ranks_per_pod) != (gang.pods, gang.ranks_per_pod):
        return Reply(
            Status.INVALID,
            f"the job's other launchers have --nnodes {gang.pods} "
            f"and --nproc-per-node {gang.ranks_per_pod}",
        )
    return None


def is_routine(cx: Context, request: events.LauncherJoined) -> bool:
    """It displaces nobody, so many such can share one look at their job, which costs its size."""
    job, launcher = cx.world.jobs.get(request.job), request.launcher
    gang = job.record.gang if job else None
    return gang is not None and gang.seats.get(launcher.seat, launcher.id) == launcher.id


def join(cx: Context, request: events.LauncherJoined) -> Reply:
    launcher, job = request.launcher, cx.world.jobs.get(request.job)
    if not cx.world.synced:
        return Reply(Status.LOADING, "the server is still loading its jobs")
    gang = job.record.gang if job else None
    if job and gang and launcher.id not in gang.retired and _starts_over(cx, job, gang, launcher):
        if gang.announced:
            _forget(cx, job)
            job = None
        else:
            job.record.gang = job.record.ending = None
            job.launchers.clear()
    if job is None:
        if cx.config.has_platform:
            return Reply(Status.UNKNOWN_JOB, f"the platform has no job with the id {request.job}")
        if len(cx.world.jobs) >= MAX_ANNOUNCED:
            return Reply(Status.TOO_MANY, f"{MAX_ANNOUNCED} jobs are running already")
        job = _announce_job(cx, request.job, launcher)
    gang = job.record.gang = job.record.gang or Gang(
        launcher.pods,
        launcher.ranks_per_pod,
        not cx.config.has_platform,
        launcher.max_restarts,
        entered=cx.now,
    )
    if refusal := _refusal(gang, launcher):
        return refusal
    if (earlier := gang.seats.get(launcher.seat, launcher.id)) != launcher.id:
        gang.retired = [*gang.retired, earlier][-2 * gang.pods :]
    gang.seats[launcher.seat] = launcher.id
    job.launchers[launcher.seat] = Presence(launcher, request.standing, request.stream)
    if gang.announced:
        _announce_pod(cx, job, launcher)
    cx.touch(job)
    return Reply()


def _presence(cx: Context, event: events.LauncherStated | events.LauncherLeft) -> Presence | None:
    job = cx.world.jobs.get(event.job)
    presence = job.launchers.get(event.seat) if job else None
    if job is None or presence is None or presence.stream != event.stream:
        return None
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
    gang, ended, heard = job.record.gang, job.record.ending, job.launchers.values()
    if gang is None or not gang.announced:
        return
    deserted = all(presence.left is not None for presence in heard)
    all_left = deserted and len(heard) == len(gang.seats)
    if ended:
        if all_left or cx.overdue(ended.at + cx.waits.client_return_wait):
            _forget(cx, job)
    elif all_left and is_called_off(job, gang):
        _forget(cx, job)
    elif deserted:
        since = max((presence.left or 0 for presence in heard), default=cx.world.awake_since)
        if cx.overdue(since + cx.waits.replacement_wait):
            reason = f"no launcher was heard of for {duration(cx.waits.replacement_wait)}"
            ending.end(cx, job, succeeded=False, reason=reason)
            cx.touch(job)
