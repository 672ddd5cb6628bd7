"""The calls of `libdcmi.so`, the Ascend driver's management library."""

import ctypes
from contextlib import suppress
from ctypes import byref, c_int, c_uint
from typing import Any, NamedTuple

from clusterd.probing.machine import Machine
from clusterd.probing.readings import AbsentError, ProbeError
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


class Library:
    """Hides which of its two interfaces the library has."""

    def __init__(self, machine: Machine) -> None:
        self._library = load(machine)
        self._version = 0
        self._ids: dict[tuple[int, ...], str] = {}

    @property
    def default_model(self) -> str:
        return "" if self._version == 1 else "Ascend950"

    def cards(self) -> list[int]:
        """In the second interface, each is one chip."""
        self._version = self._version or self._initialise()
        count, cards = c_int(), (c_int * MAX_CARDS)()
        if self._version == 1:
            self._call("dcmi_get_card_list", byref(count), cards, MAX_CARDS)
        else:
            self._call("dcmiv2_get_device_list", cards, byref(count), MAX_CARDS)
        return cards[: _bounded(count, MAX_CARDS)]

    def handles(self, card: int) -> list[tuple[int, ...]]:
        if self._version != 1:
            return [(card,)]
        count = c_int()
        try:
            self._call("dcmi_get_device_num_in_card", card, byref(count))
        except CallError as error:
            if error.status not in (NOT_READY, NO_DEVICE):
                raise
            return []
        return [(card, chip) for chip in range(_bounded(count, MAX_CARDS))]

    def chip(self, handle: tuple[int, ...]) -> Chip:
        """Caches the id, since a failing chip may stop answering."""
        if handle not in self._ids:
            logical, physical = c_int(), c_uint(handle[0])
            if self._version == 1:
                self._call("dcmi_get_device_logic_id", byref(logical), *handle)
                self._call("dcmi_get_device_phyid_from_logicid", logical.value, byref(physical))
            else:
                self._optional("dcmiv2_get_chip_phy_id_by_dev_id", *handle, byref(physical))
            self._ids[handle] = str(physical.value)
        return Chip(self._ids[handle], handle)

    def health(self, chip: Chip) -> _common.Health:
        health = c_uint()
        function = "dcmi_get_device_health" if self._version == 1 else "dcmiv2_get_device_health"
        self._call(function, *chip.handle, byref(health))
        if health.value > max(_common.Health):
            raise ProbeError(f"unknown health {health.value:#x}")
        return _common.Health(health.value)

    def codes(self, chip: Chip) -> list[str]:
        first, count, codes = self._version == 1, c_int(), (c_uint * MAX_CODES)()
        function = "dcmi_get_device_errorcode_v2" if first else "dcmiv2_get_device_error_code_list"
        self._call(function, *chip.handle, byref(count), codes, MAX_CODES)
        return [f"{code:08X}" for code in codes[: _bounded(count, MAX_CODES)] if code]

    def network_problem(self, chip: Chip) -> str:
        result = c_int()
        if self._version == 1:
            self._optional("dcmi_get_device_network_health", *chip.handle, byref(result))
        if result.value in _NETWORK_HEALTHY:
            return ""
        return _NETWORK_RESULTS.get(result.value, str(result.value))

    def model(self, chip: Chip) -> str:
        info = ctypes.create_string_buffer(1024)
        prefix = "dcmi" if self._version == 1 else "dcmiv2"
        self._optional(f"{prefix}_get_device_chip_info", *chip.handle, info)
        return info.raw[_CHIP_NAME].partition(b"\0")[0].decode(errors="replace")

    def _initialise(self) -> int:
        try:
            self._call("dcmi_init")
        except CallError:
            if not hasattr(self._library, "dcmiv2_init"):
                raise
            self._call("dcmiv2_init")
            return 2
        return 1

    def _call(self, function: str, *arguments: Any) -> None:
        if not hasattr(self._library, function):
            raise CallError(function, UNSUPPORTED)
        if status := getattr(self._library, function)(*arguments):
            raise CallError(function, status)

    def _optional(self, function: str, *arguments: Any) -> None:
        try:
            self._call(function, *arguments)
        except CallError as error:
            if error.status != UNSUPPORTED:
                raise


def _bounded(count: c_int, limit: int) -> int:
    if not 0 <= count.value <= limit:
        raise ProbeError(f"the driver gave a count of {count.value}, for a list of {limit}")
    return count.value
