"""The decision table: which strategy comes next, and why each cheaper one does not."""

from collections.abc import Mapping
from dataclasses import dataclass

from clusterd.core.model.incidents import PassedOver
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.drivers.mindcluster import fault_set, plan
from clusterd.drivers.mindcluster.signals import Result
from clusterd.drivers.mindcluster.state import Recovery

LADDER = (
    Strategy.RETRY,
    Strategy.IN_PLACE,
    Strategy.RECOVER,
    Strategy.SCALE_IN,
    Strategy.DUMP,
)
_KEEP_TRAINING = LADDER[:-1]
_PLATFORM_NAMES = {
    Strategy.RETRY: Strategy.RETRY,
    Strategy.IN_PLACE: Strategy.RECOVER,
    Strategy.RECOVER: Strategy.RECOVER,
    Strategy.DUMP: Strategy.DUMP,
}

Obstacles = Mapping[Strategy, str]


@dataclass(frozen=True)
class Choice:
    strategy: Strategy
    rule: str
    passed_over: tuple[PassedOver, ...]


def unavailable(job: Job, recovery: Recovery, strategy: Strategy) -> str:
    """Why the job cannot take this strategy whatever the fault; empty if it can."""
    if strategy not in recovery.configured:
        return "the job's recover-strategy does not list it"
    if (Strategy.RECOVER if strategy is Strategy.IN_PLACE else strategy) not in recovery.offers:
        return "the client does not offer it"
    named = job.spec.steering.strategy
    if job.policy.platform_driven and _PLATFORM_NAMES.get(strategy, named) is not named:
        return f"the platform that drives the job chose {named or 'nothing'}"
    if strategy is Strategy.SCALE_IN and 0 in job.record.faults.pods:
        return "the leader's pod is faulty"
    return ""


def choose(job: Job, recovery: Recovery, rule: str, obstacles: Obstacles) -> Choice:
    passed_over: list[PassedOver] = []
    for strategy in LADDER:
        configured = strategy in recovery.configured
        why = (configured and obstacles.get(strategy)) or unavailable(job, recovery, strategy)
        if not why:
            return Choice(strategy, rule, tuple(passed_over))
        passed_over.append(PassedOver(strategy, why))
    return Choice(Strategy.EXIT, rule, tuple(passed_over))


def _training_cannot_go_on(why: str) -> dict[Strategy, str]:
    return dict.fromkeys(_KEEP_TRAINING, why)


def first(job: Job, recovery: Recovery) -> Choice:
    if not job.record.faults.ranks:
        obstacles = _training_cannot_go_on("no rank is known to be faulty")
        if job.policy.framework == "mindspore":
            obstacles[Strategy.DUMP] = "MindSpore cannot save after a failed NIC switch"
        return choose(job, recovery, "no-faulty-rank", obstacles)
    if recovery.scaled_in:
        obstacles = _training_cannot_go_on("the job is already scaled in")
        return choose(job, recovery, "fault-while-scaled-in", obstacles)
    if recovery.retry_round and fault_set.all_retryable(job):
        obstacles = _training_cannot_go_on("the client was told of single ranks, not whole pods")
        del obstacles[Strategy.RETRY]
        return choose(job, recovery, "retryable-fault", obstacles)
    not_retryable = "redoing the step cannot mend this fault"
    obstacles = {Strategy.RETRY: "it was tried, and failed" if recovery.retried else not_retryable}
    if recovery.staying:
        obstacles[Strategy.IN_PLACE] = plan.why_outdated(job, recovery)
    else:
        obstacles[Strategy.IN_PLACE] = recovery.no_plan or "the fault first looked retryable"
    return choose(job, recovery, "cheapest-available", obstacles)


def fallback(job: Job, recovery: Recovery, why: str, result: Result = Result.CAN_DUMP) -> Choice:
    obstacles = _training_cannot_go_on(why)
    if result is Result.MUST_EXIT:
        obstacles[Strategy.DUMP] = "the client says that it can only exit"
    return choose(job, recovery, "fallback", obstacles)
