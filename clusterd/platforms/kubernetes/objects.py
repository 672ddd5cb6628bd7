"""The fields of Kubernetes objects that we read. The decoder skips the rest, which is most."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct, field

from clusterd.bounds import clean_name
from clusterd.kubeclient.objects import DISRUPTION_TARGET, Condition, Object, Slim
from clusterd.mindcluster import profiling
from clusterd.sharing import shared_name
from clusterd.vendors import ascend
from clusterd.vendors.dra import resource_of
from clusterd.workloads.kinds import KINDS
from clusterd.workloads.policy import quantity
from clusterd.workloads.roles import vendor_of

GROUP_NAME = "scheduling.k8s.io/group-name"
UID_LABELS = tuple(kind.uid_label for kind in KINDS if kind.uid_label)

_WANTED_VARIABLES = frozenset({"MASTER_ADDR", "MINDIO_WAIT_MINDX_TIME"})
_WANTED_MOUNTS = frozenset({profiling.MOUNT})


class ConfigMap(Object):
    data: dict[str, str] = {}


class Address(Slim):
    type: str = ""
    address: str = ""


class NodeInfo(Slim):
    system_uuid: str = field(default="", name="systemUUID")
    boot_id: str = field(default="", name="bootID")


class NodeCondition(Struct, frozen=True, gc=False):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


@lru_cache(maxsize=256)
def _shared(conditions: tuple[NodeCondition, ...]) -> tuple[NodeCondition, ...]:
    """Most nodes have the same conditions, and so keep one copy."""
    return conditions


class NodeStatus(Slim):
    conditions: tuple[NodeCondition, ...] = ()
    capacity: dict[str, str] | None = None
    allocatable: dict[str, str] | None = None
    # An accelerator resource, how many its plugin offers, and how many it has.
    shortfalls: tuple[tuple[str, int, int], ...] = field(default=(), name="(derived shortfalls)")
    offers_devices: bool = field(default=False, name="(derived offer)")
    has_ascend_chips: bool = field(default=False, name="(derived chips)")
    addresses: tuple[Address, ...] = ()
    node_info: NodeInfo = field(default_factory=NodeInfo)

    def __post_init__(self) -> None:
        self.conditions = _shared(self.conditions)
        self.shortfalls = tuple(self._shortfalls())
        offered = (self.allocatable or {}).items()
        self.offers_devices = any(amount != "0" and vendor_of(name) for name, amount in offered)
        # Even with none left: the plugin may have lost them all, or be restarting.
        self.has_ascend_chips = ascend.VENDOR in map(vendor_of, self.capacity or ())
        self.capacity = self.allocatable = None

    def _shortfalls(self) -> Iterator[tuple[str, int, int]]:
        for resource, amount in (self.capacity or {}).items():
            # MindCluster's plugin reports each chip's faults itself.
            if vendor_of(resource) not in (None, ascend.VENDOR):
                offered = quantity((self.allocatable or {}).get(resource, amount))
                if offered is not None and offered < (total := quantity(amount) or 0):
                    yield resource, offered, total


class NodeSpec(Slim):
    taints: tuple[dict[str, str | None], ...] = ()  # whole, as they are written back
    unschedulable: bool = False


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)

    @property
    def address(self) -> str:
        internal = (a.address for a in self.status.addresses if a.type == "InternalIP")
        return clean_name(next(internal, ""))


class Variable(Slim):
    name: str = ""
    value: str = ""


class Mount(Slim):
    mount_path: str = ""


class Resources(Slim):
    limits: dict[str, str] = {}


class Container(Slim):
    name: str = ""
    env: tuple[Variable, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    resources: Resources = field(default_factory=Resources)

    def __post_init__(self) -> None:
        self.name = shared_name(self.name)
        self.env = tuple(v for v in self.env if v.name in _WANTED_VARIABLES)
        self.volume_mounts = tuple(m for m in self.volume_mounts if m.mount_path in _WANTED_MOUNTS)


class PodSpec(Slim):
    node_name: str = ""
    scheduler_name: str = ""
    containers: tuple[Container, ...] = ()
    resource_claims: tuple[Slim, ...] = ()  # only their presence matters


class Termination(Slim):
    exit_code: int = 0
    reason: str = ""
    message: str = ""


class ContainerState(Slim):
    waiting: Slim | None = None  # only its presence matters
    terminated: Termination | None = None


class ContainerStatus(Slim):
    name: str = ""
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class PodIp(Slim):
    ip: str = ""


class PodCondition(Slim):
    type: str = ""
    status: str = ""
    reason: str = ""


class PodStatus(Slim):
    phase: str = "Pending"
    message: str = ""
    host_ip: str = field(default="", name="hostIP")
    pod_ip: str = field(default="", name="podIP")
    pod_ips: tuple[PodIp, ...] = field(default=(), name="podIPs")
    container_statuses: tuple[ContainerStatus, ...] = ()
    conditions: tuple[PodCondition, ...] = ()  # only a true DisruptionTarget is kept
    found_no_place: bool = field(default=False, name="(derived unschedulable)")

    def __post_init__(self) -> None:
        unscheduled = (
            c for c in self.conditions if (c.type, c.status) == ("PodScheduled", "False")
        )
        self.found_no_place = any(c.reason != "SchedulingGated" for c in unscheduled)
        wanted = DISRUPTION_TARGET, "True"
        self.conditions = tuple(c for c in self.conditions if (c.type, c.status) == wanted)

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
    named_job: str = field(default="", name="(derived job)")  # the UID of the job that it names

    @property
    def job(self) -> str:
        """The id of its job. A bare pod is a job by itself, if it may hold accelerators."""
        if self.named_job:
            return self.named_job
        if owner := self.metadata.controller:
            for label in UID_LABELS:
                if (uid := self.metadata.labels.get(label)) and not self.is_volcanos_ascend_pod:
                    return uid
            return owner.uid
        is_job = GROUP_NAME in self.metadata.annotations or self.spec.resource_claims
        return self.metadata.uid if is_job or self.accelerator_limits else ""

    @property
    def is_unschedulable(self) -> bool:
        is_over = self.spec.node_name or self.metadata.deletion_timestamp
        return self.status.found_no_place and not is_over

    @property
    def main_statuses(self) -> list[ContainerStatus]:
        """The statuses of the containers with accelerators, if any has some. Sidecars may fail."""
        containers, statuses = self.spec.containers, self.status.container_statuses
        main = {one.name for one in containers if any(map(vendor_of, one.resources.limits))}
        return [one for one in statuses if one.name in main] or list(statuses)

    @property
    def device_limits(self) -> list[tuple[str, str]]:
        """The resource and the quantity of each request for Ascend chips."""
        return [one for one in self.accelerator_limits if vendor_of(one[0]) is ascend.VENDOR]

    @property
    def accelerator_limits(self) -> list[tuple[str, str]]:
        """The resource and the quantity of each request for accelerators."""
        return [
            (resource, amount)
            for container in self.spec.containers
            for resource, amount in container.resources.limits.items()
            if amount != "0" and vendor_of(resource)
        ]

    @property
    def is_volcanos_ascend_pod(self) -> bool:
        """Whether MindCluster ranks the pod within its PodGroup, and names its chips."""
        return GROUP_NAME in self.metadata.annotations and bool(self.device_limits)

    def variable(self, name: str) -> str:
        return next((v.value for c in self.spec.containers for v in c.env if v.name == name), "")


class ClaimedDevice(Slim):
    driver: str = ""
    admin_access: bool | None = None  # a monitor's, to a device that others use


class ClaimedDevices(Slim):
    results: tuple[ClaimedDevice, ...] = ()


class ClaimAllocation(Slim):
    devices: ClaimedDevices = field(default_factory=ClaimedDevices)


class ClaimConsumer(Slim):
    name: str = ""
    uid: str = ""


class ClaimStatus(Slim):
    allocation: ClaimAllocation = field(default_factory=ClaimAllocation)
    reserved_for: tuple[ClaimConsumer, ...] = ()


class ResourceClaim(Object):
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def accelerators(self) -> list[str]:
        """The resource that each allocated accelerator counts as."""
        used = (one for one in self.status.allocation.devices.results if not one.admin_access)
        return [resource for one in used if (resource := resource_of(one.driver))]


class PodGroupSpec(Slim):
    min_member: int = 0
    min_resources: dict[str, str | float] = {}


class PodGroupStatus(Slim):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()


class PodGroup(Object):
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)
    status: PodGroupStatus = field(default_factory=PodGroupStatus)

    @property
    def job(self) -> str:
        owner = self.metadata.controller
        return owner.uid if owner else ""
