"""Lists the chips of each super pod, from which NodeD takes the targets of its pings."""

from collections.abc import Mapping

from msgspec import field

from clusterd.core.model.values import Value
from clusterd.mindcluster import gojson
from clusterd.mindcluster.allocations import Layer, Network

_ONE_RACK = "850-SuperPod-Atlas-8"


class _Setting(gojson.Record):
    activate: str = ""
    task_interval: int = 0


class _Chip(gojson.Record):
    super_device_id: int = field(default=0, name="SuperDeviceID")
    layers: list[Layer] = field(default_factory=list, name="levelList")


class _Networks(gojson.Record):
    PhyId: str
    LevelList: list[Network]


class NodeEntry(gojson.Record, omit_defaults=True):
    NodeName: str
    ServerID: str
    DeviceMap: dict[str, str]
    RackID: str = ""
    NpuInfoMap: dict[str, _Networks] = {}
    AcceleratorType: str = ""


class _SuperPod(gojson.Record, omit_defaults=True):
    Version: str
    SuperPodID: str
    NodeDeviceMap: dict[str, NodeEntry]
    AcceleratorType: str = ""


class MeshNode(Value, frozen=True):
    """A node's annotations, left unparsed: most clusters never turn the mesh on."""

    super_pod: str
    version: str
    server_index: str
    rack: str
    accelerator: str
    chips: str


def read_intervals(data: Mapping[str, str]) -> dict[str, int | None]:
    """Returns each task interval of `pingmesh-config`, or None where off. Raises ValueError."""
    intervals = {}
    for key, text in data.items():
        try:
            setting = gojson.decode(text, _Setting)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
        if setting.activate not in ("on", "off"):
            raise ValueError(f"{key}: activate must be on or off")
        if not 1 <= setting.task_interval <= 60:
            raise ValueError(f"{key}: task_interval must be 1 to 60")
        intervals[key] = setting.task_interval if setting.activate == "on" else None
    return intervals


def mesh_node(labels: Mapping[str, str], annotations: Mapping[str, str]) -> MeshNode | None:
    """Returns None for a node that is in no super pod."""
    super_pod, version, index, rack, chips = (
        annotations.get(key, "").strip()
        for key in ("superPodID", "serverType", "serverIndex", "rackID", "baseDeviceInfos")
    )
    if not (super_pod.isascii() and super_pod.isdecimal() and len(super_pod) <= 10 and chips):
        return None
    return MeshNode(super_pod, version, index, rack, labels.get("accelerator-type", ""), chips)


def node_entry(name: str, node: MeshNode) -> NodeEntry:
    """Raises ValueError."""
    named = gojson.decode(node.chips, dict[str, _Chip])
    chips = {chip.rpartition("-")[2]: facts for chip, facts in named.items()}
    if not 1 <= len(chips) <= 128 or not all(map(str.isdecimal, chips)):
        raise ValueError("it must name 1 to 128 chips, each as <type>-<number>")
    ids = {chip: str(facts.super_device_id) for chip, facts in chips.items()}
    if node.version != "npu":
        return NodeEntry(name, node.server_index, ids)
    rack = "0" if node.accelerator == _ONE_RACK else node.rack
    networks = {
        chip: _Networks(chip, [lay.info[port] for lay in facts.layers for port in sorted(lay.info)])
        for chip, facts in chips.items()
    }
    return NodeEntry(name, node.server_index, ids, rack, networks, node.accelerator)


def write_super_pod(sample: MeshNode, entries: dict[str, NodeEntry]) -> str:
    """`sample` is any node of the super pod, since all are of one kind."""
    accelerator = sample.accelerator if sample.version == "npu" else ""
    version = accelerator if accelerator == _ONE_RACK else sample.version
    return gojson.encode(_SuperPod(version, sample.super_pod, entries, accelerator))
