from collections.abc import Sequence

from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Meta, Resource, Slim
from clusterd.workloads.kinds._base import JobObject, Member
from clusterd.workloads.policy import whole_number
from clusterd.workloads.roles import Role, Template

_LABELS = "leaderworkerset.sigs.k8s.io/"


class _Group(Slim):
    leader_template: Template | None = None
    worker_template: Template = field(default_factory=Template)
    size: int = 1  # with its leader
    restart_policy: str = "RecreateGroupOnPodRestart"


class _Network(Slim):
    subdomain_policy: str | None = None


class _Spec(Slim):
    network_config: _Network = field(default_factory=_Network)
    replicas: int = 1
    group: _Group = field(default_factory=_Group, name="leaderWorkerTemplate")


class LeaderWorkerSet(JobObject):
    """StatefulSets own its pods: one for all leaders, and one for each leader's workers."""

    resource = Resource("LeaderWorkerSet", "/apis/leaderworkerset.x-k8s.io/v1", "leaderworkersets")
    restart_policies = ("Always",)
    is_service = True

    spec: _Spec = field(default_factory=_Spec)

    @property
    def _workers(self) -> int:
        """The number of workers in each group."""
        return max(self.spec.group.size - 1, 0)

    def declared_roles(self) -> list[Role]:
        spec, group = self.spec, self.spec.group
        return [
            Role("leader", spec.replicas, group.leader_template or group.worker_template, spec),
            Role("worker", spec.replicas * self._workers, group.worker_template, spec),
        ]

    @classmethod
    def job_named_by(cls, pod: Meta) -> str:
        return pod.labels.get(f"{_LABELS}name", "")

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        group = whole_number(pod.labels.get(f"{_LABELS}group-index"))
        index = whole_number(pod.labels.get(f"{_LABELS}worker-index"))
        role = "leader" if index == 0 else "worker"
        # A rolling update may add groups, and keeps groups of the old size for a while.
        if group is None or index is None or group >= self.spec.replicas or index > self._workers:
            return role, None
        return role, group * self._workers + index - 1 if index else group

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        return False

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        recreates = self.spec.group.restart_policy.startswith("RecreateGroup")
        return Controller(
            judges_failures=True, replaces_failed=True, restarts_peers=recreates, serves=True
        )

    def _place(self, role: Role, index: int) -> tuple[int, int]:
        """Returns a pod's group, and its index there, which is 0 for the leader."""
        if role.name == "leader":
            return index, 0
        return index // self._workers, index % self._workers + 1

    def pod_name(self, job: str, role: Role, index: int) -> str:
        group, worker = self._place(role, index)
        return f"{job}-{group}-{worker}" if worker else f"{job}-{group}"

    def group_of(self, role: Role, index: int) -> int:
        return self._place(role, index)[0]

    def variables(self, pod: Member) -> dict[str, object]:
        group, worker = self._place(pod.role, pod.index)
        leader = f"{pod.job}-{group}"
        is_shared = self.spec.network_config.subdomain_policy != "UniquePerReplica"
        name = f"{leader}.{pod.job if is_shared else leader}.{pod.namespace}"
        return {
            "LWS_LEADER_ADDRESS": pod.host(name, group),
            "LWS_GROUP_SIZE": self.spec.group.size,
            "LWS_WORKER_INDEX": worker,
        }
