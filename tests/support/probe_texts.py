"""What vendors' tools print, and what the probes read in it."""

from clusterd.noded import one_shot
from clusterd.probing.config import Config
from clusterd.probing.machine import decode


def seen_in(text):
    """What `clusterd probe` reads in a text: its faults, and its probe errors."""
    found = one_shot.of_text(decode(text if isinstance(text, bytes) else text.encode()), Config())
    faults = {(fault.subject, fault.code, fault.level.value) for fault in found.faults}
    return faults, [status.reason for status in found.probes if status.state == "error"]


def chip_table(layout, healths, gap=" "):
    """`npu-smi info` for chips 0, 1, …, with a process table after it."""
    below = {"910": "Chip", "A3": "Chip Phy-ID", "310": "Chip Device", "950": "|"}[layout]
    border = "+" + "=" * 40 + "+"
    lines = [border, "| npu-smi 25.0.1 Version: 25.0.1 |", border]
    lines += [f"| {'NPU ID | Name' if layout == '950' else 'NPU Name'} | Health | Power(W) |"]
    lines += [f"| {below} | Bus-Id | AICore(%) |", border]
    for chip, health in enumerate(healths):
        top, bottom = {
            "910": (f"{chip} 910B3", "0"),
            "A3": (f"{chip // 2} Ascend910", f"{chip % 2} {chip}"),
            "310": ("32896 310P3", f"{chip} {chip}"),
            "950": (f"{chip} | Ascend950PR", "|"),
        }[layout]
        if health:
            lines += [f"| {top} | {health} | NA 40 0 / 0 |"]
            lines += [f"| {bottom} | 0000:{0xC0 + chip:02X}:00.0 | 0 3161/ 65536 |", border]
    lines += ["| NPU Chip | Process id | Process name |", border, "| 0 0 | 4242 | OK |", border]
    return "\n".join(lines).replace(" ", gap).replace(f"Process{gap}id", "Process id") + "\n"
