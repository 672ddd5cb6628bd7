"""The messages of NVIDIA's drivers in the kernel log. NVML reports Xids with the same functions."""
# ruff: noqa: E501

import re
from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core.model.faults import Level, Part
from clusterd.probing.kernel import (
    PCI_ADDRESS,
    PROCESS_NAME,
    Found,
    Messages,
    MultiLine,
    pci_address,
)
from clusterd.probing.readings import (
    Ended,
    Family,
    ProbeError,
    ProbeEvent,
    RawFault,
    WasReset,
    host_fault,
)

OFF_THE_BUS = 79
RECOVERY_ACTION = 154
NVLINK_ERRORS = range(144, 151)
RESET_ACTIONS = (1, 4, 6)  # only a reset ends these
RECOVER_IMEX = 5
# NVIDIA's device plugin blames the application for this one, and its catalogue advises a reset.
AMBIGUOUS = 109

_ACTIONS = {1: "", 2: "xid-reboot", 3: "", 4: "xid-drain-and-reset", 6: "", 7: "xid-reboot"}
REBOOT_ACTIONS = {action for action, code in _ACTIONS.items() if code == "xid-reboot"}
_SWITCH_STOPPED = (10006, 26006)  # by heat, and by a halt of its processor; neither says Fatal
_SWITCH_HOT = 10004  # a slowdown, and also one of the two thermal shutdowns
_CALLERS_TROUBLE = ("0x51", "0x64")  # the host had no memory left, or the process got a signal

# A number that ends the line may have lost digits, unless one more would make it no Xid.
_XID = re.compile(
    rf"Xid ?\((?:PCI:)?{PCI_ADDRESS}(?: GPU-I:(\d{{1,9}}))?[^)]*\): ?(\d{{1,4}}(?=[, ])|(?:[2-9]|1\d)\d$),? ?(.*)",
    re.I,
)
_SXID = re.compile(rf"SXid ?\((?:PCI:)?{PCI_ADDRESS}\): ?(\d{{1,6}}), ?(.*)", re.I)
_PROCESS = re.compile(rf"^pid=[^,]*,?(?: name=(?:{PROCESS_NAME},|[^,]*,?))?", re.I)
_SEVERITY = re.compile(r"\b(non-?)?fatal\b", re.I)
_CHANGE = re.compile(r"from 0x([0-9a-f]+)\b.*\bto 0x([0-9a-f]+)\b", re.I)


def xid(gpu: str, number: int, message: str, instance: str = "") -> RawFault:
    return RawFault(
        str(number),
        Part.DEVICE,
        gpu,
        message=message,
        family=Family.XID,
        if_unlisted=Level.NOT_HANDLE,
        instance=instance,
        ambiguous=number == AMBIGUOUS,
    )


def recovery_action(gpu: str, action: int, message: str) -> RawFault:
    if action == RECOVER_IMEX:  # every GPU of the node asks for it, and none is broken
        return host_fault("IMEX", "imex-recovery", message)
    fault = xid(gpu, RECOVERY_ACTION, message)
    if action not in _ACTIONS:
        return _only_shown(fault)
    return replace(fault, listed_as=_ACTIONS[action], replaces=True)


def init_failed(gpu: str, message: str = "") -> RawFault:
    """A release build does not log a later success, so whoever sees the GPU answer ends this."""
    return RawFault("gpu-init-failed", Part.DEVICE, gpu, message=message)


def _only_shown(fault: RawFault) -> RawFault:
    return replace(fault, level=Level.NOT_HANDLE, counts=False)


def _parse_xid(start: Found, line: str) -> Iterator[ProbeEvent]:
    line = line[start.start(1) :]
    found = _XID.match(line)
    if not found:
        raise ProbeError(f"cannot read the line: {line}")
    gpu, number = pci_address(found[1]), int(found[3])
    fault = xid(gpu, number, line, str(int(found[2])) if found[2] else "")
    if number != RECOVERY_ACTION and number not in NVLINK_ERRORS:
        yield fault
        return
    detail = _PROCESS.sub("", found[4])
    if number == RECOVERY_ACTION and (change := _CHANGE.search(detail)):
        yield from _change_of_action(gpu, int(change[1], 16), int(change[2], 16), line)
    elif number in NVLINK_ERRORS and (severity := _SEVERITY.search(detail)):
        yield replace(fault, listed_as="xid-nonfatal") if severity[1] else fault
    else:
        yield _only_shown(fault)
        raise ProbeError(f"the line does not say how bad it is: {line}")


def _change_of_action(gpu: str, old: int, new: int, line: str) -> Iterator[ProbeEvent]:
    if new in (0, RECOVER_IMEX):  # the driver names IMEX only if the GPU itself needs nothing
        yield WasReset(gpu) if old in RESET_ACTIONS else Ended(xid(gpu, RECOVERY_ACTION, line))
    yield (
        recovery_action(gpu, new, line) if new else Ended(recovery_action(gpu, RECOVER_IMEX, line))
    )


def _parse_sxid(start: Found, line: str) -> list[ProbeEvent]:
    line = line[start.start(1) :]
    found = _SXID.match(line)
    if not found or not (found[3] or int(found[2]) in _SWITCH_STOPPED):
        raise ProbeError(f"cannot read the line: {line}")
    number, detail = int(found[2]), found[3].lower()
    if detail.startswith(("severity ", "data {")):  # these add detail to another line
        return []
    stopped = number in _SWITCH_STOPPED or (number == _SWITCH_HOT and "shutting down" in detail)
    fatal = stopped or detail.startswith("fatal")
    listed_as = "sxid-fatal" if fatal else "sxid-nonfatal"
    return [host_fault("NVSwitch", str(number), line, pci_address(found[1]), listed_as=listed_as)]


def _off_the_bus(found: Found, line: str) -> list[RawFault]:
    return [xid(pci_address(found[1]), OFF_THE_BUS, line)]


def _unusable(found: Found, line: str) -> list[RawFault]:
    return [init_failed(pci_address(found[1]), line)]


def _start_failed(found: Found, line: str) -> list[RawFault]:
    fault = init_failed(pci_address(found[1]), line)
    return [fault if found[2] and found[2] not in _CALLERS_TROUBLE else _only_shown(fault)]


def _usable(found: Found, _: str) -> list[Ended]:
    return [Ended(init_failed(pci_address(found[1])))]


def _driver_error(_: Found, line: str) -> list[RawFault]:
    return [host_fault("GPU driver", "gpu-driver-error", line)]


_GPU = rf"NVRM: GPU (?:at )?(?:PCI:)?{PCI_ADDRESS}:?"
_THE_GPU = "NVRM: The NVIDIA GPU "
_BAD_REGION = "NVRM: This PCI I/O region "
MESSAGES = Messages(
    rules=(
        ("xid", r"NVRM: (Xid)\b", _parse_xid),
        ("sxid", r"(?:nvidia-nvswitch\d+: )?(SXid) \(", _parse_sxid),
        ("off the bus", rf"{_GPU} (?:GPU )?has fallen off the bus", _off_the_bus),
        ("off the bus", rf"{_THE_GPU}{PCI_ADDRESS}.* has (?:NVRM: )?fallen off the bus", _off_the_bus),
        ("adapter", rf"{_GPU} (?:RmInitAdapter|rm_init_adapter) failed(?:! \(\w+:(\w+):)?", _start_failed),
        ("adapter", rf"{_GPU} RmInitAdapter succeeded", _usable),
        ("vfio", rf"{_GPU} is already bound to vfio", _usable),
        ("power cables", rf"{_GPU} GPU does not have the necessary power cables", _unusable),
        ("interrupts", rf"{_GPU} No interrupts of any type", _unusable),
        ("region", rf"{_BAD_REGION}.* invalid: NVRM: BAR\d .*\(PCI:{PCI_ADDRESS}\)", _unusable),
        # These name no GPU, or may concern a display adapter that no job uses.
        ("adapter", r"NVRM: (?:RmInitAdapter|rm_init_adapter(?:\(\d+\))?) failed", _driver_error),
        ("not supported", rf"{_THE_GPU}.* is not supported", _driver_error),
        ("probe", r"nvidia(?:: probe of \S+| \S+: probe with driver nvidia) failed", _driver_error),
    ),
    prefix=r"NVRM:|nvidia-nvswitch\d",
    fault_prefix="NVRM|SXid",
    floods=(
        r"NVRM: Xid \([^)]*\): \d\d,",  # those whose text matters have three digits
        r"nvidia-nvswitch\d+: SXid \([^)]*\): \d+, (?:Non-fatal|Correctable),",
    ),
    multi_line=(
        MultiLine(_THE_GPU, "NVRM:", "off the bus|not supported", most_lines=3),
        MultiLine(_BAD_REGION, "NVRM:", r"\(PCI:.*\)", most_lines=2),
    ),
)  # fmt: skip
