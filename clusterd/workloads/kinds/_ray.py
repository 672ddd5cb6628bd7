"""What a RayCluster and a RayJob share."""

from msgspec import field

from clusterd.kubeclient.objects import Meta, Slim
from clusterd.workloads.kinds._base import JobObject, Member
from clusterd.workloads.roles import Role, Template

HEAD = "head"
HEAD_RUNS_DRIVER = (
    "the head holds the RayJob's state, so deleting it would fail the job; give the RayJob a"
    " backoffLimit, or keep its head off the nodes with accelerators"
)


class _StartParameters(Slim):
    port: str = "6379"


class _Head(Slim):
    ray_start_params: _StartParameters = field(default_factory=_StartParameters)
    template: Template = field(default_factory=Template)


class _Workers(Slim):
    group_name: str = ""
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1  # pods in each replica
    suspend: bool = False
    template: Template = field(default_factory=Template)

    @property
    def pods(self) -> int:
        replicas = max(min(self.replicas, self.max_replicas), self.min_replicas)
        return 0 if self.suspend else replicas * self.num_of_hosts


class ClusterSpec(Slim):
    head_group_spec: _Head = field(default_factory=_Head)
    worker_group_specs: tuple[_Workers, ...] | None = None
    suspend: bool = False

    def roles(self) -> list[Role]:
        head, groups = self.head_group_spec, self.worker_group_specs or ()
        workers = (Role(one.group_name, one.pods, one.template, one) for one in groups)
        return [Role(HEAD, 1, head.template, head), *workers]


class RayObject(JobObject):
    is_service = True  # Ray's pods run until they are deleted

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        is_head = pod.labels.get("ray.io/node-type") == HEAD
        return HEAD if is_head else pod.labels.get("ray.io/group", ""), None

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        """Ray itself restarts the tasks and actors of a worker that it has lost."""
        return False

    def pod_name(self, job: str, role: Role, index: int) -> str:
        return f"{job}-head" if role.name == HEAD else super().pod_name(job, role, index)

    def variables(self, pod: Member) -> dict[str, object]:
        if not pod.is_first:
            return {}
        is_head, head = pod.role.name == HEAD, self.declared_roles()[0].spec
        assert isinstance(head, _Head)
        cluster = f"{pod.job}-<suffix>" if self.is_only_an_owner else pod.job
        service = f"{cluster}-head-svc"
        name = pod.host(f"{service}.{pod.namespace}.svc.cluster.local", 0)
        port = head.ray_start_params.port
        found: dict[str, object] = {
            "RAY_ADDRESS": f"{pod.host('127.0.0.1', 0) if is_head else name}:{port}",
            "RAY_PORT": port,
            "RAY_CLUSTER_NAME": cluster,
            "RAY_CLOUD_INSTANCE_ID": pod.name,
            "RAY_NODE_TYPE_NAME": "headgroup" if is_head else pod.role.name,
        }
        return found if is_head else found | {"FQ_RAY_IP": name, "RAY_IP": pod.host(service, 0)}
