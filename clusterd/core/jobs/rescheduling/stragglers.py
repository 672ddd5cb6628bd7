"""Forces out the pods that a graceful deletion has not ended, such as those on a dead node."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs.rescheduling import recheck
from clusterd.core.jobs.rescheduling.causes import is_on_dead_node
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.records import RescheduleAttempt
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing

# A controller that restarts a pod's peers must see that pod terminate, and not just vanish.
NOTICE = 3
# Some controllers make a successor without waiting for the old pod.
SUCCESSOR_WAIT = 5


def _force(cx: Context, job: Job, attempt: RescheduleAttempt, uids: list[str], why: str) -> None:
    reason = f"{listing('pod', (job.roster.pods[uid].name for uid in uids))}: {why}"
    cx.log(EntryKind.DECISION, f"{reason}, so force is used", job)
    for uid in uids:
        attempt.to_delete[uid], attempt.last_deletion = True, cx.now
        pod = job.roster.pods[uid]
        cx.write(recheck.deletion(job, attempt, pod, f"{reason}, so force is used"))


def _ask_to_free(cx: Context, job: Job, attempt: RescheduleAttempt, uid: str) -> None:
    pod, attempt.asked_for_person = job.roster.pods[uid], True
    why = (
        f"pod {pod.name} cannot stop on its dead node, and `grace` allows force only after "
        f"{duration(cx.waits.grace_over_time)}. If the machine is off, run `kubectl taint node "
        f"{pod.node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`"
    )
    incident_log.ask_for_person(cx, job, why)


def force(cx: Context, job: Job, attempt: RescheduleAttempt) -> None:
    if job.spec.attempt is not None:
        return  # the platform ends a job that it requeues in its own way
    kept = attempt.healthy & attempt.refused.keys()  # by a disruption budget
    patient = [uid for uid, forced in attempt.to_delete.items() if not (forced or uid in kept)]
    if patient and cx.overdue(attempt.began + cx.waits.grace_over_time):
        _force(cx, job, attempt, patient, f"still there after {duration(cx.waits.grace_over_time)}")
    elif not (stuck := [uid for uid in patient if is_on_dead_node(job, uid)]):
        return
    elif job.policy.protected or attempt.force:
        wait = NOTICE if job.spec.controller.restarts_peers else 0
        if cx.reached(attempt.last_deletion + wait):
            _force(cx, job, attempt, stuck, "no kubelet is there to stop it")
    elif (
        cx.config.platform.has_controllers
        and not attempt.asked_for_person
        and job.roster.live < job.spec.size
        and cx.reached(attempt.last_deletion + SUCCESSOR_WAIT)
    ):
        _ask_to_free(cx, job, attempt, stuck[0])
