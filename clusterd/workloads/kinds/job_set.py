from collections.abc import Iterable

from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Object, Resource, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.kinds._parts import Status, Template
from clusterd.workloads.kinds.batch_job import BatchSpec, batch_habits, completion_index
from clusterd.workloads.policy import whole_number

_LABELS = "jobset.sigs.k8s.io/"


class _JobTemplate(Slim):
    spec: BatchSpec = field(default_factory=BatchSpec)


class _ReplicatedJob(Slim):
    name: str = ""
    replicas: int = 1
    template: _JobTemplate = field(default_factory=_JobTemplate)


class _FailurePolicy(Slim):
    max_restarts: int = 0


class _Spec(Slim):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    failure_policy: _FailurePolicy = field(default_factory=_FailurePolicy)
    suspend: bool = False


class _Status(Status):
    restarts: int = 0


class JobSet(JobObject):
    resource = Resource("JobSet", "/apis/jobset.x-k8s.io/v1alpha2", "jobsets")
    limit_name = "maxRestarts"
    uid_label = f"{_LABELS}jobset-uid"
    keeps_failed_pods = True

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def _children(self) -> list[BatchSpec]:
        return [jobs.template.spec for jobs in self.spec.replicated_jobs]

    def templates(self) -> Iterable[Template]:
        return (child.template for child in self._children())

    def size(self) -> int:
        return sum(jobs.replicas * jobs.template.spec.width for jobs in self.spec.replicated_jobs)

    def rank(self, pod: Object) -> int | None:
        labels, before = pod.metadata.labels, 0
        job, index = whole_number(labels.get(f"{_LABELS}job-index")), completion_index(pod)
        for jobs in self.spec.replicated_jobs:
            indexes = jobs.template.spec.completions or jobs.template.spec.width
            if jobs.name == labels.get(f"{_LABELS}replicatedjob-name"):
                return None if job is None or index is None else before + job * indexes + index
            before += jobs.replicas * indexes
        return None

    def restart_limit(self) -> int | None:
        return self.spec.failure_policy.max_restarts

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def excuses_disruptions(self) -> bool:
        return any(child.excuses_disruptions for child in self._children())

    def habits(self) -> Controller:
        """While it has restarts left, a child Job that fails only restarts the set."""
        tight = [
            left
            for child in self._children()
            if (left := child.deletions_left()) is not None and left < child.width
        ]
        restarts = self.status.restarts < self.spec.failure_policy.max_restarts
        return batch_habits(None if restarts else min(tight, default=None))
