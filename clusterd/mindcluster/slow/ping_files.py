"""The lists from which NodeD takes the targets of its pings, and its files of results."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from clusterd.mindcluster import gojson
from clusterd.mindcluster.ping_mesh import NodeEntry
from clusterd.mindcluster.slow.path_detector import Chip, Sample

Route = tuple[str, str]  # the addresses of a path's source and target

_BY_ID, _BY_EID = 0, 2
_PACKET_BYTES = 28
_SWITCHED_LAYER = 1
_DIES = 2  # neighbouring ids share a package, and no link lies between them
_ABSURD_DELAY = 10**9


class End(NamedTuple):
    chip: Chip
    address: str
    kind: int


class Ping(NamedTuple):
    source: End
    target: End

    @property
    def route(self) -> Route:
        return self.source.address, self.target.address


def _ends(node: NodeEntry) -> dict[str, list[End]]:
    """Returns the node's addresses on each plane of the network, in the order of its chips."""
    planes = defaultdict[str, list[End]](list)
    for number in sorted(node.DeviceMap, key=int):
        chip = Chip(node.NodeName, number)
        if not node.NpuInfoMap:
            planes[""].append(End(chip, node.DeviceMap[number], _BY_ID))
            continue
        for network in node.NpuInfoMap[number].LevelList:
            if network.net_layer == _SWITCHED_LAYER:
                for port in network.rank_addr_list or ():
                    planes[port.plane_id].append(End(chip, port.addr.lower(), _BY_EID))
    return planes


def plan(nodes: Iterable[NodeEntry]) -> dict[int, list[Ping]]:
    """Returns the pings by server index. Each chip pings its like on the next node of a ring.

    Chips that go by id also form a ring in their node. What shares its index or its address
    with another is left out, since its results could be anyone's.
    """
    numbered = [
        (int(n.ServerID), n) for n in nodes if n.ServerID.isdecimal() and len(n.ServerID) < 10
    ]
    indexes = Counter(index for index, _ in numbered)
    ends = {index: _ends(node) for index, node in numbered if indexes[index] == 1}
    every = (end for planes in ends.values() for plane in planes.values() for end in plane)
    uses = Counter(end.address for end in every)
    ring, pings = sorted(ends), {}
    for index, following in zip(ring, ring[1:] + ring[:1], strict=True):
        wanted: list[Ping] = []
        for plane, own in ends[index].items():
            wanted += map(Ping, own, ends[following].get(plane, ()))
            if own[0].kind == _BY_ID:
                wanted += map(Ping, own, own[_DIES:] + own[:_DIES])
        if usable := [
            ping
            for ping in wanted
            if ping.source != ping.target and all(uses[address] == 1 for address in ping.route)
        ]:
            pings[index] = usable
    return pings


def write_list(pings: Iterable[Ping]) -> bytes:
    """It holds no time, because NodeD starts its pings again whenever the bytes change."""
    items = [
        {
            "srcType": source.kind,
            "dstType": target.kind,
            "pktSize": _PACKET_BYTES,
            "srcCardPhyId": int(source.chip.id),
            "dstCardPhyId": int(target.chip.id),
            "srcAddr": source.address,
            "dstAddr": target.address,
        }
        for source, target in pings
    ]
    return gojson.encode([{"pingList": items}]).encode()


def read_results(*files: bytes) -> dict[Route, list[Sample]]:
    """Returns each route's samples once, in the files' order. It skips rows that are not sound."""
    found = defaultdict[Route, dict[int, Sample]](dict)
    for content in files:
        # Only its newline shows that a row is whole.
        for row in content.decode(errors="replace").split("\n")[:-1]:
            try:
                _, _, source, _, target, _, _, delay, _, _, loss, stamp = row.split(",")
                sample = Sample(int(stamp), float(delay), float(loss))
            except ValueError:
                continue
            # A chip that has sent nothing shows neither a delay nor a loss.
            if sample.loss == 1 or (0 <= sample.loss < 1 and 0 < sample.delay < _ABSURD_DELAY):
                found[source, target][sample.stamp] = sample
    return {route: list(samples.values()) for route, samples in found.items()}
