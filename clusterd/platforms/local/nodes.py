"""The nodes of a run: this machine, if it has the devices, and virtual ones."""

import os
from dataclasses import dataclass
from pathlib import Path

from clusterd.core.model.events import NodeSeen
from clusterd.core.model.faults import Device
from clusterd.core.model.nodes import NodeFacts
from clusterd.vendors import nvidia, owner_of
from clusterd.workloads.model import Workload

THIS_MACHINE = "this-machine"
SPARE = "virtual-spare"


@dataclass(frozen=True)
class LocalNode:
    name: str
    address: str
    folder: Path
    virtual: bool

    @property
    def kernel_log(self) -> Path:
        """The file that a virtual node's agent follows in place of the kernel's log."""
        return self.folder / "kernel.log"

    @property
    def button(self) -> Path:
        """The pipe that a virtual node's reboot command writes to."""
        return self.folder / "reset-button"

    @property
    def site_file(self) -> Path:
        return self.folder / "agent.yaml"

    @property
    def seen(self) -> NodeSeen:
        return NodeSeen(self.name, NodeFacts(address=self.address, virtual=self.virtual))

    def agent_arguments(self, server: str, workload: Workload) -> list[str]:
        arguments = ["noded", "--server", server, "--node", self.name]
        arguments += ["--state-dir", str(self.folder)]
        if self.virtual:
            arguments += ["--kernel-log", str(self.kernel_log)]
            arguments += ["--host-root", str(self.folder), "--config", str(self.site_file)]
            arguments += ["--virtual-devices", str(workload.chips_per_pod or 1)]
            arguments += ["--virtual-resource", workload.resource or nvidia.VENDOR.resource]
        return arguments


def may_have_devices(workload: Workload, dev: Path = Path("/dev")) -> bool:
    """Returns whether this machine has enough device files for a pod. Its agent then checks."""
    vendor = owner_of(workload.resource)
    return vendor is not None and len(vendor.device_ids(dev)) >= workload.chips_per_pod


def is_allowed(device: Device) -> bool:
    """Returns whether the user's environment lets this run use the device, by its id or UUID."""
    vendor = owner_of(device.resource)
    listed = os.environ.get(vendor.visible_devices_variable) if vendor else None
    if listed is None or device.virtual:
        return True
    words = filter(None, listed.replace(" ", "").split(","))
    return any(
        word == device.id or ("-" in word and device.uuid.startswith(word)) for word in words
    )
