"""One module per kind of job, found by being here. CONTRIBUTING.md shows how to add one.

The server's watches, the chart's role and the manifest reader all follow from these classes.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from clusterd.workloads.kinds._base import JobObject, ManifestJob
from clusterd.workloads.kinds._parts import Replicas


def _found() -> Iterator[type[JobObject]]:
    for entry in pkgutil.iter_modules(__path__):
        if not entry.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{entry.name}")
            for one in vars(module).values():
                is_kind = isinstance(one, type) and issubclass(one, JobObject)
                if is_kind and one.__module__ == module.__name__:
                    yield one


KINDS = tuple(_found())
MANIFEST_KINDS = tuple(kind for kind in KINDS if issubclass(kind, ManifestJob))

__all__ = ["KINDS", "MANIFEST_KINDS", "JobObject", "ManifestJob", "Replicas"]
