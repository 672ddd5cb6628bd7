from msgspec import field

from clusterd.kubeclient.objects import Meta, Resource
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.roles import Replicas, Role


class ReplicaSet(JobObject):
    resource = Resource("ReplicaSet", "/apis/apps/v1", "replicasets")
    restart_policies = ("Always",)
    is_service = True
    keeps_failed_pods = True

    spec: Replicas = field(default_factory=Replicas)

    def declared_roles(self) -> list[Role]:
        return [Role("", self.spec.replicas, self.spec.template, self.spec)]

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        return "", None

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        """Replicas are independent, but MindCluster also trains with a Deployment."""
        return has_group and self.wants_ascend()

    def replaces_terminating(self) -> bool:
        return True
