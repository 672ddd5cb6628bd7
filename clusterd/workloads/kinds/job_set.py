from collections.abc import Sequence
from typing import ClassVar

from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Meta, Resource, Slim
from clusterd.workloads.kinds._base import JobObject, Member
from clusterd.workloads.kinds.batch_job import (
    BY_RULE,
    PAST_LIMIT,
    BatchJob,
    BatchSpec,
    batch_behaviour,
    completion_index,
)
from clusterd.workloads.policy import whole_number
from clusterd.workloads.roles import Role, Status

_LABELS = "jobset.sigs.k8s.io/"
_ROLE = f"{_LABELS}replicatedjob-name"
_FAIL = "FailJobSet"


class _JobTemplate(Slim):
    spec: BatchSpec = field(default_factory=BatchSpec)


class _Dependency(Slim):
    name: str = ""
    status: str = ""


class _ReplicatedJob(Slim):
    name: str = ""
    replicas: int = 1
    template: _JobTemplate = field(default_factory=_JobTemplate)
    depends_on: tuple[_Dependency, ...] = ()

    @property
    def child(self) -> BatchSpec:
        return self.template.spec

    @property
    def indexes(self) -> int:
        """The number of completion indexes in each of its Jobs."""
        return self.child.completions or self.child.width


class _FailureRule(Slim):
    action: str = ""
    on_job_failure_reasons: tuple[str, ...] | None = None
    on_job_failure_message_patterns: tuple[str, ...] | None = None
    target_replicated_jobs: tuple[str, ...] | None = None

    def may_match(self, name: str, reason: str) -> bool:
        # The message is not known beforehand, so a rule that needs one is never relied on.
        if self.on_job_failure_message_patterns and self.action != _FAIL:
            return False
        reasons, targets = self.on_job_failure_reasons, self.target_replicated_jobs
        return (not reasons or reason in reasons) and (not targets or name in targets)


class _FailurePolicy(Slim):
    max_restarts: int = 0
    rules: tuple[_FailureRule, ...] = ()


class JobSetSpec(Slim):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    failure_policy: _FailurePolicy = field(default_factory=_FailurePolicy)
    suspend: bool = False


class _JobsStatus(Slim):
    name: str = ""
    succeeded: int = 0
    job_restarts_count_towards_max: tuple[int, ...] | None = None


class _Status(Status):
    restarts_count_towards_max: int = 0
    replicated_jobs_status: tuple[_JobsStatus, ...] | None = None


class JobSet(JobObject):
    resource = Resource("JobSet", "/apis/jobset.x-k8s.io/v1alpha2", "jobsets")
    limit_name = "maxRestarts"
    restart_policies = ("OnFailure", "Never")
    uid_label: ClassVar[str] = f"{_LABELS}jobset-uid"
    keeps_failed_pods = True

    spec: JobSetSpec = field(default_factory=JobSetSpec)
    status: _Status = field(default_factory=_Status)

    def _out_of_turn(self) -> set[str]:
        """Names the initializers, and the stages with accelerators that are over or yet to come."""
        every = self.spec.replicated_jobs
        awaited = {
            one.name for jobs in every for one in jobs.depends_on if one.status == "Complete"
        }
        if not awaited:
            return awaited
        succeeded = {one.name: one.succeeded for one in self.status.replicated_jobs_status or ()}
        past, present, later = set[str](), set[str](), set[str]()
        for jobs in every:  # a Job depends only on earlier ones
            if any(
                one.name in later or (one.name in present and one.status == "Complete")
                for one in jobs.depends_on
            ):
                later.add(jobs.name)
            elif jobs.name in awaited:
                is_over = succeeded.get(jobs.name, 0) >= jobs.replicas
                (past if is_over or not jobs.child.template.spec.chips else present).add(jobs.name)
        return past | later

    def _members(self) -> list[_ReplicatedJob]:
        absent = self._out_of_turn()
        return [one for one in self.spec.replicated_jobs if one.replicas and one.name not in absent]

    def declared_roles(self) -> list[Role]:
        pods = {jobs.name: jobs.replicas * jobs.indexes for jobs in self._members()}
        return [
            Role(jobs.name, pods.get(jobs.name, 0), jobs.child.template, jobs)
            for jobs in self.spec.replicated_jobs
        ]

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        name = pod.labels.get(_ROLE, "")
        job, index = whole_number(pod.labels.get(f"{_LABELS}job-index")), completion_index(pod)
        for jobs in self.spec.replicated_jobs:
            if jobs.name == name and job is not None and index is not None:
                return name, job * jobs.indexes + index
        return name, None

    def is_member(self, pod: Meta) -> bool:
        return pod.labels.get(_ROLE) not in self._out_of_turn()

    def size(self) -> int:
        return sum(jobs.replicas * jobs.child.width for jobs in self._members())

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        """Its Jobs are indexed unless they say otherwise."""
        children = (jobs.child for jobs in self._members())
        return labelled or all(
            c.completion_mode != "NonIndexed" and c.runs_as_one for c in children
        )

    def restart_limit(self) -> int | None:
        return self.spec.failure_policy.max_restarts

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def excuses_disruptions(self) -> bool:
        return any(jobs.child.excuses_disruptions for jobs in self._members())

    def _action_on(self, name: str, reason: str) -> str:
        """Returns what the set does when one of its Jobs fails."""
        policy, status = self.spec.failure_policy, self.status
        rules = (rule.action for rule in policy.rules if rule.may_match(name, reason))
        action = next(rules, "RestartJobSet")
        if action.endswith("AndIgnoreMaxRestarts"):
            return action.removesuffix("AndIgnoreMaxRestarts")
        restarts = status.restarts_count_towards_max + sum(
            sum(one.job_restarts_count_towards_max or ())
            for one in status.replicated_jobs_status or ()
        )
        return action if restarts < policy.max_restarts else _FAIL

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        """A Job that deletions would fail matters only if the set would then fail too."""
        members, failed = self._members(), _most_failures(children)
        tight, objections, restarts_peers = [], {}, bool(members)
        for jobs in members:
            left = jobs.child.deletions_left(failed.get(jobs.name, 0))
            action = self._action_on(jobs.name, PAST_LIMIT)
            if action == _FAIL and left is not None and left < jobs.child.width:
                tight.append(left)
            if (why := jobs.child.objection()) and self._action_on(jobs.name, BY_RULE) == _FAIL:
                objections[jobs.name.lower()] = why
            is_only_job = action == "RestartJob" and len(members) == jobs.replicas == 1
            is_strict = jobs.child.backoff_limit == 0 and left == 0
            restarts_peers &= is_strict and (action == "RestartJobSet" or is_only_job)
        hosts = {jobs.name.lower() for jobs in members if jobs.child.template.spec.runs_sshd}
        return replace(
            batch_behaviour(self, min(tight, default=None), objections),
            restarts_peers=restarts_peers,
            host_roles=frozenset(hosts if len(hosts) < len(members) else ()),
        )

    def _jobs_of(self, role: Role) -> _ReplicatedJob:
        return next(one for one in self.spec.replicated_jobs if one.name == role.name)

    def fails_on_crash(self, role: Role) -> bool:
        reason = self._jobs_of(role).child.failure_on_crash()
        return bool(reason) and self._action_on(role.name, reason) == _FAIL

    def replaces_terminating(self) -> bool:
        return all(jobs.child.replaces_terminating for jobs in self._members())

    def variables(self, pod: Member) -> dict[str, object]:
        jobs = self._jobs_of(pod.role)
        is_indexed = jobs.child.completion_mode != "NonIndexed"
        return {"JOB_COMPLETION_INDEX": pod.index % jobs.indexes} if is_indexed else {}


def _most_failures(children: Sequence[JobObject]) -> dict[str, int]:
    """Returns the most failed pods that any one Job has, by the name of its replicated job."""
    found: dict[str, int] = {}
    for child in children:
        if isinstance(child, BatchJob) and not child.metadata.deletion_timestamp:
            name = child.metadata.labels.get(_ROLE, "")
            found[name] = max(found.get(name, 0), child.status.failed)
    return found
