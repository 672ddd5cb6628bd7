"""Merges the rank tables of a MindIE inference service's instances into its global table."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec.structs import asdict, replace

from clusterd.core.model.values import Value
from clusterd.mindcluster import gojson
from clusterd.mindcluster.gojson import Record

CONTROLLER = "mindie-ms-controller"
COORDINATOR = "mindie-ms-coordinator"
SERVER = "mindie-ms-server"
_DEPLOY_LABELS = ("grt-server/deploy-server", "grt-group/deploy-server")


class ServiceTables(Protocol):
    def table(self, service: str) -> str | None:
        """Returns None while a part of the table is missing."""


class _Device(Record):
    device_id: str = ""
    device_ip: str = ""
    super_device_id: str = ""
    rank_id: str = ""


class _Server(Record):
    device: list[_Device] = []
    server_id: str = ""
    host_ip: str = ""
    container_ip: str = ""
    hardware_type: str = ""


class _SuperPod(Record):
    super_pod_id: str = ""
    server_list: list[_Server] = []


class _Table(Record):
    status: str = ""
    version: str = ""
    server_count: str = ""
    server_list: list[_Server] = []
    super_pod_list: list[_SuperPod] = []


class _GroupDevice(Record, omit_defaults=True, kw_only=True):
    device_id: str
    device_ip: str
    super_device_id: str = ""
    device_logical_id: str
    rank_id: str


class _GroupServer(Record, omit_defaults=True, kw_only=True):
    device: list[_GroupDevice] = []
    server_id: str
    server_ip: str = ""
    hardware_type: str = ""


class _GroupSuperPod(Record):
    super_pod_id: str
    server_list: list[_GroupServer]


class _Group(Record, omit_defaults=True, kw_only=True):
    group_id: str = ""
    deploy_server: str = ""
    server_count: str
    server_list: list[_GroupServer]
    super_pod_list: list[_GroupSuperPod] = []


class _GlobalTable(Record):
    version: str
    status: str
    server_group_list: list[_Group]


class Instance(Value, frozen=True):
    version: str
    group: _Group  # not yet numbered


def read_instance(labels: Mapping[str, str], text: str) -> Instance | None:
    """Returns None unless the table is completed. Raises ValueError."""
    table = gojson.decode(text, _Table)
    if table.status != "completed":
        return None
    deployed = [labels[name] for name in _DEPLOY_LABELS if name in labels]
    if len(deployed) != 1:
        raise ValueError(f"it needs exactly one of the labels {' and '.join(_DEPLOY_LABELS)}")
    hosts = {server.server_id: server.host_ip or server.server_id for server in table.server_list}
    super_pods = [
        _GroupSuperPod(
            pod.super_pod_id,
            [_GroupServer(server_id=hosts.get(s.server_id, s.server_id)) for s in pod.server_list],
        )
        for pod in table.super_pod_list
    ]
    group = _Group(
        deploy_server=deployed[0],
        server_count=table.server_count,
        server_list=[_server(server) for server in table.server_list],
        super_pod_list=super_pods,
    )
    return Instance(table.version, group)


def merge(
    coordinators: Sequence[tuple[str, str]],
    controllers: Sequence[tuple[str, str]],
    instances: Sequence[Instance],
) -> str | None:
    """A coordinator or controller is given as its host's address and its own."""
    managers = (coordinators, controllers)
    if not instances or not all(pods and all(map(all, pods)) for pods in managers):
        return None
    groups = [
        _Group(
            server_count=str(len(pods)),
            server_list=[_GroupServer(server_id=host, server_ip=own) for host, own in pods],
        )
        for pods in managers
    ]
    groups += [instance.group for instance in instances]
    numbered = [replace(group, group_id=str(number)) for number, group in enumerate(groups)]
    return gojson.encode(_GlobalTable(instances[0].version, "completed", numbered))


def _server(server: _Server) -> _GroupServer:
    devices = [
        _GroupDevice(**asdict(device), device_logical_id=str(position))
        for position, device in enumerate(server.device)
    ]
    return _GroupServer(
        device=devices,
        server_id=server.host_ip or server.server_id,
        server_ip=server.container_ip,
        hardware_type=server.hardware_type,
    )
