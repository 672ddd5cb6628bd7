from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Meta, Resource, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.kinds.batch_job import BatchSpec, batch_behaviour, completion_index
from clusterd.workloads.policy import whole_number
from clusterd.workloads.roles import Role, Status

_LABELS = "jobset.sigs.k8s.io/"


class _JobTemplate(Slim):
    spec: BatchSpec = field(default_factory=BatchSpec)


class _ReplicatedJob(Slim):
    name: str = ""
    replicas: int = 1
    template: _JobTemplate = field(default_factory=_JobTemplate)

    @property
    def indexes(self) -> int:
        """The number of completion indexes in each of its Jobs."""
        return self.template.spec.completions or self.template.spec.width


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
    restart_policies = ("OnFailure", "Never")
    uid_label = f"{_LABELS}jobset-uid"
    keeps_failed_pods = True

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def _children(self) -> list[BatchSpec]:
        return [jobs.template.spec for jobs in self.spec.replicated_jobs]

    def declared_roles(self) -> list[Role]:
        return [
            Role(jobs.name, jobs.replicas * jobs.indexes, jobs.template.spec.template, jobs)
            for jobs in self.spec.replicated_jobs
        ]

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        name = pod.labels.get(f"{_LABELS}replicatedjob-name", "")
        job, index = whole_number(pod.labels.get(f"{_LABELS}job-index")), completion_index(pod)
        for jobs in self.spec.replicated_jobs:
            if jobs.name == name and job is not None and index is not None:
                return name, job * jobs.indexes + index
        return name, None

    def size(self) -> int:
        return sum(jobs.replicas * jobs.template.spec.width for jobs in self.spec.replicated_jobs)

    def restart_limit(self) -> int | None:
        return self.spec.failure_policy.max_restarts

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def excuses_disruptions(self) -> bool:
        return any(child.excuses_disruptions for child in self._children())

    def controller_behaviour(self) -> Controller:
        """While it has restarts left, a child Job that fails only restarts the set."""
        tight = [
            left
            for child in self._children()
            if (left := child.deletions_left()) is not None and left < child.width
        ]
        restarts = self.status.restarts < self.spec.failure_policy.max_restarts
        return batch_behaviour(None if restarts else min(tight, default=None))
