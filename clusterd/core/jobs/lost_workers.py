"""Remembers that a running job has lost a pod, and which of its peers still wait for that one.

The pod's controller or kubelet often mends it within a moment, so the pods as they are now do not
show it. Yet a rank cannot rejoin peers that have not restarted.
"""

from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.records import LostWorker
from clusterd.core.model.state import Job

# PyTorch gives up on a collective after 10 minutes, so by then waiting peers should have ended.
PEERS_PATIENCE = 660


def crash_of(pod: Pod) -> str:
    code = "" if pod.exit_code is None else f" with exit code {pod.exit_code}"
    if pod.phase is PodPhase.FAILED:
        return f"pod {pod.name} failed{code}"
    return f"a container of pod {pod.name} ended{code}"


def _how_it_stopped(old: Pod, new: Pod | None) -> tuple[str, bool] | None:
    """Returns a description, and whether it crashed. Returns None if it runs on or succeeded."""
    if new and new.disruption and (new.terminating or new.phase is PodPhase.FAILED):
        return f"pod {old.name} was {new.disruption}", False
    if new is None or new.terminating:
        return f"pod {old.name} was deleted", False
    ended = new.backing_off or new.restarts > old.restarts
    if new.phase is PodPhase.FAILED or (ended and new.exit_code):
        return crash_of(new), True
    return None


def _needs_its_peers_restarted(job: Job) -> bool:
    policy = job.policy
    mends_itself = policy.never_widen or policy.pod_rescheduling or policy.process_recovery
    by_controller = job.spec.controller.restarts_peers or policy.restarts_job_on_eviction
    return policy.is_gang and not (mends_itself or by_controller)


def _running(job: Job) -> set[str]:
    return {uid for uid, pod in job.roster.pods.items() if pod.is_up}


def restore(job: Job) -> None:
    """Notes which pods ran together, so that a loss while no server ran is seen too."""
    if lost := job.record.lost_worker:
        job.roster.waiting = _running(job) - {lost.pod.uid}
    elif job.is_running:
        job.roster.waiting = _running(job)


def note_change(cx: Context, old: Pod, new: Pod | None) -> None:
    """Call it before the roster changes."""
    job = cx.world.jobs.get(old.job)
    if job is None or not old.is_up or (stopped := _how_it_stopped(old, new)) is None:
        return
    record, roster, (text, crashed) = job.record, job.roster, stopped
    was_stored = old.uid in roster.waiting
    roster.waiting.discard(old.uid)
    if record.lost_worker or record.attempt or record.ending or driver_status(cx, job).attached:
        return
    if not cx.config.platform.has_controllers and job.policy.protected is None:
        return
    is_unplanned = crashed or bool(new and new.disruption)
    if job.policy.is_gang:
        # Ranks often fail while they wait for the others to start, or as the job ends.
        counts = (job.is_running if cx.world.synced else was_stored) and not roster.succeeded
    else:
        counts = is_unplanned  # not a rollout or an autoscaler
    if counts:
        record.lost_worker = LostWorker(cx.now, old, text, crashed, is_unplanned)
        if cx.world.synced:
            roster.waiting = _running(job) - {old.uid}


def peers_wait(job: Job) -> bool:
    if not job.record.lost_worker or not _needs_its_peers_restarted(job):
        return False
    hosts, pods = job.spec.controller.host_roles, job.roster.pods
    peers = (pods[uid] for uid in job.roster.waiting if uid in pods)
    return any(pod.is_live and pod.role not in hosts for pod in peers)


def is_successor(job: Job, pod: Pod) -> bool:
    """Returns whether the pod was made after the loss, and so waits for new peers already."""
    lost = job.record.lost_worker
    is_new = lost is not None and pod.uid != lost.pod.uid and pod.uid not in job.roster.waiting
    return is_new and pod.is_live and not (pod.restarts or pod.backing_off or pod.terminating)


def forget(job: Job) -> None:
    job.record.lost_worker = None
    job.roster.waiting.clear()


def settled(cx: Context, job: Job) -> LostWorker | None:
    """Returns the loss once it is clear that the job was not ended, suspended or scaled down.

    News of that may come after the news of the pod.
    """
    lost = job.record.lost_worker
    if lost and not cx.reached(lost.at + cx.waits.failure_settle):
        return None
    is_short = len(job.roster.waiting) < job.spec.size
    if lost and (lost.is_unplanned or (is_short and peers_wait(job))):
        return lost
    forget(job)
    return None


def forget_if_over(cx: Context, job: Job, lost: LostWorker) -> None:
    if not peers_wait(job) or driver_status(cx, job).attached:
        forget(job)
    elif job.is_running and cx.reached(lost.at + PEERS_PATIENCE):
        job.record.unverified = f"{lost.text}, and its peers never restarted, so they may hang"
        forget(job)
