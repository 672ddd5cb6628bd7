from collections.abc import Sequence

from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.pods import Controller, Halt
from clusterd.kubeclient.objects import Resource, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.kinds._ray import HEAD, HEAD_RUNS_DRIVER, ClusterSpec, RayObject
from clusterd.workloads.roles import Role, Status

_HALTS = {
    "Complete": Halt.SUCCEEDED,
    "Retrying": Halt.SUSPENDED,  # its cluster is on its way out
    **dict.fromkeys(("Failed", "ValidationFailed"), Halt.FAILED),
}


class _Spec(Slim):
    ray_cluster_spec: ClusterSpec | None = None  # without it, the job uses another's cluster
    backoff_limit: int = 0
    suspend: bool = False


class _Status(Status):
    job_deployment_status: str = ""
    failed: int = 0


class RayJob(RayObject):
    """It owns a RayCluster, and usually a batch Job that only submits the work."""

    resource = Resource("RayJob", "/apis/ray.io/v1", "rayjobs")
    is_only_an_owner = True

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def declared_roles(self) -> list[Role]:
        return self.spec.ray_cluster_spec.roles() if self.spec.ray_cluster_spec else []

    def starts_over(self) -> bool:
        return self.status.failed < self.spec.backoff_limit

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        objections = {} if self.starts_over() or not self.size() else {HEAD: HEAD_RUNS_DRIVER}
        return replace(super().controller_behaviour(), objections=objections)

    def phase(self) -> str:
        return self.status.job_deployment_status

    def is_suspended(self) -> bool:
        return self.spec.suspend or self.phase() in ("Suspending", "Suspended")

    def halt(self) -> tuple[Halt | None, str]:
        if (phase := self.phase()) in _HALTS:
            return _HALTS[phase], f"KubeRay says that the RayJob is {phase}"
        return super().halt()
