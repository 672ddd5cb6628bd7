"""Which of the machine's PCI devices are AMD's accelerators, and what others call them."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from clusterd.probing.machine import Machine, read_text

DEVICES = "/sys/bus/pci/devices"
DRIVER = "/sys/bus/pci/drivers/amdgpu"

_ACCELERATOR_CLASS = "0x12"
_MI100_AND_MI200 = ("0x738", "0x739", "0x740", "0x741")  # their class is that of a display
_NOT_ON_INTEGRATED = ("ras", "board_info", "mem_info_vram_vendor")


def optional(path: Path) -> str:
    """Many attributes are missing on some models, and refuse to be read during a reset."""
    try:
        return read_text(path)
    except OSError:
        return ""


def is_accelerator(folder: Path) -> bool:
    return (
        optional(folder / "class").startswith(_ACCELERATOR_CLASS)
        or optional(folder / "device").startswith(_MI100_AND_MI200)
        or any((folder / name).exists() for name in _NOT_ON_INTEGRATED)
    )


def is_display_adapter(machine: Machine, bus: str) -> bool:
    folder = machine.path(DEVICES) / f"{bus}.0"
    listed = any(seen.unit == bus for seen in machine.devices)
    return not listed and optional(folder / "vendor") == "0x1002" and not is_accelerator(folder)


def compute_nodes(machine: Machine) -> list[tuple[str, str]]:
    """Returns the address and the render node of each GPU or partition, in HIP's order."""
    found = []
    folders = machine.path("/sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for folder in sorted(folders, key=lambda folder: int(folder.name)):
        values = dict(re.findall(r"(\w+) (\d+)", optional(folder / "properties")))
        with suppress(KeyError):
            if int(values["simd_count"]):  # CPUs are nodes too
                # The lowest three bits number the partitions.
                bus, device = divmod(int(values["location_id"]) >> 3, 32)
                address = f"{int(values.get('domain', 0)):04x}:{bus:02x}:{device:02x}"
                found.append((address, f"renderD{values['drm_render_minor']}"))
    return found


def names(machine: Machine, nodes: list[tuple[str, str]]) -> dict[str, list[str]]:
    """Returns, by address, the device plugin's and the DRA driver's names for GPUs' partitions."""
    found: dict[str, list[str]] = defaultdict(list)
    addresses = {render: address for address, render in nodes}
    partitions = machine.path("/sys/devices/platform").glob("amdgpu_xcp_*/drm/renderD*")
    for render in (*machine.path(DRIVER).glob("*:*/drm/renderD*"), *partitions):
        if address := addresses.get(render.name):  # unused partitions have render nodes too
            minor = render.name.removeprefix("renderD")
            cards = (card.name.removeprefix("card") for card in render.parent.glob("card*"))
            found[address] += [render.parents[1].name, *(f"gpu-{card}-{minor}" for card in cards)]
    return found
