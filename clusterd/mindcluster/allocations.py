"""The annotations in which the device plugin names a pod's chips."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import field

from clusterd.bounds import clean_name
from clusterd.mindcluster import gojson
from clusterd.mindcluster.levels import check_devices

ALLOCATIONS = (
    "ascend.kubectl.kubernetes.io/ascend-910-configuration",
    "ascend.kubectl.kubernetes.io/ascend-npu-configuration",
)
CHIPS_IN_USE = "huawei.com/AscendReal"


class Address(gojson.Record):
    addr_type: str = ""
    addr: str = ""
    ports: list[str] | None = None
    plane_id: str = ""


class Network(gojson.Record):
    """How an Ascend 950 chip is reached on one layer."""

    net_layer: int = 0
    net_instance_id: str = ""
    net_type: str = ""
    net_attr: str = ""
    rank_addr_list: list[Address] | None = None


class Layer(gojson.Record):
    level: int = 0
    info: dict[str, Network] = {}  # by port type


class Chip(gojson.Record):
    device_id: str = ""
    device_ip: str = ""
    super_device_id: str = ""
    layers: list[Layer] = field(default_factory=list, name="levelList")


class Allocation(gojson.Record):
    server_id: str = ""
    host_ip: str = ""
    super_pod_id: int | None = None
    devices: list[Chip] = []  # in the order of their ranks
    # Unused, but an unknown field would send every pod down the decoder's slow path.
    pod_name: object = None
    rack_id: object = None
    server_index: object = None
    server_ip: object = None

    @property
    def super_pod(self) -> int | None:
        number = self.super_pod_id
        return number if number is not None and number >= 0 else None


def allocation_key(annotations: Mapping[str, str]) -> str | None:
    return next((key for key in ALLOCATIONS if annotations.get(key)), None)


@lru_cache(maxsize=256)  # each pod event has several readers
def read_allocation(text: str) -> Allocation:
    """Raises FormatError. The result is shared, so nobody may change it."""
    found = gojson.decode(text, Allocation)
    if not all(chip.device_id for chip in found.devices):
        raise gojson.FormatError("a device has no device_id")
    check_devices(found.devices)
    for chip in found.devices:
        chip.device_id = clean_name(chip.device_id)
    return found
