from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import DISRUPTION_TARGET, Condition, Meta, Resource, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.policy import whole_number
from clusterd.workloads.roles import Role, Status, Template


class _FailureRule(Slim):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] | None = None


class _FailurePolicy(Slim):
    rules: tuple[_FailureRule, ...] = ()


class BatchSpec(Slim):
    template: Template = field(default_factory=Template)
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = field(default_factory=_FailurePolicy)

    @property
    def width(self) -> int:
        return min(self.parallelism, self.completions or self.parallelism)

    @property
    def excuses_disruptions(self) -> bool:
        return any(
            rule.action == "Ignore" and condition.type == DISRUPTION_TARGET
            for rule in self.pod_failure_policy.rules
            for condition in rule.on_pod_conditions or ()
        )

    def deletions_left(self, failed: int = 0) -> int | None:
        if self.excuses_disruptions:
            return None
        return 0 if self.backoff_limit_per_index == 0 else max(self.backoff_limit - failed, 0)


class _Status(Status):
    succeeded: int = 0
    failed: int = 0


def batch_behaviour(deletions_left: int | None) -> Controller:
    return Controller(
        judges_failures=True, reruns_succeeded=False, backs_off=True, deletions_left=deletions_left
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

    def restart_limit(self) -> int | None:
        return self.spec.backoff_limit_per_index or self.spec.backoff_limit

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def runs_in_waves(self) -> bool:
        return (self.spec.completions or 0) > self.spec.parallelism

    def excuses_disruptions(self) -> bool:
        return self.spec.excuses_disruptions

    def controller_behaviour(self) -> Controller:
        return batch_behaviour(self.spec.deletions_left(self.status.failed))
