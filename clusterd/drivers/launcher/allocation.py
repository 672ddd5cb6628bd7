"""Launchers in an allocation: the job has all its nodes from the start, and gets no new pod.

A launcher beyond the job's size is a spare. With none left, the job must be started again. The
platform reports a pod on each node, and only the launchers tell which of those runs which ranks.
"""

from msgspec.structs import replace

from clusterd.core import incident_log, observations
from clusterd.core.context import Context
from clusterd.core.jobs.rescheduling import refusals
from clusterd.core.model import events
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.pods import BATCH, JobSpec, Pod, PodPhase, RoleSize
from clusterd.core.model.policy import Eviction
from clusterd.core.model.state import Job

from .index import GroupIndex, connections
from .indexing import refresh
from .protocol import Launcher
from .state import NAME, Allocation, Stop, WorkerGroup


def is_past(job: Job, group: WorkerGroup) -> bool:
    """Returns whether the platform has started the job again since the group's launchers ran."""
    return not group.standalone and bool(
        group.allocation and group.allocation.attempt != job.spec.attempt
    )


def _pod_on(job: Job, node: str) -> Pod | None:
    known = connections(job)
    if known.pod_uids.get(node) not in job.roster.pods:
        known.pod_uids = {pod.node: uid for uid, pod in job.roster.pods.items()}
    return job.roster.pods.get(known.pod_uids.get(node, ""))


def revised_spec(group: WorkerGroup, spec: JobSpec) -> JobSpec:
    """A job that runs launchers has asked to be recovered."""
    if group.standalone or not group.allocation or group.allocation.attempt != spec.attempt:
        return spec
    policy = replace(
        spec.policy,
        framework="pytorch",
        protected=True,
        eviction=Eviction.GRACE,
        process_recovery=True,
        strategies=group.strategies,
    )
    roles = (RoleSize(group.pods, group.ranks_per_pod),)
    return replace(spec, size=group.pods, policy=policy, roles=roles)


def revised_pod(job: Job, group: WorkerGroup, pod: Pod) -> Pod:
    if group.standalone or not group.allocation or is_past(job, group):
        return pod
    if (rank := group.places.get(pod.node)) is None:
        is_idle = pod.phase is not PodPhase.FAILED or pod.role != BATCH
        return replace(pod, rank=None, backup=is_idle)
    who, before = connections(job).launchers.get(rank), job.roster.pods.get(pod.uid, pod)
    devices = who.launcher.devices if who else before.devices
    return replace(pod, rank=rank, backup=False, devices=devices, devices_unnamed=not devices)


def _see_again(cx: Context, job: Job, spec: JobSpec, pods: list[Pod]) -> None:
    observations.job_seen(cx, events.JobSeen(spec))
    for pod in pods:
        observations.pod_seen(cx, events.PodSeen(pod))


def begin(
    cx: Context, job: Job, group: WorkerGroup, launcher: Launcher, earlier: WorkerGroup | None
) -> None:
    before = earlier.allocation if earlier and not is_past(job, earlier) else None
    policy = before.policy if before else job.policy
    group.allocation = Allocation(launcher.attempt, launcher.step, policy)
    group.strategies = launcher.strategies
    if not group.standalone:
        _see_again(cx, job, job.spec, [*job.roster.pods.values()])


def seat(cx: Context, job: Job, group: WorkerGroup, launcher: Launcher) -> None:
    earlier, pod = job.roster.at(launcher.pod_rank), _pod_on(job, launcher.node)
    if earlier:
        group.places.pop(earlier.node, None)
    group.places[launcher.node] = launcher.pod_rank
    for each in filter(None, (earlier, pod)):
        observations.pod_seen(cx, events.PodSeen(each))


def _is_deserted(cx: Context, job: Job, group: WorkerGroup) -> bool:
    return not (connections(job).streams or refresh(cx, job, group).unheard)


def starts_anew(cx: Context, job: Job, group: WorkerGroup, launcher: Launcher) -> bool:
    """Returns whether the launcher belongs to a later run in the job than the group's."""
    if is_past(job, group) or not group.allocation:
        return True
    # One launcher may be run again and again from a shell, which is a single step.
    is_alone = (
        group.pods == 1 and not launcher.is_spare and launcher.id != group.launcher_ids.get(0)
    )
    is_later = launcher.step != group.allocation.step or is_alone
    return is_later and _is_deserted(cx, job, group)


def objection(job: Job, group: WorkerGroup | None, launcher: Launcher) -> str:
    """Returns why the platform's job has no place for the launcher."""
    if not launcher.step:
        return "in this job, launchers must take their number and their places from the platform"
    if job.spec.controller.halt or launcher.attempt != job.spec.attempt:
        return "this run of the job is over, or the server has not seen it begin"
    if _pod_on(job, launcher.node) is None:
        return f"the job does not hold {launcher.node}"
    if group is None:
        fits = launcher.pods <= len(job.roster.pods)
        return "" if fits else f"the job holds fewer than {launcher.pods} nodes"
    other = connections(job).launchers.get(group.places.get(launcher.node, -1))
    is_taken = other and other.left is None and other.launcher.id != launcher.id
    if is_taken or (group.allocation and launcher.step != group.allocation.step):
        return "other launchers run in this job; a second run beside them needs --standalone"
    return ""


def is_being_stopped(index: GroupIndex) -> bool:
    return bool(index.leaving) and index.leaving >= index.present.keys() and not index.broken


def has_lost_its_script(job: Job, group: WorkerGroup, index: GroupIndex) -> bool:
    """No spare makes up for the node that runs the job's script, and takes its ranks' output."""
    absent = index.vacant - index.present.keys() if group.allocation else ()
    return any(pod.role == BATCH for rank in absent if (pod := job.roster.at(rank)))


def _patience(cx: Context, group: WorkerGroup) -> float:
    """On a platform it is long enough for a dead node's agent to be missed, and the node closed."""
    return cx.waits.client_return_wait + (0 if group.standalone else cx.waits.heartbeat_loss)


def is_stranded(cx: Context, job: Job, group: WorkerGroup, stop: Stop, index: GroupIndex) -> bool:
    """Returns whether launchers wait for a peer that will not come, in a job that is to go on."""
    if not index.present.keys() - index.leaving:
        return False
    is_certain = index.broken or any(job.roster.at(rank) is None for rank in index.vacant)
    return bool(is_certain) or cx.overdue(stop.began + _patience(cx, group))


def may_be_requeued(cx: Context, job: Job, group: WorkerGroup) -> bool:
    """Returns whether this server starts the job again, if the limits on harm allow."""
    return not (group.standalone or job.spec.controller.objections) and not (
        refusals.left_to_others(cx, job)
    )


def end_if_over(cx: Context, job: Job, group: WorkerGroup) -> None:
    """Hands a job that outlives its launchers back to the platform, as one that is watched."""
    assert group.allocation
    if is_past(job, group):
        _drop(job)
        return
    is_ending = job.spec.controller.halt or job.roster.live < job.roster.members
    if is_ending or job.record.attempt or not _is_deserted(cx, job, group):
        return
    index = refresh(cx, job, group)
    since = max(index.last_left, cx.world.awake_since)
    if index.broken or not cx.overdue(since + _patience(cx, group)):
        return
    incident_log.conclude(cx, job, Outcome.CANCELLED, "its launchers have ended")
    _drop(job)
    pods = [
        replace(pod, rank=rank, backup=False, devices=(), devices_unnamed=True)
        for rank, pod in enumerate(job.roster.pods.values())
    ]
    spec = replace(job.spec, size=len(pods), policy=group.allocation.policy, roles=())
    _see_again(cx, job, spec, pods)


def _drop(job: Job) -> None:
    del job.record.drivers[NAME]
    job.connections.pop(NAME, None)
