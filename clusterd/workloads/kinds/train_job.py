from typing import Any

from msgspec import field

from clusterd.kubeclient.objects import Resource, Slim
from clusterd.workloads.kinds._base import Member
from clusterd.workloads.kinds.job_set import JobSet, JobSetSpec


class _Trainer(Slim):
    num_proc_per_node: Any = None  # a number, or in Trainer 2.0 and 2.1 also a word


class _MlPolicy(Slim):
    torch: _Trainer | None = None


class _Spec(JobSetSpec):
    trainer: _Trainer = field(default_factory=_Trainer)
    ml_policy: _MlPolicy = field(default_factory=_MlPolicy)


class TrainJob(JobSet):
    """It owns a JobSet, which its controller makes from a runtime.

    The server reads that JobSet. For a file, `../runtimes.py` fills in the same fields here.
    """

    resource = Resource("TrainJob", "/apis/trainer.kubeflow.org/v1alpha1", "trainjobs")
    uid_label = ""
    is_only_an_owner = True

    spec: _Spec = field(default_factory=_Spec)

    def variables(self, pod: Member) -> dict[str, object]:
        found, torch = super().variables(pod), self.spec.ml_policy.torch
        if torch is None or pod.container != "node":
            return found
        processes = self.spec.trainer.num_proc_per_node or torch.num_proc_per_node or "auto"
        return found | {
            "PET_NNODES": pod.role.replicas,
            "PET_NPROC_PER_NODE": processes,
            "PET_NODE_RANK": pod.index,
            "PET_MASTER_ADDR": pod.host(f"{pod.job}-node-0-0.{pod.job}", 0),
            "PET_MASTER_PORT": pod.port(29500),
        }
