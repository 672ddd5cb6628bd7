"""What the kinds built on Kubeflow's training operator share."""

from typing import ClassVar

from msgspec import field

from clusterd.kubeclient.objects import Meta, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.policy import whole_number
from clusterd.workloads.roles import Gang, Replicas, Role

LABELS = "training.kubeflow.org/"


class _RunPolicy(Slim):
    backoff_limit: int | None = None
    suspend: bool = False
    scheduling_policy: Gang | None = None


class ReplicaSpec(Replicas):
    restart_policy: str = ""


class KubeflowSpec(Slim):
    roles: dict[str, ReplicaSpec] = field(default_factory=dict, name="replicaSpecs")
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)


class KubeflowJob(JobObject):
    restart_policies: ClassVar[tuple[str, ...]] = ("Never", "OnFailure", "Always", "ExitCode")
    restart_policy_is_on_role = True

    spec: KubeflowSpec = field(default_factory=KubeflowSpec)

    def declared_roles(self) -> list[Role]:
        """The leader comes first, then the workers."""
        roles = [
            Role(k.capitalize(), v.replicas, v.template, v) for k, v in self.spec.roles.items()
        ]
        return sorted(roles, key=lambda role: (role.name == "Worker", role.name))

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        index = whole_number(pod.labels.get(f"{LABELS}replica-index"))
        return pod.labels.get(f"{LABELS}replica-type", ""), index

    def never_leads(self, role: str) -> bool:
        return role.lower() == "worker"

    def gang(self) -> Gang:
        return self.spec.run_policy.scheduling_policy or Gang()

    def restart_limit(self) -> int | None:
        return self.spec.run_policy.backoff_limit

    def is_suspended(self) -> bool:
        return self.spec.run_policy.suspend
