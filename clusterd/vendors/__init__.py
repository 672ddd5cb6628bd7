"""The accelerator vendors. Each is a folder here whose `__init__.py` defines `VENDOR`.

The rest of a folder is optional, and is loaded only by whoever needs it:

- `probes/`: probe modules, as in `clusterd.noded.probes`;
- `kernel_log.py`: `MESSAGES`, the driver's lines in the kernel log;
- `agent.toml`, `levels.toml`, `meanings.toml`, `repairs.toml`, `slowing.toml`: as in `codes`;
- `meanings.py`: `compose`, for codes whose meaning follows from their parts;
- `reset.py`: `reset(commands, devices, to_restore)`. Before it turns a setting off, it awaits
  `to_restore(what)`; its `restore(commands, what)` is then called afterwards, even after a crash;
- `check.py`: `failure(command, output)`, which reads the output of the vendor's diagnostic;
- `escalation.yaml`: rules for faults that last or repeat;
- `diagnosis.toml`: causes and rules, as in `clusterd.diagnosis`.
"""

import importlib
import pkgutil
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from clusterd.vendors.vendor import Vendor

__all__ = ["ALL", "Vendor", "files", "modules", "owner_of"]

ALL: tuple[Vendor, ...] = tuple(
    importlib.import_module(f"{__name__}.{found.name}").VENDOR
    for found in pkgutil.iter_modules(__path__)
    if found.ispkg
)


def owner_of(resource: str) -> Vendor | None:
    """Returns the vendor of a Kubernetes resource, or None if it is not an accelerator."""
    return next((vendor for vendor in ALL if vendor.owns(resource)), None)


def files(name: str) -> list[Path]:
    """Returns the file of that name from each vendor that has one."""
    return sorted(Path(__file__).parent.glob(f"*/{name}"))


@cache
def modules(name: str) -> list[ModuleType]:
    """Imports the module of that name from each vendor that has one."""
    names = (f"{__name__}.{vendor.name}.{name}" for vendor in ALL)
    return [importlib.import_module(name) for name in names if find_spec(name)]
