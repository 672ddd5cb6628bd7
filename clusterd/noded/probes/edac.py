"""The memory controllers' error counters."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from clusterd.noded.probes import _sysfs
from clusterd.probing.machine import Machine, read_text
from clusterd.probing.probe import Probe, ProbeState, increase
from clusterd.probing.readings import AbsentError, ProbeError, Reading, host_fault

FOLDER = "/sys/devices/system/edac/mc"

_FILES = ("mc*/[cu]e_count", "mc*/*/dimm_ce_count", "mc*/*/dimm_label", "mc*/csrow*/ch*_ce_count")


def evaluate(values: Mapping[str, str], state: ProbeState) -> Reading:
    """Returns new errors. `values` is keyed by paths such as `mc0/dimm3/dimm_ce_count`."""
    faults, errors = [], []
    by_dimm = {path.partition("/")[0] for path in values if path.endswith("dimm_ce_count")}
    for path, value in values.items():
        controller = path.partition("/")[0]
        if not path.endswith("_count") or ("/csrow" in path and controller in by_dimm):
            continue
        try:
            if not (new := increase(state, path, _sysfs.number(value, path))):
                continue
        except ProbeError as error:
            errors.append(str(error))
            continue
        place = values.get(f"{path.rpartition('/')[0]}/dimm_label") or path
        message = f"{new} new errors: {place}"
        if path.endswith("ue_count"):
            faults.append(host_fault("Memory", "memory-uncorrected", message))
        else:
            fault = host_fault("Memory", "memory-corrected", message, place=path, count=new)
            # A controller's total spans its DIMMs, so it counts against none of them.
            faults.append(replace(fault, counts=path.count("/") > 1))
    return Reading(events=[*sorted(faults, key=lambda fault: not fault.counts)], errors=errors[:3])


def read_saved(text: str) -> Reading | None:
    files = r"(?:[cu]e_count|\w+/dimm_ce_count|\w+/dimm_label|csrow\d+/ch\d+_ce_count)"
    values = {path: value for path, value in _sysfs.listed(text, rf"\b(mc\d+/{files})")}  # noqa: C416
    return evaluate(values, dict.fromkeys(values, 0)) if values else None


def _value(path: Path) -> str:
    """A counter that cannot be read is an error of its own, and hides no other."""
    try:
        return read_text(path)
    except OSError as error:
        return f"({error.strerror})"


class Edac(Probe):
    period = 30

    def read(self, state: ProbeState) -> Reading:
        folder = self.machine.path(FOLDER)
        paths = [path for pattern in _FILES for path in sorted(folder.glob(pattern))]
        values = {str(path.relative_to(folder)): _value(path) for path in paths}
        if not any(path.endswith("_count") for path in values):
            raise ProbeError(f"no counters in {folder}")
        return evaluate(values, state)


def find(machine: Machine) -> list[Probe]:
    if not any(machine.path(FOLDER).glob("mc[0-9]*")):
        raise AbsentError(f"no memory controller in {FOLDER}")
    return [Edac(machine)]
