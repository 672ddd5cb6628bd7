"""Reads a saved `nvidia-smi -q`, or what that printed when it failed."""

import re

from msgspec.structs import replace

from clusterd.core.model.faults import Device
from clusterd.probing.kernel import PCI_ADDRESS, pci_address
from clusterd.probing.readings import QUERIED, ProbedDevice, Reading
from clusterd.times import DAY
from clusterd.vendors.nvidia import VENDOR
from clusterd.vendors.nvidia.probes import _smi_formats
from clusterd.vendors.nvidia.probes._health import LOST, RESET_REQUIRED, Health, fault, judge
from clusterd.vendors.nvidia.probes._smi_formats import Field

_TITLE = re.compile("NVSMI LOG|<nvidia_smi_log", re.I)
_NO_HANDLE = re.compile(
    rf"Unable to determine the device handle for GPU ?(?:\d+: )?(?:{PCI_ADDRESS}|(\d+))?: *(.*)",
    re.I,
)
_NO_DRIVER = re.compile(
    r"^[ \t]*(Failed to initialize NVML.*|NVIDIA-SMI (?:has failed|couldn't find).*"
    r"|No devices were found)",
    re.I | re.M,
)
_LOST = re.compile(r"GPU is lost|fallen off the bus", re.I)
_NEEDS_RESET = re.compile(r"GPU requires (?:reset|restart)", re.I)
_UNKNOWN_ERROR = re.compile(r"Unknown Error", re.I)
_NOT_GIVEN = re.compile(r"\[?(?:N/A|Not Supported|.*deprecated.*)\]?", re.I)

_YES = {"no": 0, "yes": 1}
_ACTIVE = {"not active": 0, "active": 1}
_ACTIONS = {
    "none": 0,
    "reset": 1,
    "gpu reset": 1,
    "reboot": 2,
    "node reboot": 2,
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
    "bus reset": 6,
    "system reboot": 7,
}
_REASON = r"(?:clocks \w+ reason )?"
# How a field's path ends, in the text or the XML, and its words. One without words is a count.
_FIELDS: dict[str, tuple[str, dict[str, int]]] = {
    "action": ("gpu recovery action", _ACTIONS),
    "reset": ("reset required", _YES),
    "drain": ("drain and reset recommended", _YES),
    "remap": ("remapped rows/pending|remapped row pending|(?:channel|tpc) repair pending", _YES),
    "failed": ("remapping failure occurred|remapped row failure|unrepairable memory", _YES),
    "retirement": (
        "retired pages/(?:.*/)?pending|pending (?:page )?(?:blacklist|retirement)",
        _YES,
    ),
    "worn": ("sram threshold exceeded", _YES),
    "uncorrected": (r"volatile/(?:[sd]ram uncorrectable[^/]*|double bit/total)", {}),
    "hardware": (f"{_REASON}hw slowdown", _ACTIVE),
    "thermal": (f"{_REASON}hw thermal slowdown", _ACTIVE),
    "brake": (f"{_REASON}hw power brake slowdown", _ACTIVE),
}
_PATH = re.compile(
    f"(?:^|/)(?:{'|'.join(f'(?P<{name}>{path})' for name, (path, _) in _FIELDS.items())})$"
)
# The same slowdowns have counters of time, under the same names.
_DURATION = re.compile(r"\d+ us", re.I)


def read(text: str) -> Reading | None:
    reading = Reading(errors=[found[1] for found in _NO_DRIVER.finditer(text)])
    reading.devices = []
    listing = _smi_formats.parse(text)
    # The lines before the first GPU's heading count only if they are the rest of another GPU.
    gpus = {bus: fs for bus, fs in listing.gpus.items() if bus != QUERIED or _has_health(fs)}
    is_listing = any(map(_has_health, gpus.values())) or _TITLE.search(text)
    for bus, fields in gpus.items() if is_listing else ():
        _examine(bus, fields, reading)
        if bus != QUERIED:
            # A paste may be of any GPU, so its place there is no index.
            model, uuid = _value(fields, "product name"), _value(fields, "gpu uuid", "uuid")
            device = Device(bus, model, "", VENDOR.resource, uuid=uuid)
            reading.devices.append(ProbedDevice(device, bus))
    for found in _NO_HANDLE.finditer(text):
        gpu = pci_address(found[1]) if found[1] else found[2] or QUERIED
        if _NEEDS_RESET.search(found[3]):
            reading.conditions.append(fault(RESET_REQUIRED, gpu, found[0]))
        elif _LOST.search(found[3]) or _UNKNOWN_ERROR.search(found[3]):
            reading.conditions.append(fault(LOST, gpu, found[0]))
        else:
            reading.errors.append(found[0])
    if listing.cut_off and is_listing:
        reading.errors.append(listing.cut_off)
    if is_listing and not (gpus or reading.conditions or reading.errors):
        reading.errors.append("it lists no GPU")
    # A file has no past, so a state that must last to count has lasted.
    reading.conditions = [replace(condition, age=DAY) for condition in reading.conditions]
    return reading if is_listing or reading.conditions or reading.errors else None


def _meaning(field: Field) -> str | None:
    """Returns the field's key in `_FIELDS`, if it has one."""
    if (field.path, field.value.lower()) == ("pending", "yes"):  # `grep` has dropped its heading
        return "remap"
    return found.lastgroup if (found := _PATH.search(field.path)) else None


def _has_health(fields: list[Field]) -> bool:
    return any(map(_meaning, fields))


def _value(fields: list[Field], *names: str) -> str:
    return next((value for path, value in fields if path.rpartition("/")[2] in names), "")


def _examine(gpu: str, fields: list[Field], reading: Reading) -> None:
    facts: dict[str, int] = {}
    counts: dict[str, int] = {}  # by path, since `-l` repeats them
    for field in fields:
        path, value = field
        label = path.rpartition("/")[2]
        name = _meaning(field)
        words = _FIELDS[name][1] if name else {}
        if label.startswith("unable to determine") or label in ("name", "process name"):
            continue  # another GPU's failure, or a name that a user chose
        if _LOST.search(value):
            reading.conditions.append(fault(LOST, gpu, f"{label}: {value}"))
        elif _NEEDS_RESET.search(value):
            reading.conditions.append(fault(RESET_REQUIRED, gpu, f"{label}: {value}"))
        elif name and value.lower() in words:
            facts[name] = max(facts.get(name, 0), words[value.lower()])
        elif name and not words and re.fullmatch(r"[0-9]{1,20}", value):
            counts[path] = int(value)
        elif _UNKNOWN_ERROR.search(value) or (
            name and not (_NOT_GIVEN.fullmatch(value) or _DURATION.fullmatch(value))
        ):
            reading.errors.append(f"GPU {gpu}: {label} is {value!r}")
    if not _has_health(fields):
        reading.errors.append(f"GPU {gpu}: these sections say nothing of its health")
    if facts.get("reset"):
        reading.conditions.append(fault(RESET_REQUIRED, gpu, "Reset Required: Yes"))
    if facts.get("worn"):
        reading.conditions.append(fault("gpu-sram-worn", gpu, "SRAM Threshold Exceeded: Yes"))
    bits = {"hardware": 0x08, "thermal": 0x40, "brake": 0x80}
    health = Health(
        action=facts.get("action") or facts.get("drain", 0) * _ACTIONS["drain and reset"],
        remap_pending=bool(facts.get("remap")),
        remap_failed=bool(facts.get("failed")),
        retirement_pending=bool(facts.get("retirement")),
        uncorrected=sum(counts.values()),
        clock_events=sum(bit for name, bit in bits.items() if facts.get(name)),
    )
    judge(gpu, health, {"ecc": 0}, reading)
