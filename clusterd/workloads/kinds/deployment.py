from clusterd.kubeclient.objects import Resource
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds._apps import Replicated
from clusterd.workloads.kinds._base import ManifestJob
from clusterd.workloads.model import Restart


class Deployment(Replicated, ManifestJob):
    resource = Resource("Deployment", "/apis/apps/v1", "deployments")
    is_only_an_owner = True
    restarts = (Restart.ALWAYS,)

    @classmethod
    def roles_in(cls, spec: Field) -> list[tuple[str, Field]]:
        return [("Worker", spec)]
