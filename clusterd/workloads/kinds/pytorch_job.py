from msgspec import field

from clusterd.kubeclient.objects import Resource
from clusterd.workloads.kinds._kubeflow import KubeflowJob, KubeflowSpec
from clusterd.workloads.roles import Replicas


class _Spec(KubeflowSpec):
    roles: dict[str, Replicas] = field(default_factory=dict, name="pytorchReplicaSpecs")


class PyTorchJob(KubeflowJob):
    resource = Resource("PyTorchJob", "/apis/kubeflow.org/v1", "pytorchjobs")
    restart_policies = ("OnFailure", "Never", "Always", "ExitCode")
    framework = "pytorch"

    spec: _Spec = field(default_factory=_Spec)
