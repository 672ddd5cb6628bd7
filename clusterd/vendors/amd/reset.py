"""Resets GPUs with `amd-smi`."""

from collections.abc import Sequence

from clusterd.core.model.faults import Device
from clusterd.probing.commands import Commands

_IN_ROCM = "/opt/rocm/bin/amd-smi"


async def reset(commands: Commands, devices: Sequence[Device], to_restore: object) -> None:
    # It is a link, which may lead nowhere when seen from a container.
    path = commands.machine.path(_IN_ROCM)
    tool = _IN_ROCM if path.is_symlink() or path.exists() else "amd-smi"
    for device in devices:
        # By address, since its indexes need not be HIP's.
        finished = await commands.on_host(tool, "reset", "--gpureset", "--gpu", f"{device.bus}.0")
        if "successfully reset" not in finished.require_success().lower():  # a failure exits 0 too
            raise finished.error(f"did not reset GPU {device.id}")
