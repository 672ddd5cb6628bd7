"""NVIDIA's Xid and SXid errors in the kernel log. NVML reports Xids with the same functions."""

import re

from msgspec.structs import replace

from clusterd.core.model.faults import Level, Part
from clusterd.probing.kernel import PCI_ADDRESS, Found, Messages, MultiLine, pci_address
from clusterd.probing.readings import Ended, Family, ProbeError, ProbeEvent, RawFault, WasReset

OFF_THE_BUS = 79
RECOVERY_ACTION = 154
NVLINK_ERRORS = range(144, 151)
RESET_ACTIONS = (1, 4, 6)  # only a reset ends these

_ACTIONS = {2: "xid-reboot", 4: "xid-drain-and-reset", 7: "xid-reboot"}
_XID = re.compile(rf"Xid\s*\((?:PCI:)?{PCI_ADDRESS}[^)]*\):\s*(\d{{1,4}})(?:,|\s)(.*)", re.I)
_SXID = re.compile(rf"SXid\s*\((?:PCI:)?{PCI_ADDRESS}\):\s*(\d{{1,6}}),\s*(.*)", re.I)
_PROCESS = re.compile(r"^\s*pid=[^,]*,(?:\s*name=[^,]*,)?")
_SEVERITY = re.compile(r"\b(non-?)?fatal\b", re.I)
_CHANGE = re.compile(r"from\s+0x([0-9a-f]+)\b.*\bto\s+0x([0-9a-f]+)\b", re.I)


def xid(gpu: str, number: int, message: str) -> RawFault:
    fault = RawFault(str(number), Part.DEVICE, gpu, message=message, family=Family.XID)
    return replace(fault, if_unlisted=Level.NOT_HANDLE)


def recovery_action(gpu: str, action: int, message: str) -> RawFault:
    fault = xid(gpu, RECOVERY_ACTION, message)
    return replace(fault, listed_as=_ACTIONS.get(action, ""), replaces=True)


def _parse_xid(_: Found, line: str) -> list[ProbeEvent]:
    found = _XID.match(line)
    if not found:
        raise ProbeError(f"cannot read the line: {line}")
    gpu, number, detail = pci_address(found[1]), int(found[2]), _PROCESS.sub("", found[3])
    if number == RECOVERY_ACTION:
        change = _CHANGE.search(detail)
        if not change:
            raise ProbeError(f"no recovery action in the line: {line}")
        old, new = int(change[1], 16), int(change[2], 16)
        if new:
            return [recovery_action(gpu, new, line)]
        return [WasReset(gpu) if old in RESET_ACTIONS else Ended(xid(gpu, number, line))]
    fault = xid(gpu, number, line)
    if number in NVLINK_ERRORS:
        severity = _SEVERITY.search(detail)
        if not severity and len(detail.split()) < 3:
            raise ProbeError(f"the line is cut off: {line}")
        if severity and severity[1]:
            return [replace(fault, listed_as="xid-nonfatal")]
    return [fault]


def _parse_sxid(_: Found, line: str) -> list[ProbeEvent]:
    found = _SXID.match(line)
    if found and (severity := _SEVERITY.match(found[3])):
        listed_as = "sxid-nonfatal" if severity[1] else "sxid-fatal"
        code, switch = str(int(found[2])), pci_address(found[1])
        return [RawFault(code, Part.HOST, switch, "NVSwitch", line, listed_as=listed_as)]
    if found and len(found[3].split()) > 1:  # `Severity …` and `Data …` add detail to another line
        return []
    raise ProbeError(f"cannot read the line: {line}")


def _off_the_bus(found: Found, line: str) -> list[RawFault]:
    return [xid(pci_address(found[1]), OFF_THE_BUS, line)]


_FALLEN = "fallen off the bus"
MESSAGES = Messages(
    rules=(
        ("xid", r"(?<=NVRM: )Xid\b", _parse_xid),
        ("sxid", r"\bSXid \(", _parse_sxid),
        ("off the bus", rf"NVRM: GPU (?:at )?(?:PCI:)?{PCI_ADDRESS}:? .*{_FALLEN}", _off_the_bus),
        ("off the bus", rf"NVRM: The NVIDIA GPU {PCI_ADDRESS}.*{_FALLEN}", _off_the_bus),
    ),
    prefix=r"NVRM:|nvidia-nvswitch\d",
    fault_prefix="NVRM|SXid",
    multi_line=(MultiLine("nvrm: the nvidia gpu ", "nvrm:", "off the bus", most_lines=3),),
)
