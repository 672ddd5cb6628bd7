"""The host's probes, one module per source. A vendor's are in the `probes` of its folder.

A module has `find(machine)`, which returns its probes or raises `AbsentError`. If its source can
be saved to a file it also has `read_saved(text)`, which returns None for text of another kind.
"""

import importlib
import pkgutil
import sys
from functools import cache
from types import ModuleType

from clusterd import vendors
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe
from clusterd.probing.readings import RawFault


@cache
def modules() -> dict[str, ModuleType]:
    """Returns the probe modules of the host and of all vendors, sorted by name."""
    found = {
        module.name.replace("_", "-"): f"{package.__name__}.{module.name}"
        for package in (sys.modules[__name__], *vendors.modules("probes"))
        for module in pkgutil.iter_modules(package.__path__)
        if not module.name.startswith("_")
    }
    return {name: importlib.import_module(found[name]) for name in sorted(found)}


def may_open_devices(kind: str) -> bool:
    return kind == "checks" or modules()[kind].__name__.startswith(vendors.__name__)


def own_codes() -> set[str]:
    """Returns the codes of module-level faults with `if_unlisted`. They need no table row."""
    values = (value for module in modules().values() for value in vars(module).values())
    return {v.code.lower() for v in values if isinstance(v, RawFault) and v.if_unlisted}


def find(kind: str, machine: Machine) -> list[Probe]:
    config = machine.config
    found: list[Probe] = modules()[kind].find(machine)
    for probe in found:
        probe.name = f"{kind}:{probe.detail}" if probe.detail else kind
        probe.period = config.periods.get(kind, probe.period)
        probe.timeout = config.timeouts.get(kind, probe.timeout)
    return found
