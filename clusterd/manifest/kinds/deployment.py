from clusterd.manifest.documents import Field
from clusterd.manifest.kinds._apps import Replicated
from clusterd.manifest.kinds._base import ManifestJob
from clusterd.manifest.model import Restart
from clusterd.manifest.objects import Resource


class Deployment(Replicated, ManifestJob):
    resource = Resource("Deployment", "/apis/apps/v1", "deployments")
    is_only_an_owner = True
    restarts = (Restart.ALWAYS,)

    @classmethod
    def roles_in(cls, spec: Field) -> list[tuple[str, Field]]:
        return [("Worker", spec)]
