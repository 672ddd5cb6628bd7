"""The variables that a container gets from its manifest and from its job's controller."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from clusterd.core.model.policy import Strategy, SubHealth
from clusterd.workloads.kinds import Member
from clusterd.workloads.kinds.ascend_job import MAIN_CONTAINER, AscendJob
from clusterd.workloads.model import Container, Replica, Workload
from clusterd.workloads.policy import value_in
from clusterd.workloads.roles import role_sizes

SERVER_DOMAIN = "clusterd-grpc-svc.mindx-dl.svc.cluster.local"

_REFERENCE = re.compile(r"\$\$|\$\(([^()]*)\)")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_PYTORCH_FEATURES = {
    Strategy.RETRY: ("retry",),
    Strategy.IN_PLACE: ("recover",),
    Strategy.RECOVER: ("recover",),
    Strategy.SCALE_IN: ("elastic-training",),
    Strategy.DUMP: ("dump",),
}
_MINDSPORE_FEATURES = {
    Strategy.RETRY: ("UCE:1", "HCCE:1"),
    Strategy.IN_PLACE: ("ARF:1",),
    Strategy.RECOVER: ("ARF:1",),
    Strategy.DUMP: ("TTP:1",),
}


@dataclass(frozen=True)
class Placement:
    """What is known of a pod only once it runs. Addresses have no brackets."""

    job_uid: str
    pod_uid: str
    pod_ip: str
    node: str
    node_ip: str
    devices: tuple[str, ...]
    leader_ip: str
    leader_port: int
    server_ip: str
    # Under `run`: each pod's address by its rank, and the variables that it gives every kind.
    address_of: Callable[[int], str] | None = None
    stand_ins: Mapping[str, str] = field(default_factory=dict)


def container_variables(
    workload: Workload, replica: Replica, container: Container, place: Placement
) -> dict[str, str]:
    """Returns the manifest's variables, overridden by the operator's."""
    given = _controller_variables(workload, replica, container, place)
    found = dict(given)
    for variable in container.variables:
        if variable.field_path:
            found[variable.name] = _pod_field(variable.field_path, workload, replica, place)
        else:
            value = variable.value
            found[variable.name] = expand(value, found) if variable.expands else value
    if isinstance(workload.job, AscendJob) and container.name == MAIN_CONTAINER:
        found |= operator_variables(workload, replica, place)
    return found | {name: value for name, value in given.items() if name not in place.stand_ins}


def _controller_variables(
    workload: Workload, replica: Replica, container: Container, place: Placement
) -> dict[str, str]:
    ports = (port for one in workload.roles[0].containers for port in one.ports.items())
    member = Member(
        job=workload.name,
        namespace=workload.namespace,
        name=replica.name,
        role=replica.role,
        index=replica.index,
        container=container.name,
        is_first=container is replica.role.containers[0],
        ports=dict(ports),
        host=lambda name, rank: place.address_of(rank) if place.address_of else name,
        port=lambda port: place.leader_port if place.address_of else port,
    )
    found = {name: str(value) for name, value in workload.job.variables(member).items()}
    if place.address_of and found.get("PET_NPROC_PER_NODE") == "auto":
        found["PET_NPROC_PER_NODE"] = str(replica.role.chips or 1)  # its devices may be virtual
    return {name: place.stand_ins.get(name, value) for name, value in found.items()}


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces each known `$(NAME)`, and `$$` with one dollar sign, as Kubernetes does."""
    return _REFERENCE.sub(lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)


def operator_variables(workload: Workload, replica: Replica, place: Placement) -> dict[str, str]:
    """Returns what the operator would set in the container `ascend` of an AscendJob."""
    server = {"MINDX_SERVER_IP": place.server_ip, "MINDX_SERVER_DOMAIN": SERVER_DOMAIN}
    service, app = value_in(workload.settings, "jobID"), value_in(workload.settings, "app")
    if service and app:
        return server | {"MINDX_TASK_ID": service, "APP_TYPE": app}
    if workload.framework == "mindspore" and workload.roles[0].name != "Scheduler":
        return {}
    found = server | {
        "MINDX_TASK_ID": place.job_uid,
        "HostNetwork": str(replica.role.host_network).lower(),
        "REPLICA_TYPE": replica.role.name or "Worker",
    }
    if replica.role.is_ascend:
        block = workload.policy.pods_per_super_pod
        found["HCCL_LOGIC_SUPERPOD_ID"] = str((replica.rank or 0) // block if block else 0)
        found["ASCEND_VISIBLE_DEVICES"] = _device_names(replica, place)
    return found | _framework_variables(workload, replica, place) | _recovery_variables(workload)


def _framework_variables(workload: Workload, replica: Replica, place: Placement) -> dict[str, str]:
    per_pod = replica.role.chips or workload.chips_per_pod or 1  # without chips, a process a pod
    sizes = role_sizes(workload.roles)
    world = sum(role.pods * role.ranks_per_pod for role in sizes)
    if isinstance(workload.job, AscendJob):  # its operator takes all pods to be like this one
        world = per_pod * sum(role.pods for role in sizes)
    rank = replica.rank or 0
    values: dict[str, object] = {}
    match workload.framework:
        case "pytorch":
            values = {
                "MASTER_ADDR": place.leader_ip,
                "MASTER_PORT": place.leader_port,
                "WORLD_SIZE": world,
                "LOCAL_WORLD_SIZE": per_pod,
                "RANK": rank,
                "LOCAL_RANK": ",".join(map(str, range(per_pod))),
            }
        case "mindspore":
            values = {
                "MS_SCHED_HOST": place.leader_ip,
                "MS_SCHED_PORT": place.leader_port,
                "MS_WORKER_NUM": world,
                "MS_LOCAL_WORKER": per_pod,
                "MS_NODE_RANK": rank,
                "MS_ROLE": "MS_SCHED" if replica.role.name == "Scheduler" else "MS_WORKER",
                "MS_SERVER_NUM": 0,
                "NPU_POD": str(replica.role.chips > 0).lower(),
            }
        case "tensorflow":
            values = {
                "CM_CHIEF_IP": place.leader_ip,
                "CM_CHIEF_PORT": place.leader_port,
                "CM_CHIEF_DEVICE": 0,
                "CM_WORKER_SIZE": world,
                "CM_LOCAL_WORKER": per_pod,
                "CM_RANK": rank,
                "CM_WORKER_IP": place.pod_ip,
            }
    return {name: str(value) for name, value in values.items()}


def _recovery_variables(workload: Workload) -> dict[str, str]:
    policy = workload.policy
    pytorch = workload.framework == "pytorch"
    strategies = set(policy.strategies)
    if pytorch and policy.sub_health is SubHealth.HOT_SWITCH:
        strategies.add(Strategy.RECOVER)
    if not strategies or workload.framework not in ("pytorch", "mindspore"):
        return {}
    table = _PYTORCH_FEATURES if pytorch else _MINDSPORE_FEATURES
    if Strategy.EXIT in strategies:  # the operator prepares it as it does `recover`
        strategies.add(Strategy.RECOVER)
    features = ",".join(sorted({word for one in strategies for word in table.get(one, ())}))
    found = {"HIGH_AVAILABILITY": features} if pytorch else {"MS_ENABLE_TFT": f"{{{features}}}"}
    found["PROCESS_RECOVER"] = "on"
    if strategies != {Strategy.SCALE_IN}:
        found["ELASTIC_PROCESS_RECOVER_ENABLE"] = "1"
    if Strategy.IN_PLACE in strategies:
        found["ENABLE_RESTART_FAULT_PROCESS"] = "on"
    return found


def _device_names(replica: Replica, place: Placement) -> str:
    model = replica.role.resource.rpartition("/")[2]
    return ",".join(f"{model}-{device}" for device in place.devices)


def _pod_field(path: str, workload: Workload, replica: Replica, place: Placement) -> str:
    """Reads a field of the downward API. One that the pod lacks is empty."""
    if subscript := _SUBSCRIPT.fullmatch(path):
        section, key = subscript.groups()
        if section == "labels":
            return (workload.job.metadata.labels | replica.role.labels).get(key, "")
        placed = {replica.role.resource: _device_names(replica, place)}
        if replica.rank is not None:
            placed["hccl/rankIndex"] = str(replica.rank)
        return (replica.role.annotations | placed).get(key, "")
    return {
        "metadata.name": replica.name,
        "metadata.namespace": workload.namespace,
        "metadata.uid": place.pod_uid,
        "spec.nodeName": place.node,
        "status.hostIP": place.node_ip,
        "status.hostIPs": place.node_ip,
        "status.podIP": place.pod_ip,
        "status.podIPs": place.pod_ip,
    }.get(path, "")
