"""Builds the rank table in a job's summary. Training reads another one, which `hccl` builds."""

from collections.abc import Iterable, Sequence

from msgspec import field

from clusterd.core.model.values import Value
from clusterd.mindcluster import gojson
from clusterd.mindcluster.allocations import Allocation, Chip, Network

PART_BYTES = 819_200
_FEW_SERVERS = 50
_ROCE, _UBOE, _UBG = "ROCE", "UBOE", "UBG"
_PORT_TYPES = {"": (_ROCE, _UBOE, _UBG), _ROCE: (_ROCE,), _UBOE: (_UBOE, _UBG)}  # best first


class _Device(gojson.Record, omit_defaults=True):
    device_id: str
    device_ip: str
    rank_id: str
    super_device_id: str = ""


class _Server(gojson.Record):
    device: list[_Device]
    server_id: str
    host_ip: str
    super_pod_id: int
    server_name: str
    server_sn: str
    pod_name: str
    container_ids: dict[str, str]


class _Rank(gojson.Record, omit_defaults=True):
    rank_id: int
    local_id: int
    device_id: int
    level_list: list[Network] = []


class Placement(Value, frozen=True):
    pod: str
    rank: int | None = None
    node: str = ""
    needs_chips: bool = False
    allocation: Allocation = field(default_factory=Allocation)
    containers: dict[str, str] = {}  # each one's id

    @property
    def is_complete(self) -> bool:
        return bool(self.allocation.devices) or not self.needs_chips


class ServerTable(Value, frozen=True):
    """Builds its JSON only on demand, so it is cheap to create and to compare."""

    servers: tuple[tuple[int, Placement, str], ...]  # first rank id, pod, its node's serial number
    complete: bool
    scale_out: str | None  # the job's choice of network; None unless the table is version 2.0

    @property
    def chips(self) -> int:
        return sum(len(place.allocation.devices) for _, place, _ in self.servers)

    @property
    def is_large(self) -> bool:
        """Is true if building the JSON would delay a recovery, so that a thread should do it."""
        return len(self.servers) > _FEW_SERVERS

    @property
    def first_address(self) -> str:
        return address_of(self.servers[0][1]) if self.servers else ""

    def parts(self) -> list[str]:
        """Splits it between servers, so that each part is a whole table of at most `PART_BYTES`."""
        return self._render(whole=False)[0]

    def whole(self) -> tuple[str, int]:
        """Returns the table in one piece, and the number of its `parts`."""
        (text,), total = self._render(whole=True)
        return text, total

    def _render(self, whole: bool) -> tuple[list[str], int]:
        if not self.servers:
            return [""], 1
        entries = self._entries()
        room = PART_BYTES - len(self._document([], total=len(entries)))
        pieces: list[list[tuple[str, str]]] = [[]]
        used = 0
        for entry in entries:
            size = sum(len(text.encode()) + 1 for text in entry)
            if pieces[-1] and used + size > room:
                pieces.append([])
                used = 0
            pieces[-1].append(entry)
            used += size
        total = len(pieces)
        return [self._document(piece, total) for piece in ([entries] if whole else pieces)], total

    def _entries(self) -> list[tuple[str, str]]:
        """Returns, for each server, its item of `server_list` and its items of `rank_list`."""
        apart = len({place.node for _, place, _ in self.servers}) == len(self.servers)
        every_chip = (chip for _, place, _ in self.servers for chip in place.allocation.devices)
        port = "" if self.scale_out is None else port_type(every_chip, self.scale_out)
        entries = []
        for first, place, serial in self.servers:
            chips = list(enumerate(place.allocation.devices, first))
            server = _Server(
                [_Device(c.device_id, c.device_ip, str(n), c.super_device_id) for n, c in chips],
                server_id=address_of(place) if apart else place.allocation.server_id,
                host_ip=address_of(place),
                super_pod_id=place.allocation.super_pod_id or 0,
                server_name=place.node,
                server_sn=serial,
                pod_name=place.pod,
                container_ids=place.containers,
            )
            ranks = [] if self.scale_out is None else [chip_rank(c, n, port) for n, c in chips]
            entries.append((gojson.encode(server), gojson.encode(ranks)[1:-1]))
        return entries

    def _document(self, entries: Sequence[tuple[str, str]], total: int) -> str:
        status = "complete" if self.complete else "initializing"
        servers, ranks = (",".join(entry[side] for entry in entries) for side in (0, 1))
        text = f'"status":"{status}","server_list":[{servers}]'
        text += f',"server_count":"{len(self.servers)}","total":{total}'
        if self.scale_out is not None:
            text += f',"version":"2.0","rank_list":[{ranks}],"rank_count":{self.chips}'
        return f"{{{text}}}"


def server_table(
    pods: Iterable[tuple[Placement, str]], size: int, scale_out: str | None = None
) -> ServerTable:
    """`pods` come with the serial numbers of their nodes."""
    servers, present = [], 0
    for place, serial in pods:
        if place.rank is not None and 0 <= place.rank < size:
            present += place.is_complete
            if chips := len(place.allocation.devices):
                servers.append((place.rank * chips, place, serial))
    servers.sort(key=lambda server: (server[0], server[1].pod))
    return ServerTable(tuple(servers), present >= size, scale_out)


def address_of(place: Placement) -> str:
    # Old device plugins put the address in `server_id`.
    return place.allocation.host_ip or place.allocation.server_id


def port_type(chips: Iterable[Chip], scale_out: str) -> str:
    """Picks the network between super pods: the best that the chips have and the job allows."""
    present = {port for chip in chips for layer in chip.layers for port in layer.info}
    return next((port for port in _PORT_TYPES.get(scale_out, ()) if port in present), scale_out)


def chip_rank(chip: Chip, rank: int, port: str) -> _Rank:
    """Returns an item of version 2.0's `rank_list`."""
    layers = {layer.level: layer.info for layer in chip.layers}
    networks = [layers[level][min(layers[level])] for level in (0, 1) if layers.get(level)]
    if level := {_ROCE: 3, _UBOE: 2, _UBG: 2}.get(port):
        networks.append(layers.get(level, {}).get(port, Network(level, "CLUSTER1", "CLOS", "", [])))
    number = int(chip.device_id) if chip.device_id.isdecimal() else -1
    return _Rank(rank, number, number, networks)
