"""Previews the variables that one of a job's pods will get, before there is a pod."""

from dataclasses import dataclass

from clusterd.core.prose import listing
from clusterd.workloads.documents import ManifestError
from clusterd.workloads.environment import Placement, container_variables
from clusterd.workloads.kinds.ascend_job import MAIN_CONTAINER
from clusterd.workloads.model import Container, Replica, Workload
from clusterd.workloads.policy import whole_number


@dataclass(frozen=True)
class Preview:
    pod: str
    rank: int | None
    container: str
    variables: dict[str, str]


def preview(workload: Workload, pod: str, container: str | None = None) -> Preview:
    """Finds a pod by rank or name. Raises `ManifestError` if there is no such pod or container."""
    replica = _replica(workload, pod)
    chosen = _container(replica, container)
    # PyTorch's leader is given its Service's address, like the workers.
    leads = replica is workload.replicas[0] and workload.framework != "pytorch"
    place = Placement(
        job_uid="<job UID>",
        pod_uid="<pod UID>",
        pod_ip="<pod IP>",
        node="<node name>",
        node_ip="<node IP>",
        devices=("<id>",) * replica.role.chips,
        leader_ip="<pod IP>" if leads else f"<IP of Service {workload.replicas[0].name}>",
        leader_port=workload.leader_port,
        server_ip="<IP of Service clusterd-grpc-svc>",
    )
    variables = container_variables(workload, replica, chosen, place)
    return Preview(replica.name, replica.rank, chosen.name, dict(sorted(variables.items())))


def _replica(workload: Workload, pod: str) -> Replica:
    rank, names = whole_number(pod), (pod.lower(), f"{workload.name}-{pod}".lower())
    for replica in workload.replicas:
        if replica.rank == rank if rank is not None else replica.name.lower() in names:
            return replica
    ranks = sum(replica.rank is not None for replica in workload.replicas)
    others = [replica.name for replica in workload.replicas if replica.rank is None]
    unranked = f", and {listing('pod', others)} without one" if others else ""
    raise ManifestError(f"has no pod {pod!r}; it has ranks 0 to {ranks - 1}{unranked}")


def _container(replica: Replica, name: str | None) -> Container:
    containers = replica.role.containers
    if name is None:
        return min(containers, key=lambda one: (one.name != MAIN_CONTAINER, not one.has_chips))
    for container in containers:
        if container.name == name:
            return container
    known = listing("container", (container.name for container in containers))
    raise ManifestError(f"{replica.name} has no container {name!r}, only {known}")
