"""How large a launched job is. The platform says, and its launchers only where it cannot."""

from clusterd.core.context import Context
from clusterd.core.gang.model import Gang, GangPhase, Launcher
from clusterd.core.gang.survey import take
from clusterd.core.state import Job


def flags(sized: Gang | Launcher) -> str:
    return f"--nnodes {sized.pods} and --nproc-per-node {sized.ranks_per_pod}"


def agrees(gang: Gang, launcher: Launcher) -> bool:
    return (launcher.pods, launcher.ranks_per_pod) == (gang.pods, gang.ranks_per_pod)


def is_over(job: Job, gang: Gang) -> bool:
    return job.record.ending is not None or gang.phase is GangPhase.DONE


def _on_the_platform(job: Job) -> range:
    """A pod without devices may or may not run a launcher, and one that has succeeded does not."""
    roster = job.roster
    most = max(job.spec.size, roster.live)
    helpers = roster.live - roster.live_with_devices + roster.succeeded
    return range(most - helpers, most + 1)


def _is_in_use(cx: Context, job: Job, gang: Gang, seat: int) -> bool:
    """Launchers of the size that the job has had are there, or may be back in a moment."""
    tally = take(cx, job, gang)
    seated = gang.pods - len(tally.vacant)
    # Where no peer has agreed with the holder of a seat, the newer launcher wins.
    if gang.generation == 0 or (gang.pods == 1 and seat == 0):
        return seated > (seat < gang.pods and seat not in tally.vacant)
    may_return = len(tally.unfit) < gang.pods
    return seated > 0 or (
        may_return and not cx.overdue(tally.last_left + cx.waits.client_return_wait)
    )


def objection(cx: Context, job: Job, gang: Gang | None, launcher: Launcher) -> str:
    """Why the job cannot begin, or begin anew, in the launcher's size."""
    if cx.config.has_platform and launcher.pods not in (sizes := _on_the_platform(job)):
        pods = f"{sizes[-1]} pod{'s' * (sizes[-1] != 1)}"
        return f"the job has {pods}, but this launcher has --nnodes {launcher.pods}"
    if gang is None:
        return ""
    if is_over(job, gang) or _is_in_use(cx, job, gang, launcher.seat):
        return f"the job's other launchers have {flags(gang)}"
    return ""
