"""The amdgpu driver's errors in the kernel log."""

from msgspec.structs import replace

from clusterd.probing.kernel import PCI_ADDRESS, Found, Messages, Rule, pci_address
from clusterd.probing.readings import Ended, ProbeEvent, RawFault, host_fault
from clusterd.vendors.amd.faults import fault, ras_error
from clusterd.vendors.amd.sysfs import is_display_adapter

_KINDS = {"correctable": "ce", "deferred": "de", "uncorrectable": "ue"}
_RESET_NEEDED, _RESET_FAILED = "amdgpu-reset-needed", "amdgpu-reset-failed"
# `{1}` numbers a RAS event.
_GPU = rf"amdgpu {PCI_ADDRESS}: (?:amdgpu: ?|\{{\d+\}} ?|\[drm[^ ]*(?: \[amdgpu\]\])? |\*ERROR\* )*"


def _plain(*codes: str) -> Rule:
    return lambda found, line: [fault(code, pci_address(found[1]), line) for code in codes]


def _counted(found: Found, line: str) -> list[RawFault]:
    gpu, kind = pci_address(found[1]), _KINDS[found[2].lower()]
    error = ras_error(kind, found[3], gpu, line)
    return [error, fault(_RESET_NEEDED, gpu, line)] if kind == "ue" else [error]


def _hang(found: Found, line: str) -> list[RawFault]:
    return [replace(fault("amdgpu-hang", pci_address(found[1]), line), ambiguous=True)]


def _hang_somewhere(_: Found, line: str) -> list[RawFault]:
    return [host_fault("GPU", "amdgpu-hang", line)]


def _was_reset(found: Found, line: str) -> list[ProbeEvent]:
    """A reset mends no bad page, and the programs that it ended must still be restarted."""
    gpu = pci_address(found[1])
    ended = (Ended(fault(code, gpu, line)) for code in (_RESET_NEEDED, _RESET_FAILED))
    return [*ended, fault("amdgpu-reset", gpu, line)]


_OF_A_GPU: dict[str, Rule] = {
    # The lines that say `in total` repeat old errors.
    rf"(?:socket: \d+, die: \d+,? )?[1-9]\d* (?:new )?({'|'.join(_KINDS)}) hardware errors "
    r"detected in (\w+) block": _counted,
    # Whichever GPU of the hive is interrupted first logs this.
    r"uncorrectable hardware error ?\(ERREVENT_ATHUB": _plain("amdgpu-hive-error", _RESET_NEEDED),
    r"poison is consumed|(?:GPU reset for \w+ )?RAS poison consumption[ ,](?!handler)": _plain(
        "amdgpu-uncorrected"
    ),
    r"Poison is created": _plain("amdgpu-deferred"),
    r"\[\w+\] (?:(?:no-)?retry )?page fault|GPU fault detected": _plain("amdgpu-page-fault"),
    r"ring \S+ timeout|qcm fence wait loop timeout": _hang,
    r"GPU reset begin": _plain("amdgpu-reset"),
    r"GPU reset\(\d+\) succeeded": _was_reset,
    r"GPU reset(?:\(\d+\) failed| end with ret = -\d)|GPU Recovery Failed": _plain(_RESET_FAILED),
    r"Saved bad pages \d+ reaches threshold|This GPU is in BAD status"
    r"|RAS records:\d+ exceed threshold:\d+, GPU will not": _plain("amdgpu-worn-out"),
    r"RAS records:\d+ exceed threshold:\d+\s*$": _plain("amdgpu-many-bad-pages"),
    r"Fatal error during GPU init": _plain("amdgpu-init-failed"),
    r"ERROR: GPU (?:over temperature range|HW Critical Temperature)": _plain("amdgpu-overheated"),
    r"device lost from bus": _plain("amdgpu-lost"),
}
MESSAGES = Messages(
    rules=(
        *(("amdgpu", f"{_GPU}(?:{text})", rule) for text, rule in _OF_A_GPU.items()),
        # Older drivers do not say which GPU.
        ("amdgpu", r"\[drm:amdgpu_job_timedout.{0,12} \*ERROR\* ring \S+ timeout", _hang_somewhere),
    ),
    prefix=r"amdgpu [0-9a-f]{4,8}:|drm:amdgpu_",
    fault_prefix="amdgpu",
    ignores=is_display_adapter,
)
