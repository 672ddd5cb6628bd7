"""One module for each workload kind, found by being in this folder. `_base.py` explains them."""

import importlib
import pkgutil
from collections.abc import Iterator

from clusterd.workloads.kinds._base import JobObject, Member


def _found() -> Iterator[type[JobObject]]:
    for entry in pkgutil.iter_modules(__path__):
        if not entry.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{entry.name}")
            for one in vars(module).values():
                is_kind = isinstance(one, type) and issubclass(one, JobObject)
                if is_kind and one.__module__ == module.__name__:
                    yield one


KINDS = tuple(_found())

__all__ = ["KINDS", "JobObject", "Member"]
