"""Checks a launcher's size against the platform's, or with no platform against its peers'."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.state import Job

from .index import connections
from .indexing import refresh
from .protocol import Launcher
from .state import GroupPhase, WorkerGroup


def flags(sized: WorkerGroup | Launcher) -> str:
    pods = ":".join(map(str, sized.size_range or (sized.pods,)))
    return f"--nnodes {pods} and --nproc-per-node {sized.ranks_per_pod}"


def agrees(group: WorkerGroup, launcher: Launcher) -> bool:
    return (launcher.sizes, launcher.ranks_per_pod) == (group.sizes, group.ranks_per_pod)


def fixed_by_the_platform(job: Job, launcher: Launcher) -> Launcher:
    """A platform replaces a lost pod, so there a range only has to hold the job's size."""
    least, most = launcher.sizes
    return replace(launcher, pods=min(max(job.spec.size, least), most), size_range=None)


def is_over(job: Job, group: WorkerGroup) -> bool:
    return job.record.ending is not None or group.phase is GroupPhase.DONE


def _on_the_platform(job: Job) -> range:
    """Returns the possible counts of launchers. A pod without devices may not run one."""
    roster = job.roster
    most = max(job.spec.size, roster.live)
    helpers = roster.live - roster.live_with_devices + roster.succeeded
    return range(most - helpers, most + 1)


def _is_in_use(cx: Context, job: Job, group: WorkerGroup, launcher: Launcher) -> bool:
    """Returns whether launchers of the group's size are connected, or may soon reconnect."""
    index, pod_rank = refresh(cx, job, group), launcher.pod_rank
    filled = group.pods - len(index.vacant)
    if launcher.is_movable and (filled or connections(job).spares):
        return True
    # Where no peer has agreed with the launcher of a pod rank, the newer launcher wins.
    if group.generation == 0 or (group.pods == 1 and pod_rank == 0):
        return filled > (pod_rank < group.pods and pod_rank not in index.vacant)
    may_return = len(index.unfit) < group.pods
    return filled > 0 or (
        may_return and not cx.overdue(index.last_left + cx.waits.client_return_wait)
    )


def objection(cx: Context, job: Job, group: WorkerGroup | None, launcher: Launcher) -> str:
    """Returns why the job cannot start, or start again, in the launcher's size."""
    if cx.config.platform.runs_pods and launcher.pods not in (sizes := _on_the_platform(job)):
        pods = f"{sizes[-1]} pod{'s' * (sizes[-1] != 1)}"
        return f"the job has {pods}, but this launcher has --nnodes {launcher.pods}"
    if group is None:
        return ""
    if is_over(job, group) or _is_in_use(cx, job, group, launcher):
        return f"the job's other launchers have {flags(group)}"
    return ""
