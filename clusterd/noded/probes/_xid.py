"""NVIDIA's Xid and SXid errors, as the kernel log and NVML give them."""

import re

from msgspec.structs import replace

from clusterd.codes import NVSWITCH, Family
from clusterd.core.model.faults import Level, Part
from clusterd.noded.readings import Ended, Happening, ProbeError, Sign, WasReset

OFF_THE_BUS = 79
RECOVERY_ACTION = 154
NVLINK_ERRORS = range(144, 151)
RESET_ACTIONS = (1, 4, 6)  # only a reset ends these

ADDRESS = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?"
_ACTIONS = {2: "xid-reboot", 4: "xid-drain-and-reset", 7: "xid-reboot"}
_XID = re.compile(rf"Xid\s*\((?:PCI:)?{ADDRESS}[^)]*\):\s*(\d{{1,4}})(?:,|\s)(.*)", re.I)
_SXID = re.compile(rf"SXid\s*\((?:PCI:)?{ADDRESS}\):\s*(\d{{1,6}}),\s*(.*)", re.I)
_PROCESS = re.compile(r"^\s*pid=[^,]*,(?:\s*name=[^,]*,)?")
_SEVERITY = re.compile(r"\b(non-?)?fatal\b", re.I)
_CHANGE = re.compile(r"from\s+0x([0-9a-f]+)\b.*\bto\s+0x([0-9a-f]+)\b", re.I)


def address(text: str) -> str:
    """One spelling for a PCI address: `0000:9b:00`."""
    *domain, bus, device = (int(part, 16) for part in text.partition(".")[0].split(":"))
    return f"{domain[0] if domain else 0:04x}:{bus:02x}:{device:02x}"


def xid(gpu: str, number: int, message: str) -> Sign:
    sign = Sign(str(number), Part.DEVICE, gpu, message=message, family=Family.XID)
    return replace(sign, if_unlisted=Level.NOT_HANDLE)


def recovery_action(gpu: str, action: int, message: str) -> Sign:
    sign = xid(gpu, RECOVERY_ACTION, message)
    return replace(sign, listed_as=_ACTIONS.get(action, ""), replaces=True)


def parse_xid(line: str) -> list[Happening]:
    found = _XID.match(line)
    if not found:
        raise ProbeError(f"cannot read the line: {line}")
    gpu, number, detail = address(found[1]), int(found[2]), _PROCESS.sub("", found[3])
    if number == RECOVERY_ACTION:
        change = _CHANGE.search(detail)
        if not change:
            raise ProbeError(f"no recovery action in the line: {line}")
        old, new = int(change[1], 16), int(change[2], 16)
        if new:
            return [recovery_action(gpu, new, line)]
        return [WasReset(gpu) if old in RESET_ACTIONS else Ended(xid(gpu, number, line))]
    sign = xid(gpu, number, line)
    if number in NVLINK_ERRORS:
        severity = _SEVERITY.search(detail)
        if not severity and len(detail.split()) < 3:
            raise ProbeError(f"the line is cut off: {line}")
        if severity and severity[1]:
            return [replace(sign, listed_as="xid-nonfatal")]
    return [sign]


def parse_sxid(line: str) -> list[Happening]:
    found = _SXID.match(line)
    if found and (severity := _SEVERITY.match(found[3])):
        listed_as = "sxid-nonfatal" if severity[1] else "sxid-fatal"
        code, switch = str(int(found[2])), address(found[1])
        return [Sign(code, Part.HOST, switch, NVSWITCH, line, listed_as=listed_as)]
    if found and len(found[3].split()) > 1:  # `Severity …` and `Data …` add detail to another line
        return []
    raise ProbeError(f"cannot read the line: {line}")
