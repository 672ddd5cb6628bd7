"""What the kinds built on Kubeflow's training operator share."""

from collections.abc import Iterable

from msgspec import field

from clusterd.kubeclient.objects import Object, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.kinds._parts import Replicas, Template
from clusterd.workloads.policy import whole_number

_LABELS = "training.kubeflow.org/"


class _RunPolicy(Slim):
    backoff_limit: int | None = None
    suspend: bool = False


class KubeflowSpec(Slim):
    roles: dict[str, Replicas] = field(default_factory=dict, name="replicaSpecs")
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)


class KubeflowJob(JobObject):
    spec: KubeflowSpec = field(default_factory=KubeflowSpec)

    def templates(self) -> Iterable[Template]:
        return (role.template for role in self.spec.roles.values())

    def size(self) -> int:
        return sum(role.replicas for role in self.spec.roles.values())

    def rank(self, pod: Object) -> int | None:
        """The leader comes first, then the workers."""
        labels = pod.metadata.labels
        index = whole_number(labels.get(f"{_LABELS}replica-index"))
        if index is None or labels.get(f"{_LABELS}replica-type", "").lower() != "worker":
            return index
        roles = self.spec.roles.items()
        return index + sum(role.replicas for name, role in roles if name.lower() != "worker")

    def restart_limit(self) -> int | None:
        return self.spec.run_policy.backoff_limit

    def is_suspended(self) -> bool:
        return self.spec.run_policy.suspend
