"""What the probes of Ascend chips have in common."""

from collections.abc import Sequence
from enum import IntEnum

from msgspec.structs import replace

from clusterd.core.model.faults import Device, Level, Part
from clusterd.probing.readings import Family, ProbedDevice, RawFault, tidy

LINK_DOWN = "81078603"
LOST = RawFault("40F84E00", Part.DEVICE, message="the chip does not answer", family=Family.DEVICE)

_NETWORK_CODES = {LINK_DOWN, "81078607", "110001024", "110000002"}
_RESOURCES = (("950", "npu"), ("310P", "Ascend310P"), ("310", "Ascend310"), ("Mini", "Ascend310"))


class Health(IntEnum):
    OK = 0
    WARNING = 1
    ALARM = 2
    CRITICAL = 3


def seen(chip: str, model: str = "", bus: str = "") -> ProbedDevice:
    resource = next((name for mark, name in _RESOURCES if mark in model), "Ascend910")
    return ProbedDevice(Device(chip, tidy(model, 64), bus.lower(), f"huawei.com/{resource}"), chip)


def lost(chip: str) -> RawFault:
    return replace(LOST, unit=chip)


def faults(chip: str, health: Health, codes: Sequence[str], detail: str = "") -> list[RawFault]:
    """Returns a chip's faults. Its health sets the level only if no table lists a code."""
    mild = health <= Health.WARNING
    message = f"health is {health.name.title()}" + (f": {detail}" if detail else "")
    if not codes and health is not Health.OK:
        code = "chip-warning" if mild else "chip-alarm"
        return [RawFault(code, Part.DEVICE, chip, message=message)]
    return [
        RawFault(
            code,
            Part.NETWORK if code in _NETWORK_CODES else Part.DEVICE,
            chip,
            message=message,
            family=Family.DEVICE,
            if_unlisted=Level.NOT_HANDLE if mild else Level.SEPARATE,
        )
        for code in codes
    ]


def network_check(chip: str, result: str) -> RawFault:
    return RawFault("chip-network-check", Part.NETWORK, chip, message=f"network health: {result}")
