"""Ascend chips, through the driver's management library."""

import ctypes
from contextlib import suppress
from ctypes import byref, c_int, c_uint
from typing import Any, NamedTuple

from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import AbsentError, ProbedDevice, ProbeError, RawFault, Reading
from clusterd.vendors.ascend.probes import _common

MAX_CARDS = 64
MAX_CODES = 128
NOT_READY, NO_DEVICE, UNSUPPORTED = -8012, -8008, -8255

_FOLDERS = ("/usr/local/dcmi", "/usr/local/Ascend/driver/lib64/driver")
_NETWORK_HEALTHY = (0, 6)
_NETWORK_RESULTS = {
    1: "socket failed",
    2: "timeout",
    3: "unreachable",
    4: "time exceeded",
    5: "fault",
    7: "thread error",
    8: "address being set",
}
_CHIP_NAME = slice(32, 64)  # in both versions of the chip information, after its type


class CallError(ProbeError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} returned {status}")
        self.status = status


class Chip(NamedTuple):
    id: str
    handle: tuple[int, ...]  # card and chip, or the one id of the second interface


def load(machine: Machine) -> ctypes.CDLL:
    for name in (*(str(machine.path(f"{f}/libdcmi.so")) for f in _FOLDERS), "libdcmi.so"):
        with suppress(OSError):
            return ctypes.CDLL(name)
    raise AbsentError("libdcmi.so cannot be loaded")


class Dcmi(Probe):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._library = load(machine)
        self._version = 0
        self._ids: dict[tuple[int, ...], str] = {}
        self._described: dict[Chip, ProbedDevice] = {}

    def read(self, state: ProbeState) -> Reading:
        self._version = self._version or self._initialise()
        reading = Reading(if_missing=_common.LOST)
        chips = self._list_chips(reading.errors) if self._version == 1 else self._list_devices()
        if not chips and not state:
            raise ProbeError("; ".join(reading.errors) or "the driver lists no chip")
        if reading.errors:  # while a card cannot be listed, its chips are unknown rather than lost
            reading.unread = set(state) - {chip.id for chip in chips}
        for chip in chips:
            state[chip.id] = True
            try:
                reading.conditions += self._examine(chip)
            except ProbeError as error:
                reading.mark_unread(chip.id, f"chip {chip.id}: {error}")
        reading.devices = [self._describe(chip) for chip in chips]
        return reading

    def _call(self, function: str, *arguments: Any) -> None:
        if not hasattr(self._library, function):
            raise CallError(function, UNSUPPORTED)
        if status := getattr(self._library, function)(*arguments):
            raise CallError(function, status)

    def _initialise(self) -> int:
        try:
            self._call("dcmi_init")
        except CallError:
            if not hasattr(self._library, "dcmiv2_init"):
                raise
            self._call("dcmiv2_init")
            return 2
        return 1

    def _list_chips(self, errors: list[str]) -> list[Chip]:
        count, cards = c_int(), (c_int * MAX_CARDS)()
        self._call("dcmi_get_card_list", byref(count), cards, MAX_CARDS)
        chips = []
        for card in cards[: _bounded(count, MAX_CARDS)]:
            try:
                self._call("dcmi_get_device_num_in_card", card, byref(count))
                for chip in range(_bounded(count, MAX_CARDS)):
                    chips.append(Chip(self._physical_id(card, chip), (card, chip)))
            except ProbeError as error:
                if not (isinstance(error, CallError) and error.status in (NOT_READY, NO_DEVICE)):
                    errors.append(f"card {card}: {error}")
        return chips

    def _physical_id(self, card: int, chip: int) -> str:
        """Caches the id, since a failing chip may stop answering."""
        if (card, chip) not in self._ids:
            logical, physical = c_int(), c_uint()
            try:
                self._call("dcmi_get_device_logic_id", byref(logical), card, chip)
                self._call("dcmi_get_device_phyid_from_logicid", logical.value, byref(physical))
            except CallError as error:
                raise ProbeError(str(error)) from None
            self._ids[card, chip] = str(physical.value)
        return self._ids[card, chip]

    def _list_devices(self) -> list[Chip]:
        count, devices = c_int(), (c_int * MAX_CARDS)()
        self._call("dcmiv2_get_device_list", devices, byref(count), MAX_CARDS)
        listed = devices[: _bounded(count, MAX_CARDS)]
        for device in listed:
            if (device,) not in self._ids:
                physical = c_uint(device)
                self._optional("dcmiv2_get_chip_phy_id_by_dev_id", device, byref(physical))
                self._ids[device,] = str(physical.value)
        return [Chip(self._ids[device,], (device,)) for device in listed]

    def _examine(self, chip: Chip) -> list[RawFault]:
        first = self._version == 1
        health, count, codes = c_uint(), c_int(), (c_uint * MAX_CODES)()
        try:
            function = "dcmi_get_device_health" if first else "dcmiv2_get_device_health"
            self._call(function, *chip.handle, byref(health))
        except CallError as error:
            if error.status == NOT_READY:
                return [_common.lost(chip.id)]
            raise
        if health.value > max(_common.Health):
            raise ProbeError(f"unknown health {health.value:#x}")
        function = "dcmi_get_device_errorcode_v2" if first else "dcmiv2_get_device_error_code_list"
        self._call(function, *chip.handle, byref(count), codes, MAX_CODES)
        active = [f"{code:08X}" for code in codes[: _bounded(count, MAX_CODES)] if code]
        faults = _common.faults(chip.id, _common.Health(health.value), active)
        result = c_int()
        if first:
            self._optional("dcmi_get_device_network_health", *chip.handle, byref(result))
        if result.value not in _NETWORK_HEALTHY:
            cause = _NETWORK_RESULTS.get(result.value, str(result.value))
            faults.append(_common.network_check(chip.id, cause))
        return faults

    def _optional(self, function: str, *arguments: Any) -> None:
        try:
            self._call(function, *arguments)
        except CallError as error:
            if error.status != UNSUPPORTED:
                raise

    def _describe(self, chip: Chip) -> ProbedDevice:
        if chip not in self._described:
            info = ctypes.create_string_buffer(1024)
            prefix = "dcmi" if self._version == 1 else "dcmiv2"
            fallback = "" if self._version == 1 else "Ascend950"
            try:
                self._optional(f"{prefix}_get_device_chip_info", *chip.handle, info)
            except CallError:
                return _common.seen(chip.id, fallback)
            model = info.raw[_CHIP_NAME].partition(b"\0")[0].decode(errors="replace")
            self._described[chip] = _common.seen(chip.id, model or fallback)
        return self._described[chip]


def _bounded(count: c_int, limit: int) -> int:
    if not 0 <= count.value <= limit:
        raise ProbeError(f"the driver gave a count of {count.value}, for a list of {limit}")
    return count.value


def find(machine: Machine) -> list[Probe]:
    return [Dcmi(machine)]
