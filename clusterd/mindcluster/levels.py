"""How MindCluster spells chips and fault levels."""

import re
from collections.abc import Collection, Sized

from msgspec.structs import replace

from clusterd.bounds import clean_name, time_or_zero
from clusterd.core.model.faults import Fault, Level
from clusterd.mindcluster.gojson import FormatError, Record

MAX_DEVICES = 1024  # in a node or a pod
MAX_FAULTS = 4096

_CHIP = re.compile(r"[A-Za-z0-9]+-([0-9]+)")
_LEVELS = {level.value: level for level in Level}
_SWITCH_SPELLINGS = {
    Level.NOT_HANDLE: "NotHandle",
    Level.PRE_SEPARATE_NODE: "PreSeparate",
    Level.SEPARATE_NODE: "Separate",
}
_LEVELS |= {spelling: level for level, spelling in _SWITCH_SPELLINGS.items()}
_LEVELS |= {"RestartRequestFault": Level.RESTART_REQUEST, "ResetFault": Level.SEPARATE_NODE}


class Timing(Record):
    fault_time: int = 0
    fault_level: str = ""


def read_level(text: str) -> Level:
    """Refuses an unknown level, since a guess might evict a job or hide a fault."""
    if text not in _LEVELS:
        raise FormatError(f"unknown fault level {text!r}")
    return _LEVELS[text]


def switch_spelling(level: Level) -> str:
    return _SWITCH_SPELLINGS.get(level, level.value)


def chip_id(name: str) -> str:
    """Turns `Ascend910-3` into `3`. A virtual chip has no physical id, and keeps its name."""
    found = _CHIP.fullmatch(name)
    return clean_name(found[1] if found else name)


def chip_name(chip_type: str, device: str) -> str:
    return f"{chip_type}-{device}" if device.isdecimal() else device


def chip_ids(names: str) -> list[str]:
    """Raises FormatError."""
    listed = [name for name in names.replace(" ", "").split(",") if name]
    check_devices(listed)
    return list(map(chip_id, listed))


def check_devices(devices: Sized) -> None:
    if len(devices) > MAX_DEVICES:
        raise FormatError(f"it lists over {MAX_DEVICES} devices")


def bounded(faults: Collection[Fault]) -> tuple[Fault, ...]:
    """Cleans a report's faults, so that they can be stored and shown. Raises FormatError."""
    if len(faults) > MAX_FAULTS:
        raise FormatError(f"it lists over {MAX_FAULTS} faults")
    return tuple(
        replace(
            fault,
            code=clean_name(fault.code),
            component=clean_name(fault.component),
            since=time_or_zero(fault.since),
        )
        for fault in faults
    )


def level_of_status(status: str) -> Level:
    """Returns the mildest level that explains a node's or switch's reported status."""
    levels = {
        "": Level.NOT_HANDLE,
        "Healthy": Level.NOT_HANDLE,
        "SubHealthy": Level.SUB_HEALTH,
        "PreSeparate": Level.PRE_SEPARATE_NODE,
        "UnHealthy": Level.SEPARATE_NODE,
    }
    if status not in levels:
        raise FormatError(f"unknown NodeStatus {status!r}")
    return levels[status]


def accounts_for(level: Level, claimed: Level) -> bool:
    """Returns whether a fault of `level` explains a status whose level is `claimed`."""
    if claimed is Level.SEPARATE_NODE:
        return level.withholds and not level.waits_for_idle
    return level.withholds or level.severity >= claimed.severity
