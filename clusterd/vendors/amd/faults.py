"""What the kernel log, sysfs and `amd-smi` all report."""

from clusterd.core.model.faults import Part
from clusterd.probing.readings import RawFault

_ERRORS = {"ce": "amdgpu-corrected", "de": "amdgpu-deferred", "ue": "amdgpu-uncorrected"}


def fault(code: str, gpu: str, message: str) -> RawFault:
    return RawFault(code, Part.DEVICE, gpu, message=message)


def ras_error(kind: str, block: str, gpu: str, message: str) -> RawFault:
    """`kind` is `ce`, `de` or `ue`, as in sysfs."""
    # When one GPU of a hive fails, the others count errors on their links to it.
    on_link = kind == "ue" and block.lower().startswith("xgmi")
    return fault("amdgpu-hive-error" if on_link else _ERRORS[kind], gpu, message)


def bad_pages(gpu: str, pending: int, failed: int) -> list[RawFault]:
    counts = {"amdgpu-page-pending": pending, "amdgpu-page-failed": failed}
    return [fault(code, gpu, f"pages: {count}") for code, count in counts.items() if count]
