"""The memory controllers' error counters."""

from collections.abc import Mapping

from msgspec.structs import replace

from clusterd.noded.probes import _sysfs
from clusterd.probing.machine import Machine, read_text
from clusterd.probing.probe import Memory, Probe, increase
from clusterd.probing.readings import AbsentError, ProbeError, Reading, Sign, host

FOLDER = "/sys/devices/system/edac/mc"

_FILES = ("mc*/[cu]e_count", "mc*/*/dimm_ce_count", "mc*/*/dimm_label", "mc*/csrow*/ch*_ce_count")


def judge(values: Mapping[str, str], memory: Memory) -> list[Sign]:
    """`values` are by path below the folder, such as `mc0/dimm3/dimm_ce_count`."""
    signs = []
    by_dimm = {path.partition("/")[0] for path in values if path.endswith("dimm_ce_count")}
    for path, value in values.items():
        controller = path.partition("/")[0]
        if not path.endswith("_count") or ("/csrow" in path and controller in by_dimm):
            continue
        if not (new := increase(memory, path, _sysfs.number(value, path))):
            continue
        place = values.get(f"{path.rpartition('/')[0]}/dimm_label") or path
        if path.endswith("ue_count"):
            signs.append(host("Memory", "memory-uncorrected", f"{new} new errors: {place}"))
        else:
            sign = host("Memory", "memory-corrected", f"{new} new errors: {place}", place=path)
            # A controller's total spans its DIMMs, so it counts against none of them.
            signs.append(replace(sign, count=new, counts=path.count("/") > 1))
    return sorted(signs, key=lambda sign: not sign.counts)


def read_saved(text: str) -> Reading | None:
    files = r"(?:[cu]e_count|\w+/dimm_ce_count|\w+/dimm_label|csrow\d+/ch\d+_ce_count)"
    values = {path: value for path, value in _sysfs.listed(text, rf"\b(mc\d+/{files})")}  # noqa: C416
    return Reading(events=tuple(judge(values, dict.fromkeys(values, 0)))) if values else None


class Edac(Probe):
    name = "edac"
    period = 30

    def read(self, memory: Memory) -> Reading:
        folder = self.machine.path(FOLDER)
        paths = [path for pattern in _FILES for path in sorted(folder.glob(pattern))]
        values = {str(path.relative_to(folder)): read_text(path) for path in paths}
        if not any(path.endswith("_count") for path in values):
            raise ProbeError(f"no counters in {folder}")
        return Reading(events=tuple(judge(values, memory)))


def find(machine: Machine) -> list[Probe]:
    if not any(machine.path(FOLDER).glob("mc[0-9]*")):
        raise AbsentError(f"no memory controller in {FOLDER}")
    return [Edac(machine)]
