"""Saved output of `amd-smi list`, `metric --ecc` or `bad-pages`, with `--json`."""

import re

import msgspec

from clusterd.core.model.faults import Device
from clusterd.probing.kernel import PCI_ADDRESS, pci_address
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe
from clusterd.probing.readings import ProbedDevice, ProbeError, Reading
from clusterd.vendors.amd import VENDOR, faults

_COUNTS = {"ce": "correctable", "de": "deferred", "ue": "uncorrectable"}
_UNKNOWN = "N/A"

_Pages = list[object] | dict[str, object] | str  # one page has no list, and none is a sentence


class _Gpu(msgspec.Struct):
    gpu: int
    bdf: str = ""
    uuid: str = ""
    ecc: dict[str, int | str] | str | None = None
    retired: _Pages | None = None
    pending: _Pages | None = None
    un_res: _Pages | None = None


class _Wrapped(msgspec.Struct):
    gpu_data: list[_Gpu]


def _count(pages: _Pages | None) -> int:
    return len(pages) if isinstance(pages, list) else int(isinstance(pages, dict))


def _examine(gpu: _Gpu, reading: Reading) -> None:
    unit = str(gpu.gpu)
    counts = gpu.ecc if isinstance(gpu.ecc, dict) else {}
    for kind, word in _COUNTS.items():
        count = counts.get(f"total_{word}_count")
        if isinstance(count, int) and count:
            reading.events.append(faults.ras_error(kind, "", unit, f"{word} errors: {count}"))
    pages = faults.bad_pages(unit, _count(gpu.pending), _count(gpu.un_res))
    reading.events += pages  # a file cannot show whether they last, which a condition must
    if gpu.ecc is not None and not isinstance(counts.get("total_uncorrectable_count"), int):
        reading.errors.append(f"GPU {unit} has no error counts")
    if _UNKNOWN in (gpu.pending, gpu.un_res):
        reading.errors.append(f"GPU {unit} has no list of bad pages")


def read_saved(text: str) -> Reading | None:
    if not re.match(r'\s*(\{\s*"gpu_data":\s*)?\[\s*\{\s*"gpu":\s*\d', text):
        return None
    try:
        listed = msgspec.json.decode(text, type=list[_Gpu] | _Wrapped)
    except msgspec.DecodeError as error:
        raise ProbeError(f"cannot read the output of amd-smi: {error}") from None
    reading, devices = Reading(), []
    for gpu in listed.gpu_data if isinstance(listed, _Wrapped) else listed:
        if gpu == _Gpu(gpu.gpu):
            raise ProbeError("pass the output of `amd-smi list`, `metric --ecc` or `bad-pages`")
        bus = pci_address(gpu.bdf) if re.fullmatch(PCI_ADDRESS, gpu.bdf, re.I) else ""
        uuid = "" if gpu.uuid == _UNKNOWN else gpu.uuid
        device = Device(str(gpu.gpu), "", bus, VENDOR.resource, uuid=uuid)
        devices.append(ProbedDevice(device, device.id))
        _examine(gpu, reading)
    reading.devices = devices
    return reading


def find(_: Machine) -> list[Probe]:
    return []  # on the machine itself, `amdgpu` reads the same from sysfs
