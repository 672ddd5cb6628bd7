from collections.abc import Sequence

from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import DISRUPTION_TARGET, Condition, Meta, Resource, Slim
from clusterd.workloads.kinds._base import STOPPED, JobObject, Member
from clusterd.workloads.policy import whole_number
from clusterd.workloads.roles import Role, Status, Template

PAST_LIMIT, BY_RULE = "BackoffLimitExceeded", "PodFailurePolicy"  # why a Job has failed


class _ExitCodes(Slim):
    operator: str = "In"
    values: tuple[int, ...] = ()


class _FailureRule(Slim):
    action: str = ""
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[Condition, ...] | None = None

    @property
    def is_for_disruptions(self) -> bool:
        conditions = self.on_pod_conditions or ()
        return any(
            one.type == DISRUPTION_TARGET and one.status in ("", "True") for one in conditions
        )

    def matches(self, exit_code: int, is_disrupted: bool) -> bool:
        if codes := self.on_exit_codes:
            return (exit_code in codes.values) == (codes.operator == "In")
        return is_disrupted and self.is_for_disruptions


class _FailurePolicy(Slim):
    rules: tuple[_FailureRule, ...] = ()


class BatchSpec(Slim):
    template: Template = field(default_factory=Template)
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    pod_replacement_policy: str = ""
    suspend: bool = False
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = field(default_factory=_FailurePolicy)

    @property
    def width(self) -> int:
        return min(self.parallelism, self.completions or self.parallelism)

    @property
    def runs_in_waves(self) -> bool:
        return (self.completions or 0) > self.parallelism

    @property
    def runs_as_one(self) -> bool:
        """Whether all its pods run at once, and no index is retried by itself."""
        return not self.runs_in_waves and self.backoff_limit_per_index is None

    @property
    def excuses_disruptions(self) -> bool:
        rules = (rule for rule in self.pod_failure_policy.rules if rule.is_for_disruptions)
        return next(rules, _FailureRule()).action == "Ignore"

    @property
    def replaces_terminating(self) -> bool:
        return not self.pod_failure_policy.rules and self.pod_replacement_policy != "Failed"

    def failure_on_crash(self) -> str:
        """Returns the reason with which the Job fails when a container first exits with 1."""
        action = self.action_on(1)[1]
        if action == "FailJob":
            return BY_RULE
        if action == "FailIndex" or (action == "Count" and self.backoff_limit_per_index == 0):
            return "FailedIndexes"
        return PAST_LIMIT if action == "Count" and self.backoff_limit == 0 else ""

    def action_on(self, exit_code: int, is_disrupted: bool = False) -> tuple[int, str]:
        """Returns the number and action of the first rule that matches a failed pod, or 0."""
        for number, rule in enumerate(self.pod_failure_policy.rules, 1):
            if rule.matches(exit_code, is_disrupted):
                return number, rule.action
        return 0, "Count"

    def deletions_left(self, failed: int = 0) -> int | None:
        if self.excuses_disruptions:
            return None
        fails_index = any(self.action_on(code)[1] == "FailIndex" for code in STOPPED)
        if fails_index or self.backoff_limit_per_index == 0:
            return 0
        return max(self.backoff_limit - failed, 0)

    def objection(self) -> str:
        """The Job controller applies `FailJob` even to a pod whose failure it does not count."""
        for code in STOPPED:
            number, action = self.action_on(code, self.excuses_disruptions)
            if action == "FailJob":
                return (
                    f"rule {number} of its podFailurePolicy fails the Job when a stopped container"
                    f" exits with {code}; put a rule that ignores DisruptionTarget before it"
                )
        return ""


class _Status(Status):
    succeeded: int = 0
    failed: int = 0


def batch_behaviour(
    job: JobObject, deletions_left: int | None, objections: dict[str, str]
) -> Controller:
    return Controller(
        judges_failures=True,
        replaces_failed=True,
        reruns_succeeded=False,
        backs_off=True,
        deletions_left=deletions_left,
        objections={} if objections and job.is_deleted_by_force() else objections,
    )


def completion_index(pod: Meta) -> int | None:
    return whole_number(pod.annotations.get("batch.kubernetes.io/job-completion-index"))


class BatchJob(JobObject):
    resource = Resource("Job", "/apis/batch/v1", "jobs")
    restart_policies = ("Never", "OnFailure")
    keeps_failed_pods = True

    spec: BatchSpec = field(default_factory=BatchSpec)
    status: _Status = field(default_factory=_Status)

    def declared_roles(self) -> list[Role]:
        return [Role("", self.spec.width, self.spec.template, self.spec)]

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        return "", completion_index(pod)

    def size(self) -> int:
        left = (self.spec.completions or 0) - self.status.succeeded
        return max(min(self.spec.width, left), 1) if self.runs_in_waves() else self.spec.width

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        return labelled or (self.spec.completion_mode == "Indexed" and self.spec.runs_as_one)

    def restart_limit(self) -> int | None:
        return self.spec.backoff_limit_per_index or self.spec.backoff_limit

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def runs_in_waves(self) -> bool:
        return self.spec.runs_in_waves

    def excuses_disruptions(self) -> bool:
        return self.spec.excuses_disruptions

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        left, why = self.spec.deletions_left(self.status.failed), self.spec.objection()
        return batch_behaviour(self, left, {"": why} if why else {})

    def fails_on_crash(self, role: Role) -> bool:
        return bool(self.spec.failure_on_crash())

    def replaces_terminating(self) -> bool:
        return self.spec.replaces_terminating

    def variables(self, pod: Member) -> dict[str, object]:
        return {"JOB_COMPLETION_INDEX": pod.index} if self.spec.completion_mode == "Indexed" else {}
