"""Says which strategies the present fault rules out, and so which comes next."""

from clusterd.core.jobs.strategy import LADDER, Choice, choose, unavailable
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job

from . import fault_set, plan
from .signals import Result
from .state import Recovery, state_of

_KEEP_TRAINING = LADDER[:-1]


def why_not_scale_in(job: Job, recovery: Recovery) -> str:
    why = unavailable(job, Strategy.SCALE_IN, recovery.configured, recovery.offers)
    return why or ("the leader's pod is faulty" if 0 in state_of(job).faults.pods else "")


def _choose(job: Job, recovery: Recovery, rule: str, obstacles: dict[Strategy, str]) -> Choice:
    obstacles.setdefault(Strategy.SCALE_IN, why_not_scale_in(job, recovery))
    return choose(job, rule, recovery.configured, recovery.offers, obstacles)


def _training_cannot_go_on(why: str) -> dict[Strategy, str]:
    return dict.fromkeys(_KEEP_TRAINING, why)


def first(job: Job, recovery: Recovery) -> Choice:
    if not state_of(job).faults.ranks:
        obstacles = _training_cannot_go_on("no rank is known to be faulty")
        if job.policy.framework == "mindspore":
            obstacles[Strategy.DUMP] = "MindSpore cannot save after a failed NIC switch"
        return _choose(job, recovery, "no-faulty-rank", obstacles)
    if recovery.scaled_in:
        obstacles = _training_cannot_go_on("the job is already scaled in")
        return _choose(job, recovery, "fault-while-scaled-in", obstacles)
    if recovery.retry_round and fault_set.all_retryable(job):
        obstacles = _training_cannot_go_on("the client was told of single ranks, not whole pods")
        del obstacles[Strategy.RETRY]
        return _choose(job, recovery, "retryable-fault", obstacles)
    not_retryable = "redoing the step cannot mend this fault"
    obstacles = {Strategy.RETRY: "it was tried, and failed" if recovery.retried else not_retryable}
    if recovery.staying:
        obstacles[Strategy.IN_PLACE] = plan.why_outdated(job, recovery)
    else:
        obstacles[Strategy.IN_PLACE] = recovery.no_plan or "the fault first looked retryable"
    return _choose(job, recovery, "cheapest-available", obstacles)


def fallback(job: Job, recovery: Recovery, why: str, result: Result = Result.CAN_DUMP) -> Choice:
    obstacles = _training_cannot_go_on(why)
    if result is Result.MUST_EXIT:
        obstacles[Strategy.DUMP] = "the client says that it can only exit"
    return _choose(job, recovery, "fallback", obstacles)
