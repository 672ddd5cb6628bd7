"""Holds a rank table independently of its form, and renders it in each form."""

from enum import StrEnum
from itertools import groupby

import msgspec

from clusterd.core.model.values import Value
from clusterd.mindcluster.allocations import Chip
from clusterd.mindcluster.server_tables import chip_rank, port_type

INITIALIZING = '{"status":"initializing"}'


class TableError(Exception):
    """The table cannot be built or read. The message names the cause."""


class Form(StrEnum):
    V1 = "v1"  # HCCL-Controller's groups, which its manual calls template two
    V2 = "v2"  # its servers, template one
    OPERATOR_1_0 = "1.0"
    OPERATOR_1_2 = "1.2"
    OPERATOR_2_0 = "2.0"


class Server(Value, frozen=True):
    """One pod. A field is empty if the table was read from a form that lacks it."""

    id: str
    chips: list[tuple[int, Chip]]  # with their rank ids
    host_ip: str = ""
    container_ip: str = ""
    pod: str = ""
    group: str = ""
    super_pod: str = "0"
    hardware: str = ""


class Table(Value, frozen=True):
    servers: list[Server]  # in the order of their ranks
    scale_out: str = ""  # the job's choice of network


def render(table: Table, form: Form) -> str:
    """Raises `TableError` if the table lacks what this form needs."""
    chips = [(rank, chip) for server in table.servers for rank, chip in server.chips]
    body: dict[str, object]
    if form is Form.OPERATOR_2_0:
        _require(chips, "layers", "levelList", form)
        port = port_type((chip for _, chip in chips), table.scale_out)
        ranks = [chip_rank(chip, rank, port) for rank, chip in chips]
        body = {"version": form, "rank_list": ranks, "rank_count": len(ranks)}
    elif form is Form.V1:
        body = _groups(table)
    else:
        body = {
            "server_list": [_server(server, form) for server in table.servers],
            "server_count": str(len(table.servers)),
            "version": "1.0" if form is Form.V2 else form,
        }
    if form is Form.OPERATOR_1_2:
        _require(chips, "super_device_id", "super_device_id", form)
        body["super_pod_list"] = _super_pods(table)
    return msgspec.json.encode({"status": "completed", **body}).decode()


def _require(chips: list[tuple[int, Chip]], attribute: str, name: str, form: Form) -> None:
    for rank, chip in chips:
        if not getattr(chip, attribute):
            raise TableError(f"version {form} needs each chip's {name}, and rank {rank} has none")


def _server(server: Server, form: Form) -> dict[str, object]:
    devices = []
    for rank, chip in server.chips:
        device = {"device_id": chip.device_id, "device_ip": chip.device_ip}
        if form is Form.OPERATOR_1_2:
            device["super_device_id"] = chip.super_device_id
        devices.append(device | {"rank_id": str(rank)})
    if form is Form.V2:
        return {"device": devices, "server_id": server.host_ip or server.id}
    known = {"host_ip": server.host_ip, "container_ip": server.container_ip}
    known["hardware_type"] = server.hardware
    return {"device": devices, "server_id": server.id} | {k: v for k, v in known.items() if v}


def _groups(table: Table) -> dict[str, object]:
    groups: dict[str, list[tuple[int, Server]]] = {}
    for position, server in enumerate(table.servers):
        groups.setdefault(server.group, []).append((position, server))
    listed = [
        {
            "instance_list": [_instance(position, server) for position, server in members],
            "group_name": name,
            "device_count": str(sum(len(server.chips) for _, server in members)),
            "instance_count": str(len(members)),
        }
        for name, members in groups.items()
    ]
    return {"group_list": listed, "group_count": str(len(listed))}


def _instance(position: int, server: Server) -> dict[str, object]:
    return {
        "devices": [{"device_id": c.device_id, "device_ip": c.device_ip} for _, c in server.chips],
        "pod_name": server.pod or str(position),
        "server_id": server.host_ip or server.id,
    }


def _super_pods(table: Table) -> list[dict[str, object]]:
    ordered = sorted(table.servers, key=lambda server: (len(server.super_pod), server.super_pod))
    return [
        {"super_pod_id": name, "server_list": [{"server_id": server.id} for server in members]}
        for name, members in groupby(ordered, key=lambda server: server.super_pod)
    ]
