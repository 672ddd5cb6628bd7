"""The active alarms of Huawei's BMC."""

import re
import struct

from clusterd.core.model.faults import Part
from clusterd.probing import ipmi
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import AbsentError, Family, ProbeError, RawFault, Reading

HUAWEI = 2011  # its IANA enterprise number
MAX_PAGES = 100

_MAKER = HUAWEI.to_bytes(3, "little")
_HEADER = struct.Struct("<3sHBx")  # maker, alarms in all, alarms in this reply
_ALARM = struct.Struct("<I4xBBB4x")  # code, severity, component type, component id
_UNITS = [str(number) for number in range(256)]  # a component's id is one byte
_COMPONENTS = {
    0x00: "CPU",
    0x01: "Memory",
    0x02: "Disk",
    0x03: "PSU",
    0x04: "Fan",
    0x05: "Disk BP",
    0x06: "RAID Card",
    0x08: "PCIe Card",
    0x0D: "NIC",
    0x0F: "PCIe Riser",
    0x10: "Mainboard",
    0x12: "Chassis",
    0x24: "CPU Board",
    0x28: "Cable",
    0x29: "Port",
    0x2C: "System",
    0x56: "NPU",
}


def parse(text: str) -> tuple[int, list[RawFault]]:
    """Returns the number of alarms in all, and those in this reply.

    The reply is as `ipmitool raw` prints it, with or without the completion code.
    """
    try:
        reply = bytes.fromhex(text).removeprefix(b"\0")
        maker, total, count = _HEADER.unpack_from(reply)
    except (ValueError, struct.error):
        raise ProbeError(f"unknown or cut-off reply: {text[:200]}") from None
    body = reply[_HEADER.size :]
    if maker != _MAKER or len(body) != count * _ALARM.size:
        raise ProbeError(f"unknown or cut-off reply: {text[:200]}")
    alarms = [
        RawFault(
            f"{code:08X}",
            Part.HOST,
            str(number),
            _COMPONENTS.get(kind, f"Component {kind:#04x}"),
            f"BMC alarm of severity {severity}",
            family=Family.NODE,
        )
        for code, severity, kind, number in _ALARM.iter_unpack(body)
    ]
    return total, alarms


def read_saved(text: str) -> Reading | None:
    if not re.match(r"\s*(?:00\s+)?db\s+07\s+00\b", text, re.I):
        return None
    total, alarms = parse(text)
    rest = f"the BMC has {total} alarms, and this reply holds {len(alarms)}"
    return Reading(alarms, errors=[rest] if len(alarms) < total else [])


class Alarms(Probe):
    period = 60
    timeout = 60
    _identified = False

    def read(self, state: ProbeState) -> Reading:
        if not self._identified:
            self._identify()
        alarms: list[RawFault] = []
        try:
            self._list(alarms)
        except ProbeError as error:  # the pages that were read still count, and clear nothing
            return Reading(alarms, errors=[str(error)], unread=set(_UNITS))
        return Reading(alarms)

    def _list(self, alarms: list[RawFault]) -> None:
        for _ in range(MAX_PAGES):
            index = len(alarms).to_bytes(2, "little")
            request = b"\x30\x94" + _MAKER + b"\x40\x00" + index + b"\x0e\xff"
            words = (f"{byte:#04x}" for byte in request)
            total, page = parse(ipmi.ask(self.machine, self.timeout, "raw", *words))
            alarms += page
            if len(alarms) >= total:
                return
            if not page:
                break
        raise ProbeError(f"the BMC gave only {len(alarms)} of its {total} alarms")

    def _identify(self) -> None:
        """Checks the maker first: Huawei's request could mean anything to another BMC."""
        info = ipmi.ask(self.machine, self.timeout, "mc", "info")
        maker = re.search(r"Manufacturer ID\s*:\s*(\d{1,9})", info)
        if not maker:
            raise ProbeError(f"ipmitool mc info names no manufacturer: {info[:200]}")
        if int(maker[1]) != HUAWEI:
            raise AbsentError("the BMC is not Huawei's")
        self._identified = True


def find(machine: Machine) -> list[Probe]:
    ipmi.require(machine)
    return [Alarms(machine)]
