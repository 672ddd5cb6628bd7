"""AMD's GPUs, their error counters and their bad pages, from the driver's files in sysfs."""

import re
from pathlib import Path

from clusterd.core.model.faults import Device
from clusterd.probing.kernel import pci_address
from clusterd.probing.machine import Machine, read_text
from clusterd.probing.probe import Probe, ProbeState, increase
from clusterd.probing.readings import AbsentError, ProbedDevice, ProbeError, Reading
from clusterd.vendors.amd import VENDOR, faults, sysfs

_COUNTS = re.compile(r"^([ucd]e): (\d+)$", re.M)
_PAGE = re.compile(r"0x[0-9a-f]+ : 0x[0-9a-f]+ : ([RPF])")


def _bound(machine: Machine) -> dict[str, Path]:
    folders = sorted(machine.path(sysfs.DRIVER).glob("*:*:*.*"))
    return {pci_address(f.name): f for f in folders if sysfs.is_accelerator(f)}


def _answers(folder: Path) -> bool:
    """A GPU that has left the bus keeps its files, but its command register reads as all ones."""
    if sysfs.optional(folder / "power/runtime_status") == "suspended":  # a read would wake it
        return True
    with (folder / "config").open("rb", buffering=0) as config:
        return config.read(6)[4:] != b"\xff\xff"


def _count_errors(path: Path, gpu: str, baseline: ProbeState, reading: Reading) -> None:
    text = read_text(path)
    if not (counts := _COUNTS.findall(text)):
        raise ProbeError(text[:80] or "it is empty")
    block = path.name.removeprefix("aca_").removesuffix("_err_count")
    for kind, count in counts:
        if new := increase(baseline, f"{path.name} {kind}", int(count)):
            message = f"{new} new in the {block} block, {count} in all"
            reading.events.append(faults.ras_error(kind, block, gpu, message))


def _find_bad_pages(path: Path, gpu: str, _: ProbeState, reading: Reading) -> None:
    text = read_text(path)
    flags = _PAGE.findall(text)
    reading.conditions += faults.bad_pages(gpu, flags.count("P"), flags.count("F"))
    if len(flags) != len(text.splitlines()):
        raise ProbeError("a line is of an unknown form")


# Drivers that use the accelerator check architecture name the counters `aca_<block>`.
_FILES = {
    "*_err_count": _count_errors,
    "aca_*": _count_errors,
    "gpu_vram_bad_pages": _find_bad_pages,
}


def _examine(folder: Path, gpu: str, baseline: ProbeState, reading: Reading) -> None:
    try:
        if not _answers(folder):
            reading.conditions.append(faults.fault("amdgpu-unresponsive", gpu, "it reads as ones"))
            reading.unread.add(gpu)
            return
    except OSError as error:
        reading.mark_unread(gpu, f"GPU {gpu}, config: {error.strerror}")
    for pattern, read in _FILES.items():
        for path in sorted(folder.glob(f"ras/{pattern}")):
            try:
                read(path, gpu, baseline, reading)
            except (OSError, ProbeError) as error:
                cause = getattr(error, "strerror", error)
                reading.mark_unread(gpu, f"GPU {gpu}, {path.name}: {cause}")


class Amdgpu(Probe):
    period = 30  # each counter costs a call to the firmware, and the kernel log tells at once

    def read(self, state: ProbeState) -> Reading:
        machine = self.machine
        if not machine.path(sysfs.DRIVER).is_dir():
            raise AbsentError("the amdgpu driver is not loaded")
        bound = _bound(machine)
        reading = Reading(if_missing=faults.fault("amdgpu-lost", "", "sysfs no longer lists it"))
        reading.devices = self._identify(bound)
        for gpu, folder in bound.items():
            _examine(folder, gpu, state.setdefault(gpu, {}), reading)
        for gpu in sorted(state.keys() - bound.keys()):
            if any(machine.path(sysfs.DEVICES).glob(f"{gpu}.*")):  # as for an upgrade, or a guest
                reading.mark_unread(gpu, f"GPU {gpu} is not bound to amdgpu")
        return reading

    def _identify(self, bound: dict[str, Path]) -> list[ProbedDevice]:
        nodes = sysfs.compute_nodes(self.machine)
        names = sysfs.names(self.machine, nodes)
        # A launcher names its GPUs by HIP's indexes, which need not follow the addresses.
        order = [*(address for address, _ in nodes), *bound]
        known = {seen.unit: seen.device for seen in self.machine.devices}
        found = []
        for gpu, folder in bound.items():
            before = known.get(gpu, Device(""))
            unique = sysfs.optional(folder / "unique_id")
            uuid = f"GPU-{unique}" if unique else before.uuid  # as ROCm spells it
            model = sysfs.optional(folder / "product_name") or before.model
            serial = sysfs.optional(folder / "serial_number") or before.serial
            index = str(order.index(gpu))
            device = Device(index, model, gpu, VENDOR.resource, uuid=uuid, serial=serial)
            found.append(ProbedDevice(device, gpu, dict.fromkeys(names[gpu], "")))
        return sorted(found, key=lambda seen: int(seen.device.id))


def find(machine: Machine) -> list[Probe]:
    # After a restart the last GPU may be gone, and it must still be missed.
    known = any(seen.device.resource == VENDOR.resource for seen in machine.devices)
    if not (known or _bound(machine)):
        raise AbsentError(f"no accelerator in {sysfs.DRIVER}")
    return [Amdgpu(machine)]
