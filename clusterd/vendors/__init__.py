"""The accelerator vendors. Each is a folder here that defines `VENDOR`."""

import importlib
import pkgutil

from clusterd.vendors.vendor import Vendor

__all__ = ["ALL", "Vendor", "owner_of"]

ALL: tuple[Vendor, ...] = tuple(
    importlib.import_module(f"{__name__}.{found.name}").VENDOR
    for found in pkgutil.iter_modules(__path__)
    if found.ispkg
)


def owner_of(resource: str) -> Vendor | None:
    """Returns the vendor of a Kubernetes resource, or None if it is not an accelerator."""
    return next((vendor for vendor in ALL if vendor.owns(resource)), None)
