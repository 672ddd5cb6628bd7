"""Resets GPUs with `nvidia-smi`. Persistence mode counts as a client, so it is off meanwhile."""

from collections.abc import Awaitable, Callable, Sequence

from clusterd.core.model.faults import Device
from clusterd.probing.commands import Commands, Finished
from clusterd.vendors.nvidia import OPERATOR_ROOT


async def _smi(commands: Commands, *arguments: str) -> Finished:
    is_operators = commands.machine.path(f"{OPERATOR_ROOT}/usr/bin/nvidia-smi").exists()
    return await commands.on_host("nvidia-smi", *arguments, root=OPERATOR_ROOT * is_operators)


async def reset(
    commands: Commands, devices: Sequence[Device], to_restore: Callable[[str], Awaitable[None]]
) -> None:
    gpus = [device.uuid or f"{device.bus}.0" for device in devices]
    for gpu in gpus:
        # A broken GPU may not answer, and its reset is worth trying even so.
        mode = await _smi(
            commands, "--query-gpu=persistence_mode", "--format=csv,noheader", "-i", gpu
        )
        if "Enabled" in mode.output.split():
            await to_restore(gpu)
            await _smi(commands, "-pm", "0", "-i", gpu)
    # In one command, since GPUs before Ampere that share NVLinks are reset only together.
    (await _smi(commands, "--gpu-reset", "-i", ",".join(gpus))).require_success()


async def restore(commands: Commands, gpu: str) -> None:
    (await _smi(commands, "-pm", "1", "-i", gpu)).require_success()
