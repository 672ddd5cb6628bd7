"""Reads an existing rank table in any of its forms, and says what is wrong with it."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.values import Value
from clusterd.core.prose import listing
from clusterd.mindcluster import gojson
from clusterd.mindcluster.allocations import Chip, Network
from clusterd.mindcluster.hccl.building import is_address, needs_chip_addresses, number
from clusterd.mindcluster.hccl.files import read_objects
from clusterd.mindcluster.hccl.table import Form, Server, Table, TableError, render

Json = dict[str, Any]


class Flaw(Value, frozen=True):
    where: str
    message: str
    fixable: bool = False  # `convert` corrects it


class ParsedTable(Value, frozen=True):
    document: Json
    form: Form | None  # None while it lists nothing
    table: Table | None  # None for version 2.0 too, which has no servers
    ranks: int
    flaws: list[Flaw]


def read_table(data: bytes) -> ParsedTable:
    """Takes the table itself, or its ConfigMap. Raises `TableError` if it is neither."""
    objects = read_objects(data)
    if held := [one["data"]["hccl.json"] for one in objects if _holds_table(one)]:
        objects = [one for text in held for one in read_objects(str(text).encode(errors="replace"))]
    lists = {"server_list", "group_list", "rank_list"}
    tables = [one for one in objects if lists & one.keys() or isinstance(one.get("status"), str)]
    if len(tables) != 1:
        raise TableError(f"must hold one rank table, not {len(tables)}")
    return _Reader(tables[0]).read()


def convert(found: ParsedTable, form: Form) -> str:
    """Raises `TableError` if the table is invalid, or lacks what `form` needs."""
    if flaw := next((flaw for flaw in found.flaws if not flaw.fixable), None):
        raise TableError(f"{flaw.where} {flaw.message}")
    if found.table is None:
        if form is not found.form:
            raise TableError(f"version 2.0 names no servers; build {form} from the pods instead")
        fixed = {"status": "completed", "version": form, "rank_count": found.ranks}
        return json.dumps(found.document | fixed, separators=(",", ":"), default=str)
    servers = found.table.servers
    ranks = [rank for server in servers for rank, _ in server.chips]
    if form is Form.V1 and ranks != sorted(ranks):
        raise TableError("its servers' ranks are interleaved, which v1 cannot express")
    text = render(found.table, form)
    for flaw in read_table(text.encode()).flaws:
        raise TableError(f"cannot be written as {form}, in which {flaw.where} {flaw.message}")
    return text


def _holds_table(found: Json) -> bool:
    return isinstance(found.get("data"), dict) and "hccl.json" in found["data"]


def _repeats(values: Iterable[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1]


class _Reader:
    def __init__(self, document: Json) -> None:
        self._document = document
        self._flaws: list[Flaw] = []

    def read(self) -> ParsedTable:
        document = self._document
        if (status := document.get("status")) == "initializing":
            self._flaw("status", "is initializing: its writer still waits for a pod")
        elif status != "completed":
            self._flaw("status", f"must be completed, not {status!r:.40}", fixable=True)
        form, table, ranks = self._form(), None, []
        if form is Form.OPERATOR_2_0:
            ranks = list(self._rank_list())
        elif form:
            servers = list(self._groups() if form is Form.V1 else self._servers(form))
            if form is Form.OPERATOR_1_2:
                servers = self._in_super_pods(servers)
            self._compare(servers, form)
            ranks = [rank for server in servers for rank, _ in server.chips]
            table = Table(sorted(servers, key=lambda server: [rank for rank, _ in server.chips]))
        elif status != "initializing":
            self._flaw("the table", "lists no server, group or rank")
        if twice := _repeats(str(rank) for rank in ranks if rank >= 0):
            self._flaw("rank_id", f"repeats {listing('rank', map(int, twice))}")
        if missing := set(range(len(ranks))) - set(ranks):
            self._flaw("rank_id", f"skips {listing('rank', missing)}")
        return ParsedTable(document, form, table, len(ranks), self._flaws)

    def _flaw(self, where: str, message: str, fixable: bool = False) -> None:
        self._flaws.append(Flaw(where.lstrip("."), message, fixable))

    def _form(self) -> Form | None:
        document, version = self._document, self._document.get("version")
        if document.get("group_list"):
            return Form.V1
        if not (document.get("rank_list") or document.get("server_list")):
            return None
        if document.get("rank_list"):
            form = Form.OPERATOR_2_0
        elif str(version) == "1.2" or document.get("super_pod_list"):
            form = Form.OPERATOR_1_2
        else:
            form = Form.OPERATOR_1_0
        if version != form:
            self._flaw("version", f'must be "{form}", not {version!r:.40}', fixable=True)
        servers = document.get("server_list")
        first = servers[0] if isinstance(servers, list) and servers else None
        operator = isinstance(first, dict) and first.keys() & {"host_ip", "container_ip"}
        return Form.V2 if form is Form.OPERATOR_1_0 and not operator else form

    def _items(self, parent: Json, where: str, key: str) -> list[tuple[str, Json]]:
        items = parent.get(key)
        if not (items and isinstance(items, list) and all(isinstance(i, dict) for i in items)):
            self._flaw(f"{where}.{key}", "must be a list of one or more objects")
            return []
        return [(f"{where}.{key}[{index}]", item) for index, item in enumerate(items)]

    def _text(self, parent: Json, where: str, key: str, required: bool = True) -> str:
        value = parent.get(key)
        if type(value) is int:
            self._flaw(f"{where}.{key}", f'must be a string: "{value}"', fixable=True)
            return str(value)
        if value is not None and not isinstance(value, str):
            self._flaw(f"{where}.{key}", "must be a string")
        elif required and not value:
            self._flaw(f"{where}.{key}", "is missing")
        return value if isinstance(value, str) else ""

    def _number(self, parent: Json, where: str, key: str) -> int:
        text = self._text(parent, where, key)
        if text and number(text) is None:
            self._flaw(f"{where}.{key}", f"must be a number, 0 or more, not {text[:40]!r}")
        return -1 if (found := number(text)) is None else found

    def _count(self, parent: Json, where: str, key: str, due: object) -> None:
        if (written := parent.get(key)) != due:
            self._flaw(f"{where}.{key}", f"must be {due!r}, not {written!r:.40}", fixable=True)

    def _chip(self, device: Json, where: str, form: Form) -> Chip:
        return Chip(
            str(self._number(device, where, "device_id")),
            self._text(device, where, "device_ip", required=False),
            self._text(device, where, "super_device_id", required=form is Form.OPERATOR_1_2),
        )

    def _servers(self, form: Form) -> Iterator[Server]:
        servers = self._items(self._document, "", "server_list")
        self._count(self._document, "", "server_count", str(len(servers)))
        for where, server in servers:
            chips = [
                (self._number(device, place, "rank_id"), self._chip(device, place, form))
                for place, device in self._items(server, where, "device")
            ]
            name = self._text(server, where, "server_id")
            host, container, hardware = (
                self._text(server, where, key, required=False)
                for key in ("host_ip", "container_ip", "hardware_type")
            )
            for key, text in (("host_ip", host), ("container_ip", container)):
                if text and not is_address(text):
                    self._flaw(f"{where}.{key}", f"must be an address, not {text[:60]!r}")
            host = host or (name if is_address(name) else "")
            chips.sort(key=lambda chip: chip[0])
            yield Server(name, chips, host, container, hardware=hardware)

    def _groups(self) -> Iterator[Server]:
        groups, ranks = self._items(self._document, "", "group_list"), itertools.count()
        self._count(self._document, "", "group_count", str(len(groups)))
        for where, group in groups:
            instances, total = self._items(group, where, "instance_list"), 0
            name = self._text(group, where, "group_name", required=False)
            for place, instance in instances:
                devices = self._items(instance, place, "devices")
                chips = [(next(ranks), self._chip(device, at, Form.V1)) for at, device in devices]
                total += len(chips)
                host = self._text(instance, place, "server_id")
                pod = self._text(instance, place, "pod_name", required=False)
                yield Server(host, chips, host if is_address(host) else "", pod=pod, group=name)
            self._count(group, where, "instance_count", str(len(instances)))
            self._count(group, where, "device_count", str(total))

    def _in_super_pods(self, servers: list[Server]) -> list[Server]:
        super_pods: dict[str, str] = {}
        known = {server.id for server in servers}
        for where, super_pod in self._items(self._document, "", "super_pod_list"):
            name = self._text(super_pod, where, "super_pod_id")
            for place, member in self._items(super_pod, where, "server_list"):
                server = self._text(member, place, "server_id")
                if server in super_pods:
                    self._flaw(place, f"names {server[:60]!r}, which is in a super pod already")
                elif server not in known:
                    self._flaw(place, f"names {server[:60]!r}, which is not in server_list")
                super_pods[server] = name
        if super_pods and (missing := known - super_pods.keys()):
            self._flaw("super_pod_list", f"leaves out {listing('server', missing)}")
        return [replace(server, super_pod=super_pods.get(server.id, "")) for server in servers]

    def _compare(self, servers: list[Server], form: Form) -> None:
        chips = [(server, rank, chip) for server in servers for rank, chip in server.chips]
        hosts = {server.host_ip or server.id for server in servers}
        if needs_chip_addresses(servers, form):
            allowed = [] if len(hosts) > 1 else [""]  # on a single host, chips need no network
        else:
            allowed = ["", "-1"]  # as the device plugin writes a missing address
        for _, rank, chip in chips:
            if not is_address(chip.device_ip) and chip.device_ip not in allowed:
                self._flaw(f"rank {rank}", f"has device_ip {chip.device_ip[:60]!r}, not an address")
        for server in servers if form in (Form.V1, Form.V2) else ():
            if server.id and not server.host_ip:
                self._flaw("server_id", f"must be an address, not {server.id[:60]!r}")
        unique = {
            "device_ip": (chip.device_ip for _, _, chip in chips if is_address(chip.device_ip)),
            "device_id": (f"{c.device_id} on {s.host_ip or s.id}" for s, _, c in chips),
            "super_device_id": (
                f"{chip.super_device_id} in super pod {server.super_pod}"
                for server, _, chip in chips
                if chip.super_device_id and form is Form.OPERATOR_1_2
            ),
            # HCCL-Controller names the host, even if two pods share it.
            "server_id": (server.id for server in servers if form not in (Form.V1, Form.V2)),
        }
        for key, values in unique.items():
            for value in _repeats(values):
                self._flaw(key, f"repeats {value[:100]}")

    def _rank_list(self) -> Iterator[int]:
        ranks = self._items(self._document, "", "rank_list")
        self._count(self._document, "", "rank_count", len(ranks))
        for where, rank in ranks:
            for key in ("rank_id", "local_id", "device_id"):
                if type(rank.get(key)) is not int or rank[key] < 0:
                    self._flaw(f"{where}.{key}", "must be a number, 0 or more, with no quotes")
            for place, level in self._items(rank, where, "level_list"):
                try:
                    gojson.convert(level, Network)
                except gojson.FormatError as error:
                    self._flaw(place, f"cannot be read: {error}")
            yield -1 if (found := number(str(rank.get("rank_id")))) is None else found
