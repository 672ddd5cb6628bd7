from msgspec import field

from clusterd.manifest.kinds._kubeflow import KubeflowJob, KubeflowSpec
from clusterd.manifest.kinds._parts import Replicas
from clusterd.manifest.objects import Resource


class _Spec(KubeflowSpec):
    roles: dict[str, Replicas] = field(default_factory=dict, name="pytorchReplicaSpecs")


class PyTorchJob(KubeflowJob):
    resource = Resource("PyTorchJob", "/apis/kubeflow.org/v1", "pytorchjobs")

    spec: _Spec = field(default_factory=_Spec)
