from collections.abc import Sequence
from typing import Any

from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Resource, Slim
from clusterd.workloads.kinds._base import JobObject, Member
from clusterd.workloads.kinds._kubeflow import KubeflowJob, KubeflowSpec, ReplicaSpec
from clusterd.workloads.policy import whole_number
from clusterd.workloads.roles import Role

_FIX = "set restartPolicy: OnFailure"


def _objection(role: ReplicaSpec) -> str:
    if role.restart_policy == "Never":
        return f"with restartPolicy Never, a pod that is stopped fails the PyTorchJob; {_FIX}"
    if role.restart_policy == "ExitCode" and role.template.spec.runs_torchrun:
        return (
            "torchrun exits with 1 when it is stopped, which fails a PyTorchJob with"
            f" restartPolicy ExitCode; {_FIX}"
        )
    return ""


class _ElasticPolicy(Slim):
    min_replicas: int | None = None
    max_replicas: int | None = None
    max_restarts: int | None = None
    rdzv_backend: str = "c10d"
    rdzv_host: str = ""
    rdzv_port: int = 0


class _Spec(KubeflowSpec):
    roles: dict[str, ReplicaSpec] = field(default_factory=dict, name="pytorchReplicaSpecs")
    elastic_policy: _ElasticPolicy | None = None
    nproc_per_node: Any = None


class PyTorchJob(KubeflowJob):
    resource = Resource("PyTorchJob", "/apis/kubeflow.org/v1", "pytorchjobs")
    restart_policies = ("OnFailure", "Never", "Always", "ExitCode")
    framework = "pytorch"

    spec: _Spec = field(default_factory=_Spec)

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        return self.spec.elastic_policy is None

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        roles = self.spec.roles
        objections = {name.lower(): why for name, one in roles.items() if (why := _objection(one))}
        policies = {one.restart_policy for one in roles.values()}
        return Controller(
            judges_failures=True,
            replaces_failed=policies.isdisjoint(("Never", "ExitCode")),
            objections={} if objections and self.is_deleted_by_force() else objections,
        )

    def fails_on_crash(self, role: Role) -> bool:
        assert isinstance(role.spec, ReplicaSpec)
        return role.spec.restart_policy in ("Never", "ExitCode") or self.restart_limit() == 0

    def variables(self, pod: Member) -> dict[str, object]:
        pods, processes = self.size(), str(self.spec.nproc_per_node or "auto")
        port = pod.ports.get("pytorchjob-port", 23456)
        found: dict[str, object] = {
            "PYTHONUNBUFFERED": 1,
            "PET_NPROC_PER_NODE": processes,
            "PET_NNODES": pods,
        }
        if any(role.name == "Master" for role in self.declared_roles()):
            rank = pod.index + (pod.role.name == "Worker")
            master = {
                "MASTER_ADDR": pod.host(f"{pod.job}-master-0", 0),
                "MASTER_PORT": pod.port(port),
            }
            found |= master | {f"PET_{name}": value for name, value in master.items()}
            world = pods * (whole_number(processes) or 1)
            found |= {"WORLD_SIZE": world, "RANK": rank, "PET_NODE_RANK": rank}
        if elastic := self.spec.elastic_policy:
            least = elastic.min_replicas or elastic.max_replicas or pods
            host = elastic.rdzv_host or pod.host(f"{pod.job}-worker-0", 0)
            found |= {
                "PET_NNODES": f"{least}:{elastic.max_replicas or least}",
                "PET_RDZV_BACKEND": elastic.rdzv_backend,
                "PET_RDZV_ENDPOINT": f"{host}:{pod.port(elastic.rdzv_port or port)}",
            }
            if elastic.max_restarts is not None:
                found["PET_MAX_RESTARTS"] = elastic.max_restarts
        return found
