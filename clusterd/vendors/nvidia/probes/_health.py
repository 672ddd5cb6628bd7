"""Turns what the driver says of one GPU into faults, whether NVML or `nvidia-smi` passed it on."""

from msgspec import Struct

from clusterd.core.model.faults import Part
from clusterd.probing.probe import ProbeState, increase
from clusterd.probing.readings import Ended, RawFault, Reading, WasReset
from clusterd.vendors.nvidia import kernel_log

LOST, RESET_REQUIRED = "gpu-lost", "gpu-reset-required"
SLOWDOWNS = {0x08: "hardware", 0x40: "thermal", 0x80: "power brake"}


class Health(Struct):
    """None stands for what was not read."""

    action: int | None = None  # the recovery action
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retirement_pending: bool | None = None
    uncorrected: int | None = None  # memory errors since the driver was loaded
    clock_events: int | None = None
    width: int | None = None
    links: list[int] | None = None  # the NVLinks that are up

    @property
    def awaits_reset(self) -> bool:
        pending = self.remap_pending or self.retirement_pending
        return bool(pending) or self.action in kernel_log.RESET_ACTIONS


def fault(code: str, gpu: str, message: str) -> RawFault:
    return RawFault(code, Part.DEVICE, gpu, message=message)


def judge(gpu: str, health: Health, baseline: ProbeState, reading: Reading) -> None:
    """Adds the GPU's faults to the reading, and updates its baseline."""
    faults, events = reading.conditions, reading.events
    if health != Health():  # it answers, so the driver has started it since any failure
        events.append(Ended(kernel_log.init_failed(gpu)))
    if (action := health.action) is not None:
        if action:
            wish = "a reboot" if action in kernel_log.REBOOT_ACTIONS else f"action {action:#x}"
            faults.append(kernel_log.recovery_action(gpu, action, f"the driver asks for {wish}"))
        elif baseline.get("action") in kernel_log.RESET_ACTIONS:
            events.append(WasReset(gpu))
        if not action and baseline.get("action") == kernel_log.RECOVER_IMEX:
            events.append(Ended(kernel_log.recovery_action(gpu, kernel_log.RECOVER_IMEX, "")))
        baseline["action"] = action

    if health.remap_failed:
        faults.append(fault("gpu-remap-failed", gpu, "a row remapping has failed"))
    if health.remap_pending or health.retirement_pending:
        faults.append(fault("gpu-remap-pending", gpu, "memory is retired at the next reset"))

    errors = health.uncorrected
    if errors is not None and (new := increase(baseline, "ecc", errors)):
        events.append(fault("gpu-ecc-uncorrected", gpu, f"{new} new, {errors} in all"))

    if causes := [name for bit, name in SLOWDOWNS.items() if (health.clock_events or 0) & bit]:
        faults.append(fault("gpu-slowdown", gpu, f"slowdown: {', '.join(causes)}"))

    if width := health.width:
        baseline["width"] = widest = max(width, baseline.get("width", 0))
        if width < widest:
            faults.append(fault("gpu-pcie-narrowed", gpu, f"x{width}, down from x{widest}"))

    if health.links is not None:
        baseline["up"] = health.links
        baseline["links"] = sorted({*health.links, *baseline.get("links", ())})
    if down := sorted({*baseline.get("links", ())} - {*baseline.get("up", ())}):
        faults.append(fault("gpu-nvlink-down", gpu, f"links down: {str(down)[1:-1]}"))
