"""Forecasts what will happen to a job on each kind of fault, by rehearsing it on the core."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from clusterd.core.model.config import Waits
from clusterd.core.model.incidents import Action, Outcome
from clusterd.core.prose import duration
from clusterd.kubeclient.objects import Meta
from clusterd.lint.clients import Client, Launchers, TaskD
from clusterd.lint.rehearsal import Rehearsal
from clusterd.lint.subject import namespace_of
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.kinds.deployment import Deployment
from clusterd.workloads.kinds.train_job import TrainJob
from clusterd.workloads.manifests import Manifest
from clusterd.workloads.model import Workload
from clusterd.workloads.policy import (
    NOTHING,
    POLICY_ANNOTATIONS,
    POLICY_LABELS,
    PROTECT,
    Layer,
    Setting,
    cluster_default,
    opts_in,
)
from clusterd.workloads.runtimes import runtime_of

# A larger job is rehearsed with fewer pods, as no decision depends on how many there are.
MAX_ROLES, MAX_PODS = 8, 16

_FAULTS: dict[str, tuple[str, Callable[[Rehearsal, str], None]]] = {
    "process-crash": ("A process crashes in {}", Rehearsal.crash_process),
    "device-fault": ("A device of {} breaks", Rehearsal.break_device),
    "lost-node": ("The node of {} is lost", Rehearsal.lose_node),
}


@dataclass(frozen=True)
class Forecast:
    fault: str
    pod: str
    action: Action
    outcome: Outcome
    replaced: str  # `none`, `some` or `all` of the job's pods
    situation: str
    summary: str
    decisions: list[str]  # in the core's words


def _client(workload: Workload) -> type[Client]:
    ranked = {one.role.name: one.role for one in workload.replicas if one.rank is not None}
    if all(role.is_launched for role in ranked.values()):
        return Launchers
    # The variables that start TaskD are set only for these jobs.
    policy = workload.policy
    prepared = isinstance(workload.job, AscendJob) and workload.framework != "tensorflow"
    return TaskD if prepared and policy.process_recovery and policy.strategies else Client


def cluster_settings(job: Manifest, file: Sequence[Field]) -> Layer:
    """A job that owes nothing to MindCluster is forecast on a cluster that protects every job."""
    for document in file:
        metadata = document["metadata"]
        is_home = metadata["name"].text() == namespace_of(job.document)
        if is_home and document["kind"].text() == "Namespace":
            label = metadata["labels"][PROTECT]
            if label.present:
                return {PROTECT: Setting(label.rendered(), Meta())}
    return NOTHING if job.kind.from_mindcluster or opts_in(job.settings) else cluster_default(True)


def assumptions(workload: Workload, document: Field, file: Sequence[Field]) -> list[str]:
    found = ["a spare node is free", *filter(None, [_client(workload).assumption])]
    if workload.policy.protected:
        found.insert(0, "the server runs with reschedule=all")
    if isinstance(workload.job, TrainJob) and runtime_of(document, file) is None:
        found.append("its runtime, which is not in the file, makes one Job with default settings")
    own = {key for key, one in workload.settings.items() if one.source is workload.job.metadata}
    if isinstance(workload.job, Deployment) and own & {*POLICY_LABELS, *POLICY_ANNOTATIONS} - {
        PROTECT
    }:
        found.append("the settings on the Deployment itself are moved to its pods")
    return found


def forecast(workload: Workload, waits: Waits) -> list[Forecast]:
    """Each fault strikes the pod of rank 1, and then that of rank 0, which is often worse."""
    foremost = sorted(workload.roles, key=lambda role: not role.chips)[:MAX_ROLES]
    kept = [role for role in workload.roles if any(role is one for one in foremost)]
    roles = tuple(structs.replace(role, replicas=min(role.replicas, MAX_PODS)) for role in kept)
    small = replace(workload, roles=roles)
    victims = [one for rank in (1, 0) for one in small.replicas if one.rank == rank]
    if not any(one.role.chips for one in victims):
        victims = [one for one in small.replicas if one.role.chips][:1] + victims
    found = []
    for fault, (situation, strike) in _FAULTS.items():
        for victim in (one for one in victims if fault != "device-fault" or one.role.chips):
            rehearsal = Rehearsal(small, _client(small), waits)
            strike(rehearsal, victim.name)
            where = situation.format(f"{victim.name} (rank {victim.rank})")
            found.append(_describe(rehearsal, fault, victim.name, where, small.size))
    return found


def _several(names: list[str]) -> str:
    return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more pods"


def _describe(rehearsal: Rehearsal, fault: str, pod: str, situation: str, size: int) -> Forecast:
    incidents = list(rehearsal.incidents.values())
    outcome = incidents[-1].outcome if incidents else Outcome.CLEARED
    count = len(rehearsal.replaced)
    replaced = "none" if not count else "all" if count == size else "some"
    pods = {
        "none": "with no pod replaced",
        "some": f"with {_several(sorted(rehearsal.replaced))} replaced",
        "all": "with every pod replaced",
    }[replaced]
    if rehearsal.has_ended:
        outcome, summary = Outcome.FAILED, "the job fails"
    elif outcome is Outcome.RECOVERED:
        waited = (rehearsal.overtaken_at or incidents[-1].resumed or 0) - incidents[0].opened
        delay = f", after a wait of {duration(waited)}" if waited >= 10 else ""
        summary = f"the job runs again {pods}{delay}"
    elif incidents and incidents[-1].resumed:
        summary = "training goes on without that pod, and no replacement comes"
    elif outcome is Outcome.CLEARED:
        summary = "the job is left running"
    else:
        summary = "the job is stuck until someone steps in"
    action = incidents[-1].action if incidents else Action.NONE
    decisions = [entry.text for entry in rehearsal.decisions]
    return Forecast(fault, pod, action, outcome, replaced, situation, summary, decisions)
