"""With no platform, derives a job and its pods from their launchers."""

from clusterd.core import observations
from clusterd.core.context import Context
from clusterd.core.model import events
from clusterd.core.model.pods import JobSpec, Pod, PodPhase, RoleSize
from clusterd.core.model.policy import Policy
from clusterd.core.model.state import Job

from . import allocation
from .protocol import Launcher
from .state import WorkerGroup

_NAMESPACE = "default"


def job(cx: Context, job_id: str, launcher: Launcher, pods: int) -> Job:
    policy = Policy("pytorch", process_recovery=True, strategies=launcher.strategies)
    roles = (RoleSize(pods, launcher.ranks_per_pod),)
    spec = JobSpec(job_id, _NAMESPACE, launcher.job_name, "launch", pods, policy, roles=roles)
    observations.job_seen(cx, events.JobSeen(spec))
    return cx.world.jobs[job_id]


def pod_of(job: Job, group: WorkerGroup, launcher: Launcher) -> Pod:
    uid, rank = f"{job.id}/{launcher.id}", launcher.pod_rank
    if (
        launcher.is_movable
    ):  # each place that it takes is another pod, since one that is gone stays so
        member = group.members.get(rank)
        known = member.pod if member and member.launcher == launcher.id else ""
        uid = known or f"{uid}/{group.generation}.{rank}"
    return Pod(
        uid,
        job.id,
        _NAMESPACE,
        launcher.node if launcher.step else f"{job.spec.name}-{rank}",
        rank,
        launcher.node,
        PodPhase.RUNNING,
        launcher.devices,
        len(launcher.devices),
    )


def pod_gone(cx: Context, job: Job, pod_rank: int, unless: str = "") -> None:
    while (earlier := job.roster.at(pod_rank)) and earlier.uid != unless:
        observations.pod_gone(cx, events.PodGone(earlier.uid))


def pod(cx: Context, job: Job, group: WorkerGroup, launcher: Launcher) -> None:
    if not group.standalone:
        if group.allocation:
            allocation.seat(cx, job, group, launcher)
        return
    new = pod_of(job, group, launcher)
    pod_gone(cx, job, launcher.pod_rank, unless=new.uid)
    observations.pod_seen(cx, events.PodSeen(new))


def job_gone(cx: Context, job: Job) -> None:
    for uid in list(job.roster.pods):
        observations.pod_gone(cx, events.PodGone(uid))
    observations.job_gone(cx, events.JobGone(job.id))
