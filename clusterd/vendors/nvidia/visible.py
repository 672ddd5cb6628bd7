"""Finds which GPUs CUDA_VISIBLE_DEVICES means, without opening the driver in this process."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from clusterd.vendors.nvidia import VENDOR

_CUDA_TIMEOUT = 30
_ASK_CUDA = """
import ctypes
cuda, bus = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(32)
if not (cuda.cuInit(0) or cuda.cuDeviceGetPCIBusId(bus, len(bus), 0)):
    print(bus.value.decode())
"""


class _Gpu(NamedTuple):
    bus: str
    model: str
    uuid: str


def identify(
    words: Sequence[str], variables: Mapping[str, str], root: Path = Path("/")
) -> tuple[str, ...]:
    """Returns the PCI address for each index or UUID. One that nothing knows is left as it is."""
    gpus = _usable_gpus(root)
    # By default CUDA puts the fastest first, and only equal ones in the order of their addresses.
    by_bus = variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({g.model for g in gpus}) < 2

    def name(word: str) -> str:
        if word.isdecimal() and gpus and by_bus:
            return gpus[int(word)].bus if int(word) < len(gpus) else ""
        if older_mig := re.match(r"MIG-(GPU-[^/]+)/", word):
            word = older_mig[1]
        found = [gpu.bus for gpu in gpus if gpu.uuid.startswith(word.lower())]
        if len(found) == 1:
            return found[0]
        return ((root / "dev/nvidiactl").exists() and _ask_cuda(word, variables)) or word

    with ThreadPoolExecutor(8) as pool:
        return tuple(takewhile(bool, pool.map(name, words)))  # CUDA stops at an invalid index


def _usable_gpus(root: Path) -> list[_Gpu]:
    """CUDA numbers only the GPUs that a container or a cgroup lets it open."""
    gpus = []
    try:
        for file in sorted(root.glob("proc/driver/nvidia/gpus/*/information")):
            facts = dict(re.findall(r"^([^:\n]+):\s*(.*)", file.read_text(), re.M))
            usable = os.access(root / f"dev/nvidia{facts['Device Minor']}", os.R_OK)
            if usable and facts.get("GPU Excluded") != "Yes":
                bus = file.parent.name.partition(".")[0]
                gpus.append(_Gpu(bus, facts["Model"], facts.get("GPU UUID", "").lower()))
    except (OSError, KeyError):
        return []  # a part of the list would give wrong indexes
    return gpus


def _ask_cuda(word: str, variables: Mapping[str, str]) -> str:
    """Asks in a process of its own. That is slow, but /proc lists no MIG instance's UUID."""
    with suppress(OSError, subprocess.TimeoutExpired):
        printed = subprocess.run(
            [sys.executable, "-I", "-c", _ASK_CUDA],
            env={**variables, VENDOR.visible_devices_variable: word},
            capture_output=True,
            text=True,
            timeout=_CUDA_TIMEOUT,
        ).stdout
        if found := re.search(r"(\w{4}:\w\w:\w\w)\.\d$", printed):
            return found[1].lower()
    return ""
