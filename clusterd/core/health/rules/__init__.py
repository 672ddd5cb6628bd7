"""One module per fault rule. Each is found by being here; CONTRIBUTING.md has an example.

A module has `apply(cx, node, findings)`, which returns the findings with its changes, and `ORDER`:
each rule sees what those of a lower order have suppressed.
"""

import importlib
import pkgutil
from collections.abc import Callable

from clusterd.core.context import Context
from clusterd.core.model.faults import Finding
from clusterd.core.model.state import Node

Rule = Callable[[Context, Node, list[Finding]], list[Finding]]


def in_order() -> list[Rule]:
    names = (f"{__name__}.{entry.name}" for entry in pkgutil.iter_modules(__path__))
    modules = sorted(map(importlib.import_module, names), key=lambda module: module.ORDER)
    return [module.apply for module in modules]
