"""The nodes of a run: this machine, if it has the devices, and virtual ones."""

import os
from dataclasses import dataclass
from pathlib import Path

from clusterd.core.model.events import NodeSeen
from clusterd.core.model.nodes import NodeFacts
from clusterd.workloads.model import Workload

THIS_MACHINE = "this-machine"
SPARE = "virtual-spare"

_DEVICE_FILES = {"nvidia.com/gpu": "nvidia[0-9]*", "huawei.com/": "davinci[0-9]*"}


@dataclass(frozen=True)
class LocalNode:
    name: str
    address: str
    folder: Path
    virtual: bool

    @property
    def kernel_log(self) -> Path:
        """What the agent of a virtual node follows in place of the kernel's log."""
        return self.folder / "kernel.log"

    @property
    def seen(self) -> NodeSeen:
        return NodeSeen(self.name, NodeFacts(address=self.address, virtual=self.virtual))

    def agent_arguments(self, server: str, workload: Workload) -> list[str]:
        arguments = ["noded", "--server", server, "--node", self.name]
        arguments += ["--state-dir", str(self.folder)]
        if self.virtual:
            arguments += ["--kernel-log", str(self.kernel_log)]
            arguments += ["--virtual-devices", str(workload.chips_per_pod or 1)]
            arguments += ["--virtual-resource", workload.resource or "nvidia.com/gpu"]
        return arguments


def may_have_devices(workload: Workload, dev: Path = Path("/dev")) -> bool:
    """Whether this machine is worth an agent, whose report then settles the matter."""
    return any(
        len(list(dev.glob(pattern))) >= workload.chips_per_pod
        for prefix, pattern in _DEVICE_FILES.items()
        if workload.resource.startswith(prefix)
    )


def allowed_devices(resource: str) -> list[str] | None:
    """The ids of the real devices that the user's environment narrows this run to, if it does."""
    nvidia = resource == "nvidia.com/gpu"
    listed = os.environ.get("CUDA_VISIBLE_DEVICES" if nvidia else "ASCEND_RT_VISIBLE_DEVICES")
    return None if listed is None else listed.replace(" ", "").split(",")
