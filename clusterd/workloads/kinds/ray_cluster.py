from collections.abc import Sequence

from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Resource
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.kinds._ray import HEAD, HEAD_RUNS_DRIVER, ClusterSpec, RayObject
from clusterd.workloads.roles import Role

_NO_NEW_HEAD = "ray.io/disable-provisioned-head-restart"


class RayCluster(RayObject):
    resource = Resource("RayCluster", "/apis/ray.io/v1", "rayclusters")

    spec: ClusterSpec = field(default_factory=ClusterSpec)

    def declared_roles(self) -> list[Role]:
        return self.spec.roles()

    def is_suspended(self) -> bool:
        return self.spec.suspend

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        meta, why = self.metadata, ""
        if meta.controller and meta.controller.kind == "RayJob":
            why = "" if owner and owner.starts_over() else HEAD_RUNS_DRIVER
        elif meta.annotations.get(_NO_NEW_HEAD) == "true":
            why = f"KubeRay would make no new head; remove the annotation {_NO_NEW_HEAD}"
        return replace(super().controller_behaviour(), objections={HEAD: why} if why else {})
