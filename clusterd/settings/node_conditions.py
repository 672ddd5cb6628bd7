"""Which node conditions count as faults. The levels are model-labelled."""

import re
from collections.abc import Mapping

from clusterd.core.model.faults import Level

# By type, status and reason. An empty reason stands for any other, and None for no fault.
ConditionLevels = Mapping[tuple[str, str, str], Level | None]

# The names are from each monitor's source or manual, and ReadOnlyRootFileSystem from a published
# description of a node.
# A condition names no GPU, so none of these evicts. Left out are those that an application or a
# pod's volume can set (XIDErrors, KernelReady, ReadonlyFilesystem, XfsShutdown), that the last
# boot's records set (CperHardwareErrorFatal), and that an upgrade sets (KubeletUnhealthy).
DEFAULTS = {
    "PreSeparateFault": (
        # node-problem-detector
        "KernelDeadlock DiskBadBlock CorruptDockerOverlay2 "
        # The EKS node monitoring agent
        "AcceleratedHardwareReady:False "
        "NetworkingReady:False:InterfaceNotUp NetworkingReady:False:InterfaceNotRunning "
        # AKS
        "GPUMissing FilesystemCorruptionProblem "
        # GKE
        "XidCriticalError ReadOnlyRootFileSystem "
        # NVSentinel, which sets a condition only for what it holds to be fatal
        "SysLogsXIDError SysLogsSXIDError SysLogsGPUFallenOff GpuMemWatch GpuNvlinkWatch "
        "GpuPcieWatch GpuInforomWatch GpuSmWatch GpuMcuWatch GpuPmuWatch GpuDriverWatch "
        "GpuThermalWatch GpuPowerWatch"
    ),
    "SubHealthFault": "NVLinkStatusInactive IBLinkFlapping GPUClockThrottling",  # AKS
    # The monitor cannot reach DCGM; a program can cause Xid 109.
    "off": (
        "AcceleratedHardwareReady:False:DCGMError AcceleratedHardwareReady:False:NvidiaXID109Error"
    ),
}
_NODE_LEVELS = Level.NOT_HANDLE, Level.SUB_HEALTH, Level.PRE_SEPARATE_NODE, Level.SEPARATE_NODE
_LEVELS = {level.lower(): level for level in _NODE_LEVELS} | {"off": None}
_ENTRY = re.compile(r"([\w./-]+)(?::(true|false)(?::([\w.-]+))?)?=(\w+)")


def _enter(table: dict[tuple[str, str, str], Level | None], entry: str) -> None:
    match = _ENTRY.fullmatch("".join(entry.lower().split()))
    if match is None or match[4] not in _LEVELS:
        raise ValueError(
            f"{entry.strip()!r} must be TYPE[:STATUS[:REASON]]=LEVEL, with the status True or "
            f"False, and the level {', '.join(_NODE_LEVELS)} or off"
        )
    kind, reason, level = match[1], match[3] or "", _LEVELS[match[4]]
    # A new level for a condition that is True on a healthy node must not turn it round.
    status = match[2] or next((key[1] for key in table if key[0] == kind), "true")
    if level is None and not reason:
        table.update((key, None) for key in list(table) if key[:2] == (kind, status))
    table[kind, status, reason] = level


def read_conditions(text: str) -> ConditionLevels:
    """Returns the defaults with the site's changes, in lower case. `off` ends all so far."""
    table: dict[tuple[str, str, str], Level | None] = {}
    defaults = (f"{name}={level}" for level, names in DEFAULTS.items() for name in names.split())
    for entry in filter(str.strip, (*defaults, *text.split(","))):
        if entry.strip().lower() == "off":
            table = dict.fromkeys(table)
        else:
            _enter(table, entry)
    return table
