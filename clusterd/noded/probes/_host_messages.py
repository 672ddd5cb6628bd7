"""The kernel's own messages: memory, machine checks, NICs, file systems and stuck tasks."""
# ruff: noqa: E501

from msgspec.structs import replace

from clusterd.probing.kernel import PCI_ADDRESS, Found, Messages, MultiLine, Rule
from clusterd.probing.readings import Ended, ProbeEvent, RawFault, host_fault

UNCORRECTED_BIT = 1 << 61
CONTEXT_CORRUPT_BIT = 1 << 57

_DISK = r"([\w.!-]{1,64})"
_HARDWARE = r"\[Hardware Error\]: +"
# The kernel numbers the firmware's records, except those that it finds at boot (BERT).
_FIRMWARE = rf"(\{{\d+\}})? ?{_HARDWARE}"
_SECTION = rf"{_FIRMWARE}Error \d+, type: (\w+)"


def _plain(component: str, code: str) -> Rule:
    """Makes a rule for a host fault. The pattern's first group, if any, names the unit."""
    return lambda found, line: [host_fault(component, code, line, *found.groups()[:1])]


def _corrected(found: Found, line: str) -> list[RawFault]:
    count, dimm = int(found[2]), line.partition(" on ")[2].partition(" (")[0]
    place = f"{found[1]} {dimm}"
    fault = host_fault("Memory", "memory-corrected", line, place=place, count=count, counts=bool(dimm))  # fmt: skip
    return [fault] if count else []


def _corrected_somewhere(_: Found, line: str) -> list[RawFault]:
    return [host_fault("Memory", "memory-corrected", line, counts=False)]


def _from_last_boot(fault: RawFault) -> RawFault:
    message = f"from before the last boot: {fault.message}"
    return replace(fault, message=message, place="last boot", counts=False, shown_only=True)


def _bank(found: Found, line: str) -> list[RawFault]:
    status = int(found[1], 16)
    if not status & UNCORRECTED_BIT:
        return _corrected_somewhere(found, line)
    fault = host_fault("Memory", "memory-uncorrected", line)
    # No kernel outlives a corrupt context, so one that it finds by polling ended an earlier boot.
    left_over = status & CONTEXT_CORRUPT_BIT and "exception" not in line.lower()
    return [_from_last_boot(fault) if left_over else fault]


_SECTION_AWAITED = host_fault("System", "hardware-error", "", place="no section yet")


def _firmware_record(found: Found, line: str) -> list[RawFault]:
    if found[2].lower() != "fatal":
        return [replace(_SECTION_AWAITED, message=line)]
    fault = host_fault("System", "hardware-fatal", line)
    return [fault if found[1] else _from_last_boot(fault)]


def _firmware_section(found: Found, line: str) -> list[ProbeEvent]:
    uncorrected, kind = found[2].lower() in ("recoverable", "fatal"), found[3].lower()
    if "memory" in kind:
        component, code = "Memory", "memory-uncorrected" if uncorrected else "memory-corrected"
    elif "processor" in kind:
        component, code = "CPU", "cpu-uncorrected" if uncorrected else "hardware-error"
    else:  # if a PCIe device does not recover, its own driver says so
        component, code = "PCIe Card" if "pcie" in kind else "System", "hardware-error"
    fault = host_fault(component, code, line, counts=uncorrected)
    return [Ended(_SECTION_AWAITED), fault if found[1] else _from_last_boot(fault)]


def _link(found: Found, line: str) -> list[ProbeEvent]:
    drop = host_fault("NIC", "link-dropped", line, found[1], count=1)
    return [drop if found[2].lower() == "down" else Ended(drop)]


def _read_only(found: Found, line: str) -> list[ProbeEvent]:
    cause = host_fault("Disk", "disk-error", line, found[1])
    return [Ended(cause), replace(cause, code="mount-read-only")]


def _hung(found: Found, line: str) -> list[RawFault]:
    if found[1].startswith(("docker", "containerd", "kubelet")):
        return [host_fault("System", "hung-runtime", line, place=found[2])]
    return [host_fault("System", "hung-task", line)]


_uncorrected = _plain("Memory", "memory-uncorrected")
_disk_error = _plain("Disk", "disk-error")

MESSAGES = Messages(
    rules=(
        ("edac", r"EDAC (MC\d+): (\d{1,9}) CE\b", _corrected),
        ("edac", r"EDAC MC\d+: CE\b", _corrected_somewhere),
        ("edac", r"EDAC MC\d+: (?:[1-9]\d* )?UE\b", _uncorrected),
        ("severity", rf"{_FIRMWARE}event severity: (\w+)", _firmware_record),
        ("section", rf"{_SECTION}.*section.type: (.+)", _firmware_section),
        ("machine check", rf"(?:mce: )?(?:{_HARDWARE})?Machine check events logged", _corrected_somewhere),
        ("machine check", rf"(?:mce: |EDAC \w+ MC\d+: )?(?:{_HARDWARE})?CPU \d+: Machine Check.{{0,40}} Bank \d+: (?:0x)?([0-9a-f]{{16}})\b", _bank),
        ("_status", rf"(?:{_HARDWARE})?(?:CPU:\d+ (?:\S+ )?)?MC\d+_STATUS\[[^\]]*\]: 0x([0-9a-f]{{16}})\b", _bank),
        ("kernel panic", r"Kernel panic - not syncing: (?:Fatal (?:local )?machine check|Fatal hardware error)", _plain("System", "hardware-fatal")),
        ("memory failure", r"Memory failure: 0x[0-9a-f]", _uncorrected),
        ("hardware memory", rf"(?:mce: )?(?:{_HARDWARE})?Uncorrected hardware memory error", _uncorrected),
        ("hardware memory", r"MCE(?: 0x[0-9a-f]+)?: Killing .{1,80} due to hardware memory corruption", _uncorrected),
        ("mlx5", rf"mlx5_core {PCI_ADDRESS}.*(?:health compromised|health recovery failed|unrecoverable hardware error|leak of a command resource)", _plain("NIC", "nic-failed")),
        ("mlx5", r"mlx5_\w+.*(?:Cable unplugged|High Temperature|insufficient power on the PCIe slot|ACCESS_REG.*failed)", _plain("NIC", "nic-warning")),
        ("mlx5", r"mlx5_core \S+ ([\w.-]{1,32}): Link (down|up)\b", _link),
        ("read-only", rf"EXT[234]-fs \({_DISK}\): (?:error: )?Remounting filesystem read-only", _read_only),
        ("shutting down", rf"XFS \({_DISK}\): [\w /()-]*(?:detected|received)\b.*Shutting down filesystem", _read_only),
        ("shut down", rf"XFS \({_DISK}\): Filesystem has been shut down", _read_only),
        ("readonly", rf"BTRFS \w+ \(device {_DISK}[^)]*\): forced readonly", _read_only),
        ("error, dev", rf"(?:(?:blk_update_request|print_req_error|end_request): )?(?:I/O|critical \w+) error, dev {_DISK},", _disk_error),
        ("i/o error", rf"Buffer I/O error on dev(?:ice)? {_DISK},", _disk_error),
        ("-fs error", rf"EXT[234]-fs error \(device {_DISK}\)", _disk_error),
        ("blocked", r"INFO: task (.{1,64}):(\d+) blocked (?:in I/O wait )?for more than \d+ seconds", _hung),
        ("soft lockup", r"(?:(?:NMI )?watchdog: )?BUG: soft lockup - CPU#\d+ stuck", _plain("System", "soft-lockup")),
        ("out of memory", r"(?:Memory cgroup )?out of memory[^:]{0,40}: Kill(?:ed)? process \d+", _plain("System", "oom-kill")),
    ),
    prefix="Hardware Error\\]|mlx5_core|EXT4-fs|XFS \\(|oom_reaper:|audit: |segfault at ",
    fault_prefix="EDAC|Hardware Error|Memory failure|mlx5_|EXT4|XFS|INFO: task|BUG:|ut of memory",
    floods=(r"EDAC MC\d+: \d+ CE [^(]* on [^(]* \(", rf"[\w :/]+ error, dev {_DISK},"),
    multi_line=(MultiLine(_SECTION, _FIRMWARE, "section.type: ", most_lines=4),),
)  # fmt: skip
