"""Decides whether faulty pods are replaced, and whether the job's other pods go with them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.jobs.lost_workers import is_successor
from clusterd.core.jobs.rescheduling.causes import Cause, Kind
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.policy import Eviction, Policy
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing

TOO_COSTLY = "controller-would-fail-job"
BUDGET_SPENT = "budget-spent"
# A protected job's peers are restarted for this many crashes within this many seconds.
CRASH_ROUNDS, CRASH_WINDOW = 3, 1800
_KILLED_BY_SIGNAL = 128


@dataclass(frozen=True)
class Scope:
    whole_job: bool
    rule: str
    why: str
    widens: bool = False  # to the whole job, if the replacements cannot be placed


@dataclass(frozen=True)
class Refusal:
    rule: str
    why: str
    ends_job: bool = False  # even if no pod has failed


def budget(policy: Policy) -> tuple[int, str] | None:
    """Returns the most reschedulings that the job allows, and the setting that says so."""
    limits = [(policy.retries, "fault-retry-times")] if policy.retries > 0 else []
    if policy.restart_limit is not None:
        limits.append((policy.restart_limit, policy.restart_limit_name))
    return min(limits, key=lambda limit: limit[0], default=None)


def is_free(job: Job, causes: Collection[Cause]) -> bool:
    """Returns whether a round for these causes leaves the job's budget alone."""
    kinds = {cause.kind for cause in causes}
    return kinds == {Kind.DISRUPTION} or bool(job.policy.protected and kinds != {Kind.OWN_FAILURE})


def hits_leader(causes: Collection[Cause]) -> bool:
    return any(cause.pod.rank == 0 and not cause.pod.never_leads for cause in causes)


def scope(cx: Context, job: Job, leader_hit: bool) -> Scope:
    policy = job.policy
    if policy.restarts_job_on_eviction:
        return Scope(True, "job-policy", "the job restarts whenever a pod is evicted")
    if not policy.is_gang:
        return Scope(False, "no-gang", "its other pods can run on")
    if policy.never_widen:
        return Scope(False, "pods-only", "the job asks never to be restarted as a whole")
    supervised = driver_status(cx, job).supervises
    if policy.protected and supervised and not job.record.process_recovery_suspended:
        return Scope(False, "process-recovery", "its launchers keep the others alive")
    if leader_hit and not supervised:
        why = "the others depend on the pod of rank 0" if job.spec.size != 1 else "it has one pod"
        return Scope(True, "leader-faulty", why)
    if policy.process_recovery and not job.record.process_recovery_suspended:
        return Scope(False, "process-recovery", "process-level recovery keeps the others alive")
    if driver_status(cx, job).holds_copies:
        return Scope(False, "state-in-memory", "its launchers hold the state in their memory")
    if policy.pod_rescheduling:
        return Scope(False, "pod-rescheduling", "pod-rescheduling is on", widens=True)
    if job.record.process_recovery_suspended:
        return Scope(True, "recovery-gave-up", "process-level recovery has given up")
    if policy.protected:
        return Scope(True, "whole-job", "its pods cannot go on without one another")
    return Scope(True, "whole-job", "neither pod-rescheduling nor process-level recovery is on")


def replaceable(job: Job, pods: Iterable[Pod]) -> list[Pod]:
    reruns = job.spec.controller.reruns_succeeded
    return [pod for pod in pods if reruns or pod.phase is not PodPhase.SUCCEEDED]


def pods_to_replace(job: Job, whole_job: bool, causes: Collection[Cause]) -> list[Pod]:
    pods, hosts = job.roster.pods, job.spec.controller.host_roles
    faulty = {cause.pod.uid for cause in causes}
    if not whole_job:
        return [pods[cause.pod.uid] for cause in causes if cause.pod.uid in pods]
    chosen = [
        pod
        for uid, pod in pods.items()
        if uid in faulty or not (pod.role in hosts or is_successor(job, pod))
    ]
    if job.policy.protected and job.spec.controller.replaces_failed:
        return [pod for pod in chosen if pod.is_live]  # a failed pod's log is worth keeping
    return chosen


def what_goes(job: Job, chosen: Scope, causes: Collection[Cause]) -> str:
    if chosen.whole_job and not job.spec.controller.host_roles:
        return "the whole job"
    return listing("pod", (pod.name for pod in pods_to_replace(job, chosen.whole_job, causes)))


def too_costly(job: Job, pods: Collection[Pod]) -> Refusal | None:
    """Refuses deletions that would end the job, or that would bring no successor."""
    controller = job.spec.controller
    for pod in pods if controller.objections else ():
        if (why := controller.objection_to(pod)) and not pod.terminating:
            return Refusal(TOO_COSTLY, why)
    left = None if job.policy.protected else controller.deletions_left
    cost = sum(pod.is_live and not pod.terminating for pod in pods)
    if left is None or cost <= left:
        return None
    why = (
        f"its controller would count {cost} deleted pods as failed and end the job, as its "
        f"backoffLimit has room for {left}; a podFailurePolicy can ignore DisruptionTarget"
    )
    return Refusal(TOO_COSTLY, why)


def _by_controller(job: Job, causes: Collection[Cause]) -> Scope | None:
    """Returns what a job controller would replace, for a platform that has none."""
    failed = [cause.pod for cause in causes if not cause.pod.is_live]
    if failed and job.policy.restarts_job_on_failure:
        return Scope(True, "job-policy", "the job restarts whenever a pod fails")
    killed = (
        pod.replaced_if_killed and (pod.exit_code or 0) >= _KILLED_BY_SIGNAL for pod in failed
    )
    if failed and all(killed):
        return Scope(
            False, "exit-code", "restartPolicy ExitCode replaces a pod that a signal ended"
        )
    return None


def _refusal(cx: Context, job: Job, causes: Collection[Cause]) -> Refusal | None:
    policy = job.policy
    if policy.platform_driven:
        return Refusal("platform-driven", "an outside platform drives this job's recovery")
    if policy.protected is False:
        why = "it is not protected; that takes reschedule=all, or the label clusterd/protect=on"
        if cx.config.rescheduling in (Rescheduling.ALL, Rescheduling.OFF):
            why = "it is not protected: the label clusterd/protect, on it or its namespace, is off"
        return Refusal("not-protected", why)
    if policy.eviction is Eviction.OFF:
        return Refusal("fault-scheduling-off", "fault-scheduling is neither grace nor force")
    is_own = all(cause.kind is Kind.OWN_FAILURE for cause in causes)
    if is_own and policy.retries == 0 and not policy.protected:
        return Refusal("no-retries", "the hardware is sound and fault-retry-times is not set")
    return None


def _over_budget(cx: Context, job: Job, causes: Collection[Cause]) -> Refusal | None:
    record, limit = job.record, budget(job.policy)
    if limit and record.reschedulings - record.free_reschedulings >= limit[0]:
        why = f"its budget is spent: {limit[1]} allows {limit[0]}"
        can_run_on = all(cause.kind is Kind.SUB_HEALTH for cause in causes)
        is_ours_to_end = not (job.spec.controller.judges_failures or job.policy.protected)
        return Refusal(BUDGET_SPENT, why, ends_job=is_ours_to_end and not can_run_on)
    rounds = record.crash_rounds
    if len(rounds) >= CRASH_ROUNDS and not cx.reached(rounds[0] + CRASH_WINDOW):
        why = f"it has crashed over {CRASH_ROUNDS} times in {duration(CRASH_WINDOW)}"
        return Refusal(BUDGET_SPENT, why)
    return None


def judge(cx: Context, job: Job, causes: Collection[Cause]) -> Scope | Refusal:
    chosen = _by_controller(job, causes) if not cx.config.platform.has_controllers else None
    if chosen is None and (refusal := _refusal(cx, job, causes)):
        return refusal
    if not is_free(job, causes) and (refusal := _over_budget(cx, job, causes)):
        return refusal
    chosen = chosen or scope(cx, job, hits_leader(causes))
    return too_costly(job, pods_to_replace(job, chosen.whole_job, causes)) or chosen
