"""Chooses the cheapest strategy that can recover a job, and says why each cheaper one cannot."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.incidents import Action, PassedOver
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job

LADDER = (Strategy.RETRY, Strategy.IN_PLACE, Strategy.RECOVER, Strategy.SCALE_IN, Strategy.DUMP)


@dataclass(frozen=True)
class Choice:
    strategy: Strategy
    rule: str
    passed_over: tuple[PassedOver, ...]


def unavailable(
    job: Job, strategy: Strategy, configured: Set[Strategy], offers: Set[Strategy]
) -> str:
    """Returns why the job cannot take the strategy whatever the fault, or nothing if it can."""
    offered_as = Strategy.RECOVER if strategy is Strategy.IN_PLACE else strategy
    if strategy not in configured:
        return "the job's recover-strategy does not list it"
    if offered_as not in offers:
        return "the client does not offer it"
    named = job.spec.steering.strategy
    if job.policy.platform_driven and offered_as not in (named, Strategy.SCALE_IN):
        return f"the platform that drives the job chose {named or 'nothing'}"
    return ""


def choose(
    job: Job,
    rule: str,
    configured: Set[Strategy],
    offers: Set[Strategy],
    obstacles: Mapping[Strategy, str],
) -> Choice:
    """`obstacles` says why a strategy cannot mend the present fault."""
    passed_over: list[PassedOver] = []
    for strategy in LADDER:
        obstacle = obstacles.get(strategy) if strategy in configured else ""
        if not (why := obstacle or unavailable(job, strategy, configured, offers)):
            return Choice(strategy, rule, tuple(passed_over))
        passed_over.append(PassedOver(strategy, why))
    return Choice(Strategy.EXIT, rule, tuple(passed_over))


def record(cx: Context, job: Job, choice: Choice, configured: Set[Strategy], what: str) -> str:
    """Puts the choice on the incident, with the nearest option that it passed over."""
    nearest = [passed for passed in choice.passed_over if passed.option in configured]
    reason = (
        f"{what}; not {nearest[-1].option}, because {nearest[-1].why}." if nearest else f"{what}."
    )
    incident_log.decide(cx, job, Action(choice.strategy), choice.rule, reason, choice.passed_over)
    return reason
